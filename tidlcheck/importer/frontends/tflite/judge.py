"""The table's rules on TFLite nodes, and the merges that follow, which both of TIDL's readers share."""

from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.analysis.tflite.twin import twin_of
from tidlcheck.checks import BoundRule, CheckSite, rulebook
from tidlcheck.findings import Edge, Effect, Finding, finding
from tidlcheck.findings.finding import LIKELY
from tidlcheck.graph import Node, format_shape
from tidlcheck.graph.tflite import stored_tensor
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.tflite.planes import check_planes
from tidlcheck.importer.layers.capacity import check_counts
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.layers.pipeline import EFFECTS, run_passes
from tidlcheck.target.schema import Stage


class Judge:
    def __init__(self, context: ImportContext) -> None:
        self.context = context
        self._twin = twin_of(context.graph, context.inferred)
        self._layers = ImportContext(self._twin.graph, context.profile, self._twin.inferred)
        self._origins = {layer.output: node for node, made in self._twin.layers.items() for layer in made}

    def broken_rules(self, node: Node, *stages: Stage) -> Iterator[tuple[BoundRule, str]]:
        context = self.context
        for stage in stages:
            for rule in rulebook(context.profile).rules(node.op, stage):
                if seen := rule.test(self._layer_site(node) if rule.row.like else context.as_read(node)):
                    yield rule, seen

    def _layer_site(self, node: Node) -> CheckSite:
        layer, twin = self._twin.layers[node][0], self._twin
        # Without a shape, the checks do not take a pool for a global one, which the twin has settled already.
        types = {} if layer.op == "AveragePool" else twin.inferred.types
        return CheckSite(twin.graph, layer, types, self.context.profile, types)

    def refusals(self, node: Node, effect: Effect) -> list[Finding]:
        """Why the reader does not take the node. What crashes it is reported at once."""
        context = self.context
        if context.operator(node) is None:
            message = f"TIDL has no layer for {node.domain or node.op}"
            message += "" if context.profile.is_osrt else "; the importer bypasses it, and goes on with a broken graph"
            return [finding("unsupported-operator", effect, node, message, context.profile.evidence_on(node.op))]
        limits, site = context.profile.release.limits, context.as_read(node)
        if len(dims := site.dims(site.first_variable)) > limits.rank:
            message = f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {limits.rank}"
            return [finding("rank-limit", effect, node, message, limits.evidence)]
        for rule, seen in self.broken_rules(node, "crash"):
            context.report_rule(node, rule, seen, "fails")
        broken = list(self.broken_rules(node, "parser"))
        if not broken and not context.is_constant_node(node):
            broken = list(self.broken_rules(node, "constraint"))
        return [rule.report(effect, node, seen) for rule, seen in broken]

    def compile(self, nodes: Sequence[Node], fused: frozenset[Node] = frozenset()) -> None:
        """What goes wrong in one network of accepted nodes. The rules do not apply to `fused` ones."""
        context = self.context
        for node in nodes:
            if context.is_constant_node(node):
                message = "all its inputs are constant; TIDL folds nothing, and takes it for an input without a shape"
                context.report_fault(faults.CONSTANT_NODE, node, message)
            elif node not in fused:
                self._check_node(node)
        check_planes(context, nodes)
        self._merge([node for node in nodes if not context.is_constant_node(node)])

    def _check_node(self, node: Node) -> None:
        context = self.context
        for name in node.reads + node.outputs:
            if context.as_read(node).type_of(name).shape is None:
                message = f"the shape of '{name}' is not known at this input size"
                context.findings.append(finding("unknown-shape", "unknown", node, message, "inferred"))
                return
        tensor, limits = stored_tensor(context.graph, node.output), context.profile.release.limits
        if tensor is not None and (length := len(tensor.name.encode())) > limits.name_bytes:
            message = f"its output's name has {length} bytes, and TIDL's field for it holds {limits.name_bytes}"
            context.findings.append(finding("unsafe-name", "unknown", node, message, "source"))
        for stage, effect in EFFECTS.items():
            broken = list(self.broken_rules(node, stage))
            for rule, seen in broken:
                context.report_rule(node, rule, seen, effect)
            if broken:
                break

    def _merge(self, nodes: Sequence[Node]) -> None:
        self._layers.findings = []
        network = Network(self._layers, [layer for node in nodes for layer in self._twin.layers[node]], "tflite")
        check_counts(network)
        run_passes(network)
        self.context.findings += map(self._on_the_model, self._layers.findings)

    def _on_the_model(self, found: Finding) -> Finding:
        """The merges were measured on ONNX models; that they treat TFLite's layers alike was read in the source."""
        node, edge, advice = self._origins.get(found.output or ""), found.edge, None
        if edge is not None:
            reader, producer = self._origins[edge.reader], self._origins.get(edge.tensor)
            edge = Edge(edge.tensor if producer is None else producer.output, reader.output)
            advice = "Keep the two layers apart with a LEAKY_RELU of alpha 1."
        moved = finding(found.name, found.effect, node, found.message.removesuffix(LIKELY), "source", help=advice)
        return msgspec.structs.replace(moved, edge=edge)
