"""The search for few nodes on which a failure remains.

Bisection finds the shortest start of the model that fails, so its last node is needed. The other nodes are then
ranked by their distance from those known to be needed, since a fault is mostly local, and searched likewise.
"""

from collections import deque
from collections.abc import Callable, Sequence

from tidlcheck.graph import Graph, Node


def shrink(graph: Graph, fails: Callable[[Sequence[Node]], bool]) -> list[Node]:
    """`fails` must hold for all the nodes together."""
    needed: list[Node] = []
    others = list(graph.nodes)
    while others and not (needed and fails(needed)):
        count = _shortest(lambda n: fails([*needed, *others[:n]]), len(others), is_likely_short=bool(needed))  # noqa: B023
        needed.append(others[count - 1])
        others = _nearest_first(graph, needed, others[: count - 1])
    return needed


def _shortest(fails: Callable[[int], bool], high: int, *, is_likely_short: bool) -> int:
    """The least count that fails, where 0 passes and `high` fails."""
    low, guess = 0, 1
    while is_likely_short and guess < high // 2 + 1 and guess < high:
        if fails(guess):
            high = guess
        else:
            low = guess
        guess *= 4 if guess > 1 else 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(middle) else (middle, high)
    return high


def _nearest_first(graph: Graph, needed: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    """Among equals, what a node reads comes before what reads it."""
    ranks = {node: rank for rank, node in enumerate(reversed(needed))}
    pending = deque(ranks)
    while pending:
        node = pending.popleft()
        producers = [graph.producers[name] for name in node.reads if name in graph.producers]
        for neighbour in (*producers, *(reader for name in node.outputs for reader in graph.readers(name))):
            if neighbour not in ranks:
                ranks[neighbour] = len(ranks)
                pending.append(neighbour)
    return sorted(others, key=lambda node: ranks.get(node, len(ranks)))
