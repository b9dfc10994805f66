"""Which step or rewrite cures a finding."""

from functools import cached_property

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.analysis.shapes import SHAPE_ARITHMETIC_BYTES
from tidlcheck.checks import rules_with_check
from tidlcheck.edit.base import DynamicShape
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.catalogue import Catalogue
from tidlcheck.fixes.exactness import throwaway_builder
from tidlcheck.fixes.limits import has_reference_tables
from tidlcheck.fixes.rewrite import AnyBuild, Declined, Inexact, Match, Rewrite
from tidlcheck.graph import UNKNOWN, Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

# A deny list is the user's wish, and an invalid node stops `fix` altogether.
_NEVER_CURED = frozenset({"denied-node", "invalid-node", "bad-weights"})
_LAYER_NORM = frozenset({"ReduceMean", "Sub", "Pow", "Sqrt", "Div"})
"""Operators that a release may take together, and not singly."""


class CureFinder:
    """Names the cure of each finding of one model. A format's subclass adds what its tidying cures."""

    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._graph = graph
        self._prediction = prediction
        self._types = prediction.types
        self._profile = profile
        self._taken: dict[tuple[str, str, str], bool] = {}

    def cure(self, found: Finding) -> tuple[str, Safety] | None:
        if found.name in _NEVER_CURED:
            return None
        node = self._graph.producers.get(found.output or "")
        if step := self._of_the_graph(found):
            return step, "exact"
        if node is not None:
            if step := self._of_the_node(found, node):
                return step, "exact"
            if rewrite := self._rewrite(found, node):
                return rewrite
        return self._last_resort(found, node)

    def obstacle(self, found: Finding) -> str | None:
        """For a finding without a cure, a sentence on what is in the way, where that lies at another node."""
        return None

    def _of_the_graph(self, found: Finding) -> str | None:
        return "pin-shapes" if found.name == "dynamic-input" else None

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        return None if node in self._live else "remove-dead-nodes"

    def _last_resort(self, found: Finding, node: Node | None) -> tuple[str, Safety] | None:
        return None

    def _rewrite(self, found: Finding, node: Node) -> tuple[str, Safety] | None:
        """The first rewrite that would be applied. One that raises has a bug, which is not hidden here."""
        if found.effect == "note" or node in self._prediction.context.inferred.invalid:
            return None
        if found.name == "rank-limit" and self._is_at_a_border_of_high_rank(node):
            return None
        match = Match(self._graph, node, self._types, found, self._profile)
        inexact: tuple[str, Safety] | None = None
        for entry in self._catalogue.answering(found):
            try:
                build = entry.plan(match)
            except Inexact:
                inexact = inexact or (entry.name, "unsafe")
            except Declined:
                continue
            else:
                if self._takes_result(entry, match, build):
                    return entry.name, entry.safety
        return inexact

    def _takes_result(self, entry: Rewrite, match: Match, build: AnyBuild) -> bool:
        """Rewrites aim at the reference release. Another may lack an operator that they write, and `fix` then gives up.

        One edit of each kind is built to find out, unless that would read weights.
        """
        constants = filter(None, map(match.constant, range(len(match.node.inputs))))
        if has_reference_tables(self._profile) or any(value.nbytes > SHAPE_ARITHMETIC_BYTES for value in constants):
            return True
        kind = (entry.name, match.node.op, match.finding.name)
        if kind not in self._taken:
            builder = throwaway_builder(match)
            try:
                build(builder)
            except (Declined, DynamicShape, InvalidNode):
                return False
            written = {node.op for node in builder.edit.added}
            if written >= _LAYER_NORM and self._profile.fuses("layer-norm"):
                written -= _LAYER_NORM
            self._taken[kind] = all(map(self._has_layer_for, written))
        return self._taken[kind]

    def _has_layer_for(self, op: str) -> bool:
        operator = self._profile.operators.get(op)
        if operator is None or operator.supported is not True:
            return False
        return all(rule.stage == "warning" for rule in rules_with_check(self._profile, op, "never"))

    def _is_at_a_border_of_high_rank(self, node: Node) -> bool:
        """The model's inputs and outputs keep their shapes, so some node is left that has to read or make one."""
        border = (name for name in node.reads + node.outputs if name in (*self._graph.inputs, *self._graph.outputs))
        ranks = (len(self._types.get(name, UNKNOWN).dims or ()) for name in border)
        return max(ranks, default=0) > self._profile.release.limits.rank

    @cached_property
    def _live(self) -> frozenset[Node]:
        return frozenset(self._graph.live_nodes)
