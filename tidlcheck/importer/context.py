"""A model as the importer meets it, and the findings gathered about it."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from tidlcheck.analysis.inference import Inferrer
from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.analysis.shapes import InferredShapes, as_onnx_1_14_infers, infer_shapes
from tidlcheck.checks import BoundRule, CheckSite, rulebook
from tidlcheck.findings import Edge, Effect, Finding, finding
from tidlcheck.graph import Array, Constant, Graph, Node, Site, Types
from tidlcheck.importer.faults import Fault, check_table
from tidlcheck.target import Evidence, Profile
from tidlcheck.target.schema import Operator, Stage

if TYPE_CHECKING:
    from tidlcheck.importer.layers.network import Network

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


class ImportContext:
    def __init__(self, graph: Graph, profile: Profile, inferred: InferredShapes | None = None) -> None:
        """Formats other than ONNX bring their own `inferred`, and their importers see those shapes."""
        self.profile = profile = profile.for_format(graph.format)
        check_table(profile)
        if inferred is None:
            inferrer = Inferrer(graph)
            inferred = infer_shapes(graph, inferrer=inferrer)
            # osrt is first judged with inferred shapes, so that a file without shapes gets all its findings.
            if profile.is_osrt or profile.options.shape_inference:
                recorded = as_onnx_1_14_infers(graph, inferrer)
            else:
                recorded = graph.stored
            if profile.operators["DequantizeLinear"].supported:
                graph = _with_dequantised_constants(graph)
        else:
            recorded = inferred.types
        self.inferred = inferred
        self.recorded: Types = recorded
        """The shapes that the importer reads."""
        self.graph = graph
        self.nodes = [node for node in graph.nodes if node.op != "Constant" or node.output not in graph.constants]
        self.findings: list[Finding] = []
        self.patterns: Sequence[list[Node]] = ()
        """The groups of nodes that osrt's decision admits whole."""
        self.shuffled: frozenset[Node] = frozenset()
        """The nodes of channel and pixel shuffles, in a release that needs those as patterns."""
        self.networks: list[Network] = []
        """The layer graph of each subgraph, after the importer's merges."""
        self._rulebook = rulebook(profile)

    @classmethod
    def of_optimized(cls, graph: Graph, profile: Profile, inferred: InferredShapes, recorded: Types) -> "ImportContext":
        """An ONNX graph as the runtime's optimiser leaves it, whose shapes are known already."""
        if profile.operators["DequantizeLinear"].supported:
            graph = _with_dequantised_constants(graph)
        context = cls(graph, profile, inferred)
        context.recorded = recorded
        return context

    def with_shapes(self, recorded: Types) -> "ImportContext":
        """The same model with no findings yet, for an importer that reads these shapes."""
        context = ImportContext(self.graph, self.profile, self.inferred)
        context.recorded = recorded
        return context

    @cached_property
    def has_quantizers(self) -> bool:
        return any(node.op in QUANTIZERS for node in self.nodes)

    @property
    def prequantized(self) -> bool:
        chosen = self.profile.options.prequantized
        return self.has_quantizers if chosen is None else chosen

    @cached_property
    def live(self) -> frozenset[Node]:
        return frozenset(self.graph.live_nodes)

    @cached_property
    def non_negative(self) -> frozenset[str]:
        return non_negative_tensors(self.graph)

    def operator(self, node: Node) -> Operator | None:
        """The importer goes by the operator's name alone, whatever its domain."""
        operator = self.profile.operators.get(node.op)
        return operator if operator is not None and operator.supported else None

    def site(self, node: Node) -> Site:
        """Under the true shapes."""
        return Site(self.graph, node, self.inferred.types)

    def as_read(self, node: Node, merged: bool = False) -> CheckSite:
        """Under the shapes that the importer reads."""
        return CheckSite(self.graph, node, self.recorded, self.profile, self.inferred.types, merged)

    def is_constant_node(self, node: Node) -> bool:
        return all(name in self.graph.constants for name in node.reads)

    def broken_rules(self, node: Node, *stages: Stage, merged: bool = False) -> Iterator[tuple[BoundRule, str]]:
        """The node's failed rules, each with what was seen. What a node computes is judged by the true shapes."""
        for stage in stages:
            if rules := self._rulebook.rules(node.op, stage):
                types = self.recorded if stage in ("crash", "parser", "constraint", "decision") else self.inferred.types
                site = CheckSite(self.graph, node, types, self.profile, self.inferred.types, merged)
                for rule in rules:
                    if seen := rule.test(site):
                        yield rule, seen

    def report_rule(self, node: Node, rule: BoundRule, seen: str, effect: Effect) -> None:
        self.findings.append(rule.report(effect, node, seen))

    def report_fault(
        self,
        fault: Fault,
        node: Node | None,
        message: str,
        edge: Edge | None = None,
        *,
        effect: Effect | None = None,
        evidence: Evidence | None = None,
        help: str | None = None,
        cause: str | None = None,
    ) -> None:
        """Report a fault, if this target has it. The effect defaults to the fault's, the evidence to the table's."""
        row = self.profile.fault(fault.name)
        if row is None:
            return
        effect = effect or fault.effect
        evidence = evidence or row.evidence
        self.findings.append(finding(fault.name, effect, node, message, evidence, help=help, cause=cause, edge=edge))


def _with_dequantised_constants(graph: Graph) -> Graph:
    """The importer reads a constant through DequantizeLinear, with or without a QuantizeLinear before it."""
    seen_through: dict[str, Constant] = {}
    for node in graph.nodes:
        if node.op != "DequantizeLinear":
            continue
        source = graph.producers.get(node.input(0))
        if source is not None and source.op == "QuantizeLinear" and source.input(0) in graph.constants:
            seen_through[node.output] = graph.constants[source.input(0)]
        elif all(name in graph.constants for name in node.reads) and len(node.reads) > 1:
            shape = graph.constants[node.input(0)].shape
            seen_through[node.output] = Constant("float32", shape, partial(_dequantised, Site(graph, node, {})))
    return dataclasses.replace(graph, constants={**graph.constants, **seen_through}) if seen_through else graph


def _dequantised(site: Site) -> Array:
    data, scale, zero = (np.asarray(0 if value is None else value, np.float32) for value in map(site.value, range(3)))
    shape = [1] * data.ndim
    if scale.size > 1 and data.ndim and data.shape[site.attr("axis", 1) % data.ndim] == scale.size:
        shape[site.attr("axis", 1) % data.ndim] = -1
    else:
        scale, zero = scale.ravel()[:1], zero.ravel()[:1]
    result: Array = (data - zero.reshape(shape)) * scale.reshape(shape)
    return result
