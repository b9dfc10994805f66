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
    order = earliest_first(sources)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle through node {nodes[_on_cycle(sources)].label!r}")
    return tuple(nodes[index] for index in order)


def earliest_first(waiting_for: Sequence[set[int]]) -> list[int]:
    """The indices, each after those that it waits for; of those that are ready, always the lowest.

    The sets are emptied on the way. An index on or behind a cycle is left out, and keeps what it still waits for.
    """
    consumers: list[list[int]] = [[] for _ in waiting_for]
    for index, needed in enumerate(waiting_for):
        for source in needed:
            consumers[source].append(index)
    ready = [index for index, needed in enumerate(waiting_for) if not needed]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(index)
        for consumer in consumers[index]:
            waiting_for[consumer].remove(index)
            if not waiting_for[consumer]:
                heapq.heappush(ready, consumer)
    return order


def _on_cycle(waiting_for: list[set[int]]) -> int:
    index = next(index for index, needed in enumerate(waiting_for) if needed)
    seen = set()
    while index not in seen:
        seen.add(index)
        index = min(waiting_for[index])
    return index
