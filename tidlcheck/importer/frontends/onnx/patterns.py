"""The patterns that osrt's decision lets in whole, without checking their members or the deny lists.

This is not the matcher that fuses layers later (see `fusions`), and the two often disagree.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tidlcheck.findings import Edge
from tidlcheck.graph import Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.decision import missing_shape

Members = list[Node]
_PATCH_STARTS = (0, 0, 1, 0, 0, 1, 1, 1)


class _Matcher:
    """For each pattern, a method that follows its structure from a start node, and maybe one that tests the members."""

    def __init__(self, context: ImportContext, findings: FindingCollector) -> None:
        self.findings = findings
        self.context = context
        self.graph = context.graph

    def fed_by(self, node: Node) -> list[str]:
        """The inputs that the matcher counts: all but initializers that the file does not list as inputs."""
        return [name for name in node.reads if self._is_counted(name)]

    def _is_counted(self, tensor: str) -> bool:
        if tensor not in self.graph.constants or tensor in self.graph.listed_constants:
            return True
        producer = self.graph.producers.get(tensor)
        return producer is not None and producer.op != "Constant"

    def chain(self, start: Node, *steps: tuple[str, int]) -> Members | None:
        """The nodes after `start`, each the only consumer of the one before, with that operator and input count."""
        members = [start]
        for op, inputs in steps:
            consumers = self.graph.readers(members[-1].output)
            if len(consumers) != 1 or consumers[0].op != op or len(self.fed_by(consumers[0])) != inputs:
                return None
            members.append(consumers[0])
        return members

    def fork(self, node: Node, *ops: str) -> Members | None:
        """A node's consumers in the order of `ops`, if they are exactly those."""
        consumers = self.graph.readers(node.output)
        if sorted(consumer.op for consumer in consumers) != sorted(ops):
            return None
        return sorted(consumers, key=lambda consumer: ops.index(consumer.op))

    def shuffle(self, start: Node) -> Members | None:
        return self.chain(start, ("Transpose", 1), ("Reshape", 1))

    def is_shuffle(self, members: Members) -> bool:
        split, joined = (self.context.site(members[index]).ints(1) for index in (0, 2))
        perm = members[1].attrs.get("perm", ())
        if split is None or joined is None or len(joined) != 4:
            return False
        if len(split) == 5:
            return bool(perm[1:] == (2, 1, 3, 4) and split[3:] == joined[2:])
        profile = self.context.profile
        return (
            len(split) == 6
            and perm[1:] == (1, 4, 2, 5, 3)
            and joined[1:] == (split[1], split[2] * split[4], split[3] * split[5])
            and split[2] == split[3]
            and split[2] in profile.release.partition.pixel_shuffle_blocks
            and profile.target.device not in profile.release.partition.no_pixel_shuffle_on
        )

    def pillars(self, start: Node) -> Members | None:
        return self.chain(start, ("Reshape", 1))

    def gelu(self, start: Node) -> Members | None:
        return self.chain(start, ("Erf", 1), ("Add", 1), ("Mul", 2), ("Mul", 2))

    def plain_gelu(self, start: Node) -> Members | None:
        return self.chain(start, ("Erf", 1), ("Add", 1), ("Mul", 2), ("Mul", 1))

    def is_gelu(self, members: Members) -> bool:
        sites = [self.context.as_read(members[index]) for index in (0, 2, 4)]
        values = [site.scalar(site.constants[0]) if len(site.constants) == 1 else None for site in sites]
        return values == [np.float32(math.sqrt(2)), 1, 0.5] and members[0].input(0) in members[3].inputs

    def prefix(self, start: Node, *ops: str) -> Members:
        """As much of a chain as is there. Past a fork, the matcher takes a broken chain for a match."""
        members = [start]
        for op in ops:
            consumers = self.graph.readers(members[-1].output)
            if [consumer.op for consumer in consumers] != [op]:
                break
            members.append(consumers[0])
        return members

    def logit(self, start: Node) -> Members | None:
        branches = self.fork(start, "Sub", "Clip")
        if branches is None:
            return None
        below = self.prefix(branches[0], "Clip", "Div", "Log")
        above = self.prefix(branches[1], "Div", "Log")
        return list(dict.fromkeys([start, branches[1], *below, *above]))

    def layer_norm(self, start: Node) -> Members | None:
        centred = self.chain(start, ("Sub", 2))
        if centred is None or centred[1].input(1) != start.output:
            return None
        consumers = self.fork(centred[1], "Pow", "Div")
        if consumers is None:
            return None
        power, division = consumers
        return [*centred, *self.prefix(power, "ReduceMean", "Add", "Sqrt"), division]

    def is_layer_norm(self, members: Members) -> bool:
        means = [self.context.as_read(member) for member in members if member.op == "ReduceMean"]
        if any("axes" not in mean.node.attrs for mean in means):
            message = "this written-out layer norm has no axes attribute on a ReduceMean, which crashes TIDL's matcher"
            self.findings.report_fault(faults.PATTERN_CRASH, members[0], message, _inside(members))
        power = self.context.site(members[2])
        return (
            len(means) == 2
            and members[-1].input(0) == members[1].output
            and all([mean.from_end(axis) for axis in mean.attr("axes", ())] == [-1] for mean in means)
            and members[0].input(0) == members[1].input(0)
            and power.dtype(1) == "float32"
            and power.scalar(1) == 2
        )

    def patch_merging(self, start: Node) -> Members | None:
        firsts = self.fork(start, *["Slice"] * 4) or []
        chains = [self.chain(first, ("Slice", 1), ("Concat", 4)) for first in firsts if len(self.fed_by(first)) == 1]
        whole = [chain for chain in chains if chain is not None]
        if len(whole) != 4 or len({chain[2] for chain in whole}) != 1:
            return None
        # The matcher walks down one chain and back up the other three, in the Concat's order.
        others = sorted(whole[1:], key=lambda chain: chain[2].inputs.index(chain[1].output))
        return [start, *whole[0], *(node for chain in others for node in chain[1::-1])]

    def plain_patch_merging(self, start: Node) -> Members | None:
        """As the documents draw it, with each chain's Slices in their own order."""
        members = self.patch_merging(start)
        if members is None:
            return None
        head, backwards = members[:4], members[4:]
        for second, first in zip(backwards[::2], backwards[1::2], strict=True):
            head += [first, second]
        return head

    def is_patch_merging(self, members: Members) -> bool:
        """The Slices take every second row and column, by turns, from the starts that Swin uses."""
        slices = [self.context.as_read(node) for node in members if node.op == "Slice"]
        for index, (site, start) in enumerate(zip(slices, _PATCH_STARTS, strict=True)):
            axis = len(site.dims(0)) - 3 + index % 2
            if (site.ints(1), site.ints(3), site.ints(4)) != ((start,), (axis,), (2,)):
                return False
        return True

    def deformable(self, start: Node) -> Members | None:
        self._check_input_lookup(start)
        tail = self.chain(start, ("Mul", 1), ("Sub", 1), ("Reshape", 1), ("GridSample", 2), ("Mul", 2))
        if tail is None or len(self.fed_by(start)) != 2 or tail[4].input(1) != tail[3].output:
            return None
        heads = []
        for name in self.fed_by(start):
            head = self._coordinate_chain(name)
            if head is None:
                return None
            heads += head[-2::-1]
        return [start, *heads, *tail[1:]]

    def _coordinate_chain(self, tensor: str) -> Members | None:
        """From the Slice three nodes before a tensor's producer, to the Concat that reads the tensor."""
        node = self.graph.producers.get(tensor)
        for _ in range(3):
            if node is None:
                return None
            node = self.graph.producers.get(next(iter(self.fed_by(node)), ""))
        if node is None or node.op != "Slice":
            return None
        return self.chain(node, ("Add", 1), ("Div", 1), ("Unsqueeze", 1), ("Concat", 2))

    def _check_input_lookup(self, concat: Node) -> None:
        """The matcher looks a graph input's position up in the list of nodes, which may be shorter."""
        operands = self.fed_by(concat)
        beyond = [name for name in self.graph.inputs[len(self.context.nodes) :] if name in operands]
        if len(operands) == 2 and beyond and missing_shape(self.context, concat) is None:
            message = "it joins graph inputs in a graph with fewer nodes than inputs, which crashes TIDL's matcher"
            self.findings.report_fault(faults.PATTERN_CRASH, concat, message, Edge(beyond[0], concat.output))

    def weighted_sum(self, start: Node) -> Members | None:
        return self.chain(start, ("MatMul", 1))

    def is_weighted_sum(self, members: Members) -> bool:
        mul, matmul = map(self.context.as_read, members)
        a, b = mul.dims(0), mul.dims(1)
        fits = min(len(a), len(b)) < 3 or (1 in (a[-3], b[-3]) and (a[:-3], a[-2:]) == (b[:-3], b[-2:]))
        return fits and len(matmul.constants) == 1 and matmul.dims_of(matmul.node.output)[-1:] == (1,)


def _inside(members: Members) -> Edge:
    return Edge(members[0].output, members[1].output)


_Structure = Callable[[_Matcher, Node], Members | None]
_Condition = Callable[[_Matcher, Members], bool]
_PATTERNS: dict[str, tuple[str, _Structure, _Condition | None]] = {
    "shuffle": ("Reshape", _Matcher.shuffle, _Matcher.is_shuffle),
    "pillars": ("ScatterElements", _Matcher.pillars, None),
    "gelu": ("Div", _Matcher.gelu, _Matcher.is_gelu),
    "plain-gelu": ("Div", _Matcher.plain_gelu, _Matcher.is_gelu),
    "logit": ("Clip", _Matcher.logit, None),
    "layer-norm": ("ReduceMean", _Matcher.layer_norm, _Matcher.is_layer_norm),
    "patch-merging": ("Reshape", _Matcher.patch_merging, _Matcher.is_patch_merging),
    "plain-patch-merging": ("Reshape", _Matcher.plain_patch_merging, _Matcher.is_patch_merging),
    "deformable": ("Concat", _Matcher.deformable, None),
    "weighted-sum": ("Mul", _Matcher.weighted_sum, _Matcher.is_weighted_sum),
}


def shuffled_nodes(context: ImportContext, findings: FindingCollector) -> frozenset[Node]:
    if not context.profile.fuses("shuffle"):
        return frozenset()
    matcher = _Matcher(context, findings)
    chains = (matcher.shuffle(node) for node in context.nodes if node.op == "Reshape")
    return frozenset(node for chain in chains if chain is not None and matcher.is_shuffle(chain) for node in chain)


def admitted_patterns(context: ImportContext, findings: FindingCollector) -> Sequence[Members]:
    matcher = _Matcher(context, findings)
    profile = context.profile
    names = profile.release.partition.patterns
    patterns = [_PATTERNS[name] for name in names if name != "layer-norm" or profile.fuses("layer-norm")]
    starts = {op for op, _, _ in patterns}
    matched: set[Node] = set()
    admitted = []
    for node in context.nodes:
        if node.op not in starts or node in matched:
            continue
        for op, structure, condition in patterns:
            members = structure(matcher, node) if op == node.op else None
            if members is not None and not any(missing_shape(context, member) for member in members):
                matched.update(members)
                if condition is None or condition(matcher, members):
                    admitted.append(members)
                break
    return admitted
