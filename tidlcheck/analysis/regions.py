"""A part of a graph, as a graph of its own."""

import dataclasses
from collections.abc import Sequence

from tidlcheck.graph import UNKNOWN, Graph, Types


def region(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], types: Types) -> Graph:
    """What computes `outputs`, going back no further than `inputs`. `types` gives the types of the new borders."""
    stops = set(inputs)
    needed = set(outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if any(name in needed and name not in stops for name in node.outputs):
            nodes.append(node)
            needed.update(node.reads)
    used = needed | stops | {name for node in nodes for name in node.outputs}
    stored = {name: given for name, given in graph.stored.items() if name in used}
    borders = (name for name in (*inputs, *outputs) if name not in graph.inputs and name not in graph.output_set)
    stored.update((name, types.get(name, UNKNOWN)) for name in borders)
    return dataclasses.replace(
        graph,
        nodes=tuple(reversed(nodes)),
        inputs=tuple(dict.fromkeys((*inputs, *(name for name in graph.inputs if name in needed)))),
        outputs=tuple(dict.fromkeys(outputs)),
        constants={name: value for name, value in graph.constants.items() if name in used and name not in stops},
        stored=stored,
        listed_constants=graph.listed_constants & used,
    )
