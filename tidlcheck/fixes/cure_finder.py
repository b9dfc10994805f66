"""Which step or rewrite cures a finding."""

from collections.abc import Sequence
from functools import cached_property

from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.rewrite import Declined, Inexact, Match, Rewrite
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

# A deny list is the user's wish, and an invalid node stops `fix` altogether.
_NEVER_CURED = frozenset({"denied-node", "invalid-node", "bad-weights"})


class CureFinder:
    """Names the cure of each finding of one model. A format's subclass adds what its tidying cures."""

    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile, rewrites: Sequence[Rewrite]) -> None:
        self._rewrites = rewrites
        self._graph = graph
        self._prediction = prediction
        self._types = prediction.types
        self._profile = profile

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
        match = Match(self._graph, node, self._types, found, self._profile)
        inexact: tuple[str, Safety] | None = None
        for entry in self._rewrites:
            if not entry.answers(found):
                continue
            try:
                entry.plan(match)
            except Inexact:
                inexact = inexact or (entry.name, "unsafe")
            except Declined:
                continue
            else:
                return entry.name, entry.safety
        return inexact

    @cached_property
    def _live(self) -> frozenset[Node]:
        return frozenset(self._graph.live_nodes)
