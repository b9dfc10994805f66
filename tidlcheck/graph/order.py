"""Topological order, without recursion."""

import heapq
from collections.abc import Sequence

from tidlcheck.errors import ModelError
from tidlcheck.graph.model import Node


def topological(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The nodes with every producer before its readers, moved as little as possible."""
    made_by = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    sources = [{made_by[name] for name in node.reads if name in made_by} for node in nodes]
    if all(max(needed, default=-1) < index for index, needed in enumerate(sources)):
        return tuple(nodes)
    readers: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(sources):
        for source in needed:
            readers[source].append(index)
    ready = [index for index, needed in enumerate(sources) if not needed]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            sources[reader].remove(index)
            if not sources[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle through node {nodes[_on_cycle(sources)].label!r}")
    return tuple(order)


def _on_cycle(waiting_for: list[set[int]]) -> int:
    index = next(index for index, needed in enumerate(waiting_for) if needed)
    seen = set()
    while index not in seen:
        seen.add(index)
        index = min(waiting_for[index])
    return index
