"""How osrt groups accepted nodes into subgraphs."""

import math
from collections import deque
from collections.abc import Container, Mapping
from dataclasses import dataclass

from tidlcheck.graph import Node
from tidlcheck.importer.context import ImportContext

Group = list[Node]


@dataclass(frozen=True)
class Partition:
    subgraphs: list[Group]
    without_compute: list[Node]
    surplus: list[Group]
    """Beyond `max_num_subgraphs`."""
    split: list[Group]
    """Groups that were above the size limit, as they were before the cut."""


class Partitioner:
    def __init__(self, context: ImportContext) -> None:
        self._subject = context
        self._pattern_of = {node: members for members in reversed(context.patterns) for node in members}
        present = set(context.nodes)
        self._producers = {name: node for name, node in context.graph.producers.items() if node in present}
        self._order = self._visiting_order()
        rules, options = context.profile.release.partition, context.profile.options
        self.max_subgraphs = options.max_num_subgraphs or rules.max_subgraphs
        default_nodes = rules.max_nodes_prequantized if context.prequantized else rules.max_nodes
        self.max_nodes = options.max_num_subgraph_nodes or default_nodes

    def in_pattern(self, node: Node) -> bool:
        return node in self._pattern_of

    def partition(self, refused: Container[str | None]) -> Partition:
        """`refused` holds the first outputs of the nodes that the decision leaves to the CPU."""
        runs, costs = self._runs(refused)
        no_compute = self._subject.profile.release.partition.no_compute
        idle = [all(node.op in no_compute for node in run) for run in runs]
        groups = self._merged([run for run, is_idle in zip(runs, idle, strict=True) if not is_idle])
        kept, surplus = self._best([piece for group in groups for piece in self._pieces(group)], costs)
        without_compute = [node for run, is_idle in zip(runs, idle, strict=True) if is_idle for node in run]
        return Partition(kept, without_compute, surplus, [group for group in groups if len(group) > self.max_nodes])

    def _visiting_order(self) -> list[Node]:
        """Breadth-first, from one source at a time. What nested graphs read is not seen."""
        graph = self._subject.graph
        waiting = {node: len(self._producers.keys() & node.inputs) for node in self._subject.nodes}
        order = []
        for source in [node for node, count in waiting.items() if not count]:
            queue = deque([source])
            while queue:
                order.append(queue.popleft())
                for name in order[-1].outputs:
                    for reader in graph.readers(name):
                        waiting[reader] -= name in reader.inputs
                        if not waiting[reader] and name in reader.inputs:
                            queue.append(reader)
        return order

    def _runs(self, refused: Container[str | None]) -> tuple[list[Group], dict[str, int]]:
        """Any refused node ends a run, even on another branch. Costs go by node name, as the importer keeps them."""
        runs: list[Group] = [[]]
        costs: dict[str, int] = {}
        placed: set[Node] = set()
        for node in self._order:
            if node in placed:
                continue
            if node in self._pattern_of or node.output not in refused:
                members = [member for member in self._pattern_of.get(node, [node]) if member not in placed]
                runs[-1] += members
                placed.update(members)
                costs.update((member.name, 0) for member in members)
                costs[node.name] = 1
            elif runs[-1]:
                runs.append([])
        return [run for run in runs if run], costs

    def _merged(self, runs: list[Group]) -> list[Group]:
        """A group absorbs another that reads only from it. The first group that can absorb does, and its first such."""
        graph = self._subject.graph
        run_of = {node: at for at, run in enumerate(runs) for node in run}
        outside = -1
        sources: list[set[int]] = []
        for run in runs:
            read = {
                name for node in run for name in node.inputs if name in self._producers or name not in graph.constants
            }
            sources.append(
                {
                    run_of.get(self._producers[name], outside) if name in self._producers else outside
                    for name in read - {""}
                }
            )
        readers: list[set[int]] = [set() for _ in runs]
        for at, needed in enumerate(sources):
            for source in needed - {outside, at}:
                readers[source].add(at)
        groups = dict(enumerate(map(list, runs)))
        # A group that reads only its own tensors can be absorbed by any other.
        self_contained = {at for at, needed in enumerate(sources) if needed == {at}}
        host = 0
        while host < len(runs):
            candidates = (readers[host] | self_contained) - {host} if host in groups else set()
            guest = min((at for at in candidates if at in groups and sources[at] <= {host, at}), default=None)
            if guest is None:
                host += 1
                continue
            groups[host] += groups.pop(guest)
            self_contained.discard(guest)
            for reader in readers[guest]:
                sources[reader] = sources[reader] - {guest} | {host}
            readers[host] |= readers[guest] - {host}
            # Only a group that the host reads from can have become able to absorb it.
            host = min({host} | {at for at in sources[host] if at in groups})
        return list(groups.values())

    def _pieces(self, group: Group) -> list[Group]:
        if len(group) <= self.max_nodes:
            return [group]
        length = len(group) // math.ceil(len(group) / self.max_nodes) + 1
        fused = {node.name for node in self._pattern_of}
        pieces, start = [], 0
        while start < len(group):
            end = min(start + length, len(group))
            while start + 1 < end < len(group) and group[end - 1].name in fused:
                end -= 1
            pieces.append(group[start:end])
            start = end
        return pieces

    def _best(self, groups: list[Group], costs: Mapping[str, int]) -> tuple[list[Group], list[Group]]:
        """Those with the most nodes. With ties, a larger late group can lose to smaller early ones."""
        sizes = [sum(costs[node.name] for node in group) for group in groups]
        highest = set(sorted(sizes, reverse=True)[: self.max_subgraphs])
        chosen = set([at for at, size in enumerate(sizes) if size in highest][: self.max_subgraphs])
        return [g for at, g in enumerate(groups) if at in chosen], [
            g for at, g in enumerate(groups) if at not in chosen
        ]


class TflitePartitioner:
    """TFLite's runtime does the grouping, and TIDL keeps the first groups."""

    def __init__(self, context: ImportContext) -> None:
        self._nodes, profile = context.nodes, context.profile
        self.max_subgraphs = profile.options.max_num_subgraphs or profile.release.partition.max_subgraphs

    def partition(self, refused: Container[str | None]) -> Partition:
        """Turns alternate between the two sides, starting with the first node's. Each takes all that is ready."""
        turn_of: dict[str, int] = {}
        groups: dict[int, Group] = {}
        for node in self._nodes:
            ready = max((turn_of.get(name, 0) for name in node.reads), default=0)
            is_second = (node.output in refused) != (self._nodes[0].output in refused)
            turn = ready + (ready % 2 != is_second)
            turn_of.update(dict.fromkeys(node.outputs, turn))
            if node.output not in refused:
                groups.setdefault(turn, []).append(node)
        ordered = [groups[turn] for turn in sorted(groups)]
        return Partition(ordered[: self.max_subgraphs], [], ordered[self.max_subgraphs :], [])


def partitioner_for(context: ImportContext) -> Partitioner | TflitePartitioner:
    return TflitePartitioner(context) if context.graph.format == "tflite" else Partitioner(context)
