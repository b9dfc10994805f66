"""Which findings `fix` can cure. `lint` asks, so this reads no weights and imports no runtime."""

from functools import cached_property

import msgspec

from tidlcheck.findings import Finding, FixHint, Safety
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.rewrite import Inexact, Match
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

# A deny list is the user's wish, and an invalid node stops `fix` altogether.
_NEVER_CURED = frozenset({"denied-node", "invalid-node", "bad-weights"})


def fix_hints(graph: Graph, prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    """The prediction's findings, each with the step or rewrite that answers it, if there is one."""
    if not prediction.findings:
        return ()
    cure_finder = backend_for(graph.format).cure_finder(graph, prediction, profile)
    return tuple(
        msgspec.structs.replace(found, fix=FixHint(*cure)) if (cure := cure_finder.cure(found)) else found
        for found in prediction.findings
    )


class CureFinder:
    """Knows of the rewrites. A format's own hinter adds what its tidying cures."""

    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile) -> None:
        self._graph = graph
        self._prediction = prediction
        self._types = prediction.types
        self._profile = profile

    def cure(self, found: Finding) -> tuple[str, Safety] | None:
        if found.name in _NEVER_CURED:
            return None
        node = self._graph.producers.get(found.output or "")
        if name := self._of_the_graph(found) or (node and self._of_the_node(found, node)):
            return name, "exact"
        return (node and self._rewrite(found, node)) or self._last_resort(found, node)

    def _of_the_graph(self, found: Finding) -> str | None:
        return "pin-shapes" if found.name == "dynamic-input" else None

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        return None if node in self._live else "remove-dead-nodes"

    def _last_resort(self, found: Finding, node: Node | None) -> tuple[str, Safety] | None:
        return None

    def _rewrite(self, found: Finding, node: Node) -> tuple[str, Safety] | None:
        match = Match(self._graph, node, self._types, found, self._profile)
        if found.effect == "note":
            return None
        inexact: tuple[str, Safety] | None = None
        for entry in backend_for(self._graph.format).rewrites():
            if entry.answers(found):
                try:
                    entry.plan(match)
                except Inexact:
                    inexact = inexact or (entry.name, "unsafe")
                    continue
                except Exception:  # Declined; or a fault of the rewrite's own, which `fix` reports and `lint` survives.
                    continue
                return entry.name, entry.safety
        return inexact

    @cached_property
    def _live(self) -> frozenset[Node]:
        return frozenset(self._graph.live_nodes)
