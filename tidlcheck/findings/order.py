"""The order in which findings are shown."""

from collections.abc import Iterable
from typing import get_args

from tidlcheck.findings.finding import Effect, Finding
from tidlcheck.graph import Graph

PARTITION_EFFECTS = frozenset({"no-compute-run", "too-many-subgraphs"})
"""Findings on nodes that the decision accepts, and that other nodes' faults then put on the CPU."""
_EFFECTS: tuple[Effect, ...] = get_args(Effect)


def is_knock_on(found: Finding) -> bool:
    return found.name in PARTITION_EFFECTS or (found.cause is not None and found.output is not None)


def causes_first(findings: Iterable[Finding], graph: Graph) -> list[Finding]:
    """Worst first; within that, causes before their knock-on effects, and then in the graph's order."""
    place = {node.output: at for at, node in enumerate(graph.nodes)}

    def rank(found: Finding) -> tuple[int, bool, int]:
        # An open input only warns by itself, but it is the cause of the nodes that then fall back.
        effect = "partial" if (found.name, found.effect) == ("dynamic-input", "warning") else found.effect
        return _EFFECTS.index(effect), is_knock_on(found), place.get(found.output or "", -1)

    return sorted(findings, key=rank)
