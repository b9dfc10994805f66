"""The order in which findings are shown."""

from collections.abc import Iterable
from typing import get_args

from tidlcheck.findings.finding import Effect, Finding
from tidlcheck.graph import Graph

PARTITION_EFFECTS = frozenset({"no-compute-run", "too-many-subgraphs"})
"""Findings on nodes that the decision accepts, and that other nodes' faults then put on the CPU."""
_UNREAD_ENTRIES = frozenset({"config-syntax", "ignored-entry"})
"""An entry that a config's parser drops or stops on explains what is then missing or wrong, however much worse."""
_EFFECTS: tuple[Effect, ...] = get_args(Effect)


def is_knock_on(found: Finding) -> bool:
    return found.name in PARTITION_EFFECTS or (found.cause is not None and found.output is not None)


def causes_first(findings: Iterable[Finding], graph: Graph) -> list[Finding]:
    """Worst first; within that, causes before their consequences, and then in the graph's order."""
    place = {node.output: at for at, node in enumerate(graph.nodes)}

    def rank(found: Finding) -> tuple[bool, int, bool, int]:
        # A dynamic input only warns by itself, but it is the cause of the nodes that then fall back.
        effect = "partial" if (found.name, found.effect) == ("dynamic-input", "warning") else found.effect
        is_unread = found.severity == "error" and found.name in _UNREAD_ENTRIES
        return not is_unread, _EFFECTS.index(effect), is_knock_on(found), place.get(found.output or "", -1)

    return sorted(findings, key=rank)
