"""osrt's verdict on each node by itself: accepted, or left to the CPU, and why."""

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.graph import UNKNOWN, Node, format_shape
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.setup import is_listable, type_names
from tidlcheck.target import Options


def missing_shape(context: ImportContext, node: Node) -> str | None:
    """The first variable input or output whose recorded shape the importer cannot use."""
    graph, recorded = context.graph, context.recorded
    if node.op == "DequantizeLinear" and context.is_constant_node(node):
        return None
    inputs = [name for at, name in enumerate(node.inputs) if name and (node.op != "Resize" or at in (0, 2))]
    # Only value_info counts here, and that holds no graph outputs.
    makes_scalar = any(recorded.get(name, UNKNOWN).dims == () and name not in graph.output_set for name in node.outputs)
    for name in (*(name for name in inputs if name not in graph.constants), *node.outputs):
        dims = recorded.get(name, UNKNOWN).dims
        if not all(isinstance(dim, int) and dim for dim in dims) if dims else not makes_scalar:
            return name or "(omitted)"
    return None


def denial(options: Options, node: Node) -> str | None:
    listable = is_listable(node.label)
    if options.allow_nodes and not (listable and node.label in options.allow_nodes):
        return "it is not on the allow list"
    by_type = any(name in options.deny_types for name in type_names(node))
    return "it is on a deny list" if by_type or (listable and node.label in options.deny_nodes) else None


class Decider:
    def __init__(self, context: ImportContext) -> None:
        self._subject = context
        self._origins: dict[str, str] = {}
        for node in context.nodes:
            open_inputs = (name for name in node.reads if context.recorded.get(name, UNKNOWN).shape is None)
            source = next(open_inputs, None)
            origin = node.output if source is None else self._origins.get(source, source)
            self._origins.update(dict.fromkeys(node.outputs, origin))

    def refusals(self, node: Node) -> list[Finding]:
        context = self._subject
        if denied := denial(context.profile.options, node):
            return [finding("denied-node", "partial", node, denied, "source")]
        if context.operator(node) is None:
            return [unsupported(context, node, "partial")]
        limits = context.profile.release.limits
        if len(dims := context.as_read(node).dims(0)) > limits.rank and node.input(0) not in context.graph.constants:
            message = f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {limits.rank}"
            return [finding("rank-limit", "partial", node, message, limits.evidence)]
        broken = list(context.broken_rules(node, "parser"))
        if missing_shape(context, node) is None:
            for rule, seen in context.broken_rules(node, "crash"):
                context.report_rule(node, rule, seen, "fails")
        if (tensor := missing_shape(context, node)) is not None:
            broken = [(rule, seen) for rule, seen in broken if rule.finding == "computed-parameter"]
            if not broken:
                return [self._unknown_shape(node, tensor)]
        elif not broken and not context.is_constant_node(node):
            broken = list(context.broken_rules(node, "constraint", "decision"))
        return [rule.report("partial", node, seen) for rule, seen in broken]

    def _unknown_shape(self, node: Node, tensor: str) -> Finding:
        recorded = self._subject.recorded.get(tensor, UNKNOWN)
        if recorded.shape is not None:
            kind = "an empty tensor" if recorded.shape else "a scalar, which TIDL takes for an unknown shape"
            return finding("unknown-shape", "partial", node, f"'{tensor}' is {kind}", "measured")
        origin = self._origins.get(tensor, tensor)
        message = f"the shape of '{tensor}' is {format_shape(recorded.dims)}"
        return finding(
            "unknown-shape", "partial", node, message, "measured", cause=None if origin == node.output else origin
        )


def unsupported(context: ImportContext, node: Node, effect: Effect) -> Finding:
    message = f"TIDL has no layer for {node.op}"
    if (node.domain, node.op) in context.graph.functions:
        message = f"it calls the local function {node.op}, which TIDL does not open"
    return finding("unsupported-operator", effect, node, message, context.profile.evidence_on(node.op))
