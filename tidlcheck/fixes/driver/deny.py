"""The nodes to keep on the CPU, where that avoids a wrong result or a late failure that no rewrite cures."""

import dataclasses
from collections.abc import Sequence

import msgspec

from tidlcheck.findings import verdict_of
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, predict
from tidlcheck.target import Profile

_MAX_ROUNDS = 4


def deny_list(graph: Graph, prediction: Prediction, profiles: Sequence[Profile]) -> tuple[str, ...]:
    """The whole list, the user's own entries included. Empty unless the model is predicted to be right with it."""
    profile, findings = profiles[0], prediction.findings
    if not all(one.is_osrt for one in profiles) or profile.options.allow_nodes:
        return ()
    denied = dict.fromkeys(profile.options.deny_nodes)
    for _ in range(_MAX_ROUNDS):
        faults = [found for found in findings if found.effect in ("fails", "wrong")]
        nodes = (graph.producers.get(found.output or "") for found in faults)
        # A cut makes new subgraph borders, which can have faults of their own.
        names = (node.label if graph.format == "tflite" else node.name for node in nodes if node is not None)
        more = [name for name in names if name and name not in denied]
        if not more:
            return ()
        denied.update(dict.fromkeys(more))
        options = msgspec.structs.replace(profile.options, deny_nodes=tuple(denied))
        predictions = (predict(graph, dataclasses.replace(one, options=options)) for one in profiles)
        findings = tuple(found for answer in predictions for found in answer.findings)
        if verdict_of(findings) in ("partial", "accelerated"):
            return tuple(denied)
    return ()
