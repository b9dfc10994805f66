"""osrt's verdict on each node by itself: accepted, or left to the CPU, and why."""

from functools import cached_property, lru_cache

from tidlcheck.findings import Finding, finding
from tidlcheck.graph import UNKNOWN, Dim, Node, format_shape
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.deny_lists import denial
from tidlcheck.importer.frontends.refusals import operator_refusal, rank_refusal

_SHAPED_INPUTS_OF_RESIZE = (0, 2)


def missing_shape(context: ImportContext, node: Node) -> str | None:
    """The first variable input or output whose recorded shape the importer cannot use."""
    graph, recorded = context.graph, context.recorded
    if node.op == "DequantizeLinear" and context.is_constant_node(node):
        return None
    inputs = node.inputs
    if node.op == "Resize":
        inputs = tuple(map(node.input, _SHAPED_INPUTS_OF_RESIZE))
    variables = [name for name in inputs if name and name not in graph.constants]
    for name in (*variables, *node.outputs):
        dims = recorded.get(name, UNKNOWN).dims
        is_usable = _are_usable(dims) if dims else _makes_scalar(context, node)
        if not is_usable:
            return name or "(omitted)"
    return None


@lru_cache(maxsize=1024)
def _are_usable(dims: tuple[Dim, ...]) -> bool:
    return all(isinstance(dim, int) and dim for dim in dims)


def _makes_scalar(context: ImportContext, node: Node) -> bool:
    """Only value_info counts here, and that holds no graph outputs."""
    for name in node.outputs:
        if context.recorded.get(name, UNKNOWN).dims == () and name not in context.graph.output_set:
            return True
    return False


class Decider:
    """The provider's test of each node, which comes before the grouping into subgraphs."""

    def __init__(self, context: ImportContext, findings: FindingCollector) -> None:
        self._context = context
        self._findings = findings

    @cached_property
    def _origins(self) -> dict[str, str]:
        """For a tensor without a fixed shape, the tensor at which that starts."""
        context = self._context
        origins: dict[str, str] = {}
        for node in context.nodes:
            origin = node.output
            for name in node.reads:
                if context.recorded.get(name, UNKNOWN).shape is None:
                    origin = origins.get(name, name)
                    break
            for name in node.outputs:
                origins[name] = origin
        return origins

    def refusals(self, node: Node) -> list[Finding]:
        """Why the node stays on the CPU. What crashes the parser is reported at once."""
        context = self._context
        if denied := denial(context.profile.options, node):
            return [denied]
        if context.operator(node) is None:
            return [unsupported(context, node)]
        is_variable = node.input(0) not in context.graph.constants
        if is_variable and (refusal := rank_refusal(context, node, context.as_read(node).dims(0))):
            return [refusal]

        broken = list(context.broken_rules(node, "parser"))
        without_shape = missing_shape(context, node)
        if without_shape is None:
            self._findings.report_rules(node, context.broken_rules(node, "crash"), "fails")
            if not broken and not context.is_constant_node(node):
                broken = list(context.broken_rules(node, "constraint", "decision"))
        else:
            broken = [(rule, message) for rule, message in broken if rule.finding == "computed-parameter"]
            if not broken:
                return [self._unknown_shape(node, without_shape)]
        return [rule.report("partial", node, message) for rule, message in broken]

    def _unknown_shape(self, node: Node, tensor: str) -> Finding:
        recorded = self._context.recorded.get(tensor, UNKNOWN)
        if recorded.shape is not None:
            kind = "an empty tensor" if recorded.shape else "a scalar, which TIDL takes for an unknown shape"
            return finding("unknown-shape", "partial", node, f"'{tensor}' is {kind}", "measured")
        origin = self._origins.get(tensor, tensor)
        cause = None if origin == node.output else origin
        message = f"the shape of '{tensor}' is {format_shape(recorded.dims)}"
        return finding("unknown-shape", "partial", node, message, "measured", cause=cause)


def unsupported(context: ImportContext, node: Node) -> Finding:
    if (node.domain, node.op) in context.graph.functions:
        return operator_refusal(context, node, f"it calls the local function {node.op}, which TIDL does not open")
    return operator_refusal(context, node, f"TIDL has no layer for {node.op}")
