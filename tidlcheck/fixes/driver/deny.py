"""The nodes to keep on the CPU, where that avoids a wrong result or a late failure that no rewrite cures."""

from collections.abc import Sequence

from tidlcheck.findings import Finding, verdict_of
from tidlcheck.formats.carried import deny_list_name
from tidlcheck.graph import Graph
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards import judge
from tidlcheck.target import Profile
from tidlcheck.target.options import can_set

_MAX_ROUNDS = 12
"""Scores that are joined with boxes take a round for each node that moves them on."""
_DOUBTS = (faults.SHARED_INPUT.name, faults.POOL_WIDTHS.name)
"""These make the verdict unknown where it is not certain that they strike."""


def deny_list(graph: Graph, findings: Sequence[Finding], profiles: Sequence[Profile]) -> tuple[str, ...]:
    """The whole list, the user's own entries included. Empty unless the model is predicted to be right with it."""
    profile = profiles[0]
    if not all(one.is_osrt and can_set("deny_nodes", one) for one in profiles) or profile.options.allow_nodes:
        return ()
    denied = dict.fromkeys(profile.options.deny_nodes)
    for _ in range(_MAX_ROUNDS):
        nodes = (graph.producers.get(found.output or "") for found in findings if _calls_for_the_cpu(found))
        # A cut makes new subgraph borders, which can have faults of their own.
        names = (deny_list_name(graph, node) for node in nodes if node is not None)
        more = [name for name in names if name and name not in denied]
        if not more:
            return ()
        denied.update(dict.fromkeys(more))
        predictions = (judge(graph, one.with_options(deny_nodes=tuple(denied))) for one in profiles)
        findings = tuple(found for answer in predictions for found in answer.findings)
        if verdict_of(findings) in ("partial", "accelerated"):
            return tuple(denied)
    return ()


def _calls_for_the_cpu(finding: Finding) -> bool:
    return finding.effect in ("fails", "wrong") or finding.name in _DOUBTS
