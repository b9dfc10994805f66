"""A model as one release's importer meets it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.checks import BoundRule, CheckSite, Rulebook, rulebook
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.target import Profile
from tidlcheck.target.schema import Operator, Stage

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_STAGES_ON_RECORDED_SHAPES: tuple[Stage, ...] = ("crash", "parser", "constraint", "decision")


@dataclass(frozen=True, eq=False)
class ImportContext:
    """What every stage of a prediction may read: the graph, the target and the shapes.

    It never changes. What a stage finds goes into a `FindingCollector`, and what it builds is its return value.
    """

    graph: Graph
    profile: Profile
    inferred: InferredShapes
    """The true shapes."""
    recorded: Types
    """The shapes that the importer reads."""
    nodes: tuple[Node, ...]
    """The nodes that the importer takes for operators, and not for stored data."""
    shuffled: frozenset[Node] = frozenset()
    """The nodes of channel and pixel shuffles, in a release that needs those as patterns."""

    @classmethod
    def of(
        cls, graph: Graph, profile: Profile, inferred: InferredShapes, recorded: Types | None = None
    ) -> "ImportContext":
        """Without `recorded`, for an importer that reads the true shapes."""
        if recorded is None:
            recorded = inferred.types
        nodes = tuple(node for node in graph.nodes if node.op != "Constant" or node.output not in graph.constants)
        return cls(graph, profile, inferred, recorded, nodes)

    @cached_property
    def has_quantizers(self) -> bool:
        return any(node.op in QUANTIZERS for node in self.nodes)

    @property
    def prequantized(self) -> bool:
        """Whether the import runs in pre-quantised mode: as the user says, or else as the graph suggests."""
        chosen = self.profile.options.prequantized
        return self.has_quantizers if chosen is None else chosen

    @cached_property
    def live(self) -> frozenset[Node]:
        """The nodes on which an output depends."""
        return frozenset(self.graph.live_nodes)

    @cached_property
    def non_negative(self) -> frozenset[str]:
        """The tensors that hold no negative value, whatever the input."""
        return non_negative_tensors(self.graph)

    @cached_property
    def rulebook(self) -> Rulebook:
        return rulebook(self.profile)

    def operator(self, node: Node) -> Operator | None:
        """The node's row in the tables, if it is supported. The importer goes by its name, whatever its domain."""
        operator = self.profile.operators.get(node.op)
        return operator if operator is not None and operator.supported else None

    def site(self, node: Node) -> Site:
        """The node under the true shapes."""
        return Site(self.graph, node, self.inferred.types)

    def as_read(self, node: Node, merged: bool = False) -> CheckSite:
        """The node under the shapes that the importer reads."""
        return CheckSite(self.graph, node, self.recorded, self.profile, self.inferred.types, merged)

    def is_constant_node(self, node: Node) -> bool:
        return all(map(self.graph.constants.__contains__, node.reads))

    def broken_rules(self, node: Node, *stages: Stage, merged: bool = False) -> Iterator[tuple[BoundRule, str]]:
        """The rules that the node breaks, each with its message. What a node computes is judged by the true shapes."""
        for stage in stages:
            rules = self.rulebook.rules(node.op, stage)
            if not rules:
                continue
            types = self.recorded if stage in _STAGES_ON_RECORDED_SHAPES else self.inferred.types
            site = CheckSite(self.graph, node, types, self.profile, self.inferred.types, merged)
            for rule in rules:
                if message := rule.test(site):
                    yield rule, message
