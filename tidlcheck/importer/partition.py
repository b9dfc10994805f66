"""How osrt groups accepted nodes into subgraphs."""

import math
from collections import deque
from collections.abc import Container, Mapping, Sequence
from typing import TypeAlias

import msgspec

from tidlcheck.graph import Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

NodeGroup: TypeAlias = list[Node]
_SLOW_IMPORT_BYTES = 20e9
"""About ten seconds: a PC build of the importer parses 2 GB a second."""
_OUTSIDE = -1
"""In place of a run's index: the graph's inputs, and the nodes on the CPU."""


class Partition(msgspec.Struct, frozen=True):
    """The subgraphs that TIDL keeps, and the accepted nodes that are in none of them."""

    subgraphs: list[NodeGroup]
    without_compute: list[Node]
    """In runs of nodes that compute nothing."""
    surplus: list[NodeGroup]
    """Beyond `max_num_subgraphs`."""
    split: list[NodeGroup]
    """Groups that were above the size limit, as they were before the cut."""


class OnnxPartitioner:
    """The grouping of TI's ONNX Runtime provider: runs of accepted nodes, merged, cut to size and then chosen."""

    def __init__(self, context: ImportContext, patterns: Sequence[Sequence[Node]]) -> None:
        self._context = context
        self._pattern_of = {node: members for members in reversed(patterns) for node in members}
        present = set(context.nodes)
        self._producers = {name: node for name, node in context.graph.producers.items() if node in present}
        self._order = self._visiting_order()

    def in_pattern(self, node: Node) -> bool:
        return node in self._pattern_of

    def partition(self, refused: Container[str | None]) -> Partition:
        """`refused` holds the first outputs of the nodes that the decision leaves to the CPU."""
        runs, costs = self._runs(refused)
        no_compute = self._context.profile.release.partition.no_compute
        computing: list[NodeGroup] = []
        without_compute: list[Node] = []
        for run in runs:
            if all(node.op in no_compute for node in run):
                without_compute += run
            else:
                computing.append(run)
        groups = self._merged(computing)
        limit = max_subgraph_nodes(self._context)
        pieces = [piece for group in groups for piece in self._pieces(group, limit)]
        kept, surplus = self._largest(pieces, costs)
        return Partition(kept, without_compute, surplus, [group for group in groups if len(group) > limit])

    def _visiting_order(self) -> list[Node]:
        """Breadth-first, from one source at a time. What nested graphs read is not seen."""
        graph = self._context.graph
        waiting = {node: len(self._producers.keys() & node.inputs) for node in self._context.nodes}
        sources = [node for node, count in waiting.items() if not count]
        order = []
        for source in sources:
            queue = deque([source])
            while queue:
                node = queue.popleft()
                order.append(node)
                for name in node.outputs:
                    for consumer in graph.readers(name):
                        if name not in consumer.inputs:
                            continue
                        waiting[consumer] -= 1
                        if not waiting[consumer]:
                            queue.append(consumer)
        return order

    def _runs(self, refused: Container[str | None]) -> tuple[list[NodeGroup], dict[str, int]]:
        """Accepted nodes that are visited in a row. Any refused node ends a run, even on another branch.

        Also each node's cost, where a pattern counts once. Costs go by node name, as the importer keeps them.
        """
        runs: list[NodeGroup] = [[]]
        costs: dict[str, int] = {}
        placed: set[Node] = set()
        for node in self._order:
            if node in placed:
                continue
            if node in self._pattern_of:
                members = [member for member in self._pattern_of[node] if member not in placed]
                runs[-1] += members
                placed.update(members)
                costs.update((member.name, 0) for member in members)
                costs[node.name] = 1
            elif node.output not in refused:
                runs[-1].append(node)
                costs[node.name] = 1
            elif runs[-1]:
                runs.append([])
        return [run for run in runs if run], costs

    def _sources(self, runs: list[NodeGroup]) -> list[set[int]]:
        """For each run, the indices of the runs that it reads from."""
        constants = self._context.graph.constants
        run_of = {node: index for index, run in enumerate(runs) for node in run}
        sources: list[set[int]] = [set() for _ in runs]
        for index, run in enumerate(runs):
            for name in (name for node in run for name in node.inputs):
                if name in self._producers:
                    sources[index].add(run_of.get(self._producers[name], _OUTSIDE))
                elif name and name not in constants:
                    sources[index].add(_OUTSIDE)
        return sources

    def _merged(self, runs: list[NodeGroup]) -> list[NodeGroup]:
        """A group absorbs another that reads only from it. The first group that can absorb does, and its first such."""
        sources = self._sources(runs)
        consumers: list[set[int]] = [set() for _ in runs]
        for index, needed in enumerate(sources):
            for source in needed - {_OUTSIDE, index}:
                consumers[source].add(index)
        groups = dict(enumerate(map(list, runs)))
        # A group that reads only its own tensors can be absorbed by any other.
        self_contained = {index for index, needed in enumerate(sources) if needed == {index}}
        host = 0
        while host < len(runs):
            guests = []
            if host in groups:
                candidates = (consumers[host] | self_contained) - {host}
                guests = [index for index in candidates if index in groups and sources[index] <= {host, index}]
            if not guests:
                host += 1
                continue
            guest = min(guests)
            groups[host] += groups.pop(guest)
            self_contained.discard(guest)
            for consumer in consumers[guest]:
                sources[consumer] = sources[consumer] - {guest} | {host}
            consumers[host] |= consumers[guest] - {host}
            # Only a group that the host reads from can have become able to absorb it.
            host = min({host} | {index for index in sources[host] if index in groups})
        return list(groups.values())

    def _pieces(self, group: NodeGroup, limit: int) -> list[NodeGroup]:
        """A group above the limit, cut into pieces of about equal length that do not end inside a pattern."""
        if len(group) <= limit:
            return [group]
        length = len(group) // math.ceil(len(group) / limit) + 1
        in_patterns = {node.name for node in self._pattern_of}
        pieces = []
        start = 0
        while start < len(group):
            end = min(start + length, len(group))
            while start + 1 < end < len(group) and group[end - 1].name in in_patterns:
                end -= 1
            pieces.append(group[start:end])
            start = end
        return pieces

    def _largest(self, groups: list[NodeGroup], costs: Mapping[str, int]) -> tuple[list[NodeGroup], list[NodeGroup]]:
        """Those with the most nodes, and the rest. With ties, a larger late group can lose to smaller early ones."""
        limit = max_subgraphs(self._context)
        sizes = [sum(costs[node.name] for node in group) for group in groups]
        largest_sizes = set(sorted(sizes, reverse=True)[:limit])
        kept: list[NodeGroup] = []
        surplus: list[NodeGroup] = []
        for group, size in zip(groups, sizes, strict=True):
            if size in largest_sizes and len(kept) < limit:
                kept.append(group)
            else:
                surplus.append(group)
        return kept, surplus


class TflitePartitioner:
    """TFLite's runtime does the grouping, and TIDL keeps the first groups."""

    def __init__(self, context: ImportContext) -> None:
        self._context = context

    def partition(self, refused: Container[str | None]) -> Partition:
        """Turns alternate between the two sides, starting with the first node's. Each takes all that is ready."""
        nodes = self._context.nodes
        turn_of: dict[str, int] = {}
        groups: dict[int, NodeGroup] = {}
        for node in nodes:
            turn = max((turn_of.get(name, 0) for name in node.reads), default=0)
            moves_first = (node.output in refused) == (nodes[0].output in refused)
            if moves_first != (turn % 2 == 0):
                turn += 1
            turn_of.update(dict.fromkeys(node.outputs, turn))
            if node.output not in refused:
                groups.setdefault(turn, []).append(node)
        ordered = [groups[turn] for turn in sorted(groups)]
        limit = max_subgraphs(self._context)
        return Partition(ordered[:limit], [], ordered[limit:], [])


def partitioner_for(context: ImportContext, patterns: Sequence[Sequence[Node]]) -> OnnxPartitioner | TflitePartitioner:
    if context.graph.format == "tflite":
        return TflitePartitioner(context)
    return OnnxPartitioner(context, patterns)


def max_subgraphs(context: ImportContext) -> int:
    return context.profile.options.max_num_subgraphs or context.profile.release.partition.max_subgraphs


def max_subgraph_nodes(context: ImportContext) -> int:
    rules = context.profile.release.partition
    default = rules.max_nodes_prequantized if context.prequantized else rules.max_nodes
    return context.profile.options.max_num_subgraph_nodes or default


def report_partition(context: ImportContext, findings: FindingCollector, partition: Partition) -> None:
    """Report the accepted nodes that the grouping leaves to the CPU, and the groups that it cuts."""
    evidence = context.profile.release.partition.evidence
    for node in partition.without_compute:
        message = "it is accepted, but lies in a run of nodes that compute nothing"
        findings.report("no-compute-run", "partial", node, message, evidence)
    count = len(partition.subgraphs) + len(partition.surplus)
    for node in (node for group in partition.surplus for node in group):
        message = f"it is accepted, but the graph falls into {count} subgraphs and TIDL keeps {max_subgraphs(context)}"
        findings.report("too-many-subgraphs", "partial", node, message, evidence)
    for group in partition.split:
        message = f"a subgraph of {len(group)} nodes is cut into pieces; the limit is {max_subgraph_nodes(context)}"
        findings.report("subgraph-split", "warning", None, message, evidence)
    if context.graph.format == "onnx":
        _report_slow_import(context, findings, partition)


def _report_slow_import(context: ImportContext, findings: FindingCollector, partition: Partition) -> None:
    """The provider parses a subgraph's whole model again for each of its initializers (TIDL_isInputConst)."""
    constants = context.graph.constants
    parsed = 0
    for nodes in partition.subgraphs:
        names = {name for node in nodes for name in node.inputs if name in constants}
        parsed += len(names) * sum(constants[name].nbytes for name in names)
    if parsed > _SLOW_IMPORT_BYTES:
        message = (
            f"TI's importer parses the weights again for each initializer, {parsed / 1e9:,.0f} GB in all, "
            "so it prints nothing for a while; it has not hung"
        )
        findings.report("slow-import", "note", None, message, context.profile.release.partition.evidence)
