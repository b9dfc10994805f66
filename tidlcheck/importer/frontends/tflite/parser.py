"""What the delegate and the stand-alone importer share: the table's rules on each node, and compiling a network."""

from collections.abc import Sequence

from tidlcheck.checks import BoundRule, CheckSite
from tidlcheck.findings import Finding
from tidlcheck.graph import Node
from tidlcheck.graph.tflite import stored_tensor
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.refusals import operator_refusal, rank_refusal, refusal_effect
from tidlcheck.importer.frontends.tflite.lowering import TfliteLowering
from tidlcheck.importer.frontends.tflite.planes import check_planes
from tidlcheck.importer.layers.capacity import check_counts
from tidlcheck.importer.layers.model_check import EFFECTS
from tidlcheck.target.schema import Stage


class TfliteParser:
    """Decides which of a TFLite model's nodes TIDL takes, and finds what goes wrong in a network of those."""

    def __init__(self, context: ImportContext, findings: FindingCollector) -> None:
        self._context = context
        self._findings = findings
        self._lowering = TfliteLowering(context, context.graph.nodes)

    def refusals(self, node: Node) -> list[Finding]:
        """Why the parser does not take the node. What crashes the parser is reported at once."""
        context = self._context
        if context.operator(node) is None:
            message = f"TIDL has no layer for {node.domain or node.op}"
            if not context.profile.is_osrt:
                message += "; the importer bypasses it, and goes on with a broken graph"
            return [operator_refusal(context, node, message)]
        site = context.as_read(node)
        if refusal := rank_refusal(context, node, site.dims(site.first_variable)):
            return [refusal]
        self._findings.report_rules(node, self._broken_rules(node, "crash"), "fails")
        broken = self._broken_rules(node, "parser")
        if not broken and not context.is_constant_node(node):
            broken = self._broken_rules(node, "constraint")
        return [rule.report(refusal_effect(context), node, message) for rule, message in broken]

    def compile(self, nodes: Sequence[Node], fused: frozenset[Node] = frozenset()) -> None:
        """Report what goes wrong in one network of accepted nodes. The rules do not apply to `fused` ones."""
        computing = []
        for node in nodes:
            if self._context.is_constant_node(node):
                message = "all its inputs are constant; TIDL folds nothing, and takes it for an input without a shape"
                self._findings.report_fault(faults.CONSTANT_NODE, node, message)
                continue
            computing.append(node)
            if node not in fused:
                self._check_node(node)
        check_planes(self._context, self._findings, nodes)
        self._lowering.merge_layers(computing, self._findings, check_counts)

    def _broken_rules(self, node: Node, stage: Stage) -> list[tuple[BoundRule, str]]:
        """A rule that the table takes from an ONNX operator, by `like`, is tested on the lowered node."""
        broken = []
        for rule in self._context.rulebook.rules(node.op, stage):
            site = self._lowered_site(node) if rule.row.like else self._context.as_read(node)
            if message := rule.test(site):
                broken.append((rule, message))
        return broken

    def _lowered_site(self, node: Node) -> CheckSite:
        lowered = self._lowering.lowered[node][0]
        context = self._lowering.context
        # Without a shape, the checks do not take a pool for a global one, which the lowering has settled already.
        types = {} if lowered.op == "AveragePool" else context.inferred.types
        return CheckSite(context.graph, lowered, types, context.profile, types)

    def _check_node(self, node: Node) -> None:
        context, findings = self._context, self._findings
        site = context.as_read(node)
        for name in node.reads + node.outputs:
            if site.type_of(name).shape is None:
                message = f"the shape of '{name}' is not known at this input size"
                findings.report("unknown-shape", "unknown", node, message, "inferred")
                return
        tensor = stored_tensor(context.graph, node.output)
        limit = context.profile.release.limits.name_bytes
        if tensor is not None and (length := len(tensor.name.encode())) > limit:
            message = f"its output's name has {length} bytes, and TIDL's field for it holds {limit}"
            findings.report("unsafe-name", "unknown", node, message, "source")
        for stage, effect in EFFECTS.items():
            if broken := self._broken_rules(node, stage):
                findings.report_rules(node, broken, effect)
                break
