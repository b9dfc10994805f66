"""A rough size for each part of a tensor, from the constants that went into it.

The output of a trained layer counts as 1. So a large size comes from the graph's own constants, such as strides and
anchors, and holds whatever the weights are. It is an estimate; `analysis.ranges` has what can be proved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidlcheck.analysis.roles import MOVES, PICKS, role
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.views import clip_bounds, cuts, permutation

_LARGEST_CONSTANT = 2**22
_MOST_PARTS = 16
_UNEVEN_FACTORS = 32
_CARRY = MOVES | PICKS | {"Cast", "TopK", "Relu", "LeakyRelu", "Abs", "Neg", "Floor", "Ceil", "Round", "Pad"}
_ARITHMETIC = frozenset({"Add", "Sum", "Sub", "Max", "Min", "Mul", "Div", "Clip"})
_JOINS = frozenset({"Concat", "ScatterND", "ScatterElements"})


@dataclass(frozen=True)
class Part:
    """Values of one kind within a tensor."""

    origin: str
    """The tensor that held them alone."""
    size: float = 1.0
    is_index: bool = False
    length: int = 0
    """Along the axis of their `Contents`, if that has one."""


@dataclass(frozen=True)
class Contents:
    parts: tuple[Part, ...]
    axis: int | None = None
    """That along which the parts follow each other, if it is known."""

    @property
    def largest(self) -> Part:
        return max(self.parts, key=lambda part: part.size)


class Sizes:
    """The contents of a graph's tensors. Asking for one walks back only as far as the trained layers."""

    def __init__(self, graph: Graph, inferred: InferredShapes) -> None:
        self._graph = graph
        self._inferred = inferred
        self._known: dict[str, Contents] = {}

    def __getitem__(self, tensor: str) -> Contents:
        pending = [tensor]
        while pending:
            name = pending[-1]
            if name in self._known:
                pending.pop()
                continue
            operands = self._operands(name)
            missing = [operand for operand in operands if operand not in self._known]
            if missing:
                pending += missing
            else:
                self._known[name] = self._contents(name, [self._known[operand] for operand in operands])
        return self._known[tensor]

    def _operands(self, tensor: str) -> Sequence[str]:
        node = self._graph.producers.get(tensor)
        if node is None or tensor in self._inferred.values:
            return ()
        op = role(self._graph, node)
        if op in _CARRY or op == "Clip":
            return node.inputs[:1]
        if op in ("ScatterND", "ScatterElements"):
            return node.inputs[::2]
        if op in _ARITHMETIC or op == "Concat":
            return node.reads
        return ()

    def _contents(self, tensor: str, operands: list[Contents]) -> Contents:
        if tensor in self._inferred.values:
            return Contents((Part(tensor, self._magnitude(tensor)),))
        node = self._graph.producers.get(tensor)
        if node is None:
            return Contents((Part(tensor),))
        site = Site(self._graph, node, self._inferred.types)
        if node.op in ("ArgMax", "ArgMin") or (node.op == "TopK" and tensor != node.outputs[0]):
            shape = site.shape(0) or (1,)
            count = shape[site.attr("axis", -1 if node.op == "TopK" else 0) % len(shape)]
            return Contents((Part(tensor, count - 1, is_index=True),))
        if not operands:
            return Contents((Part(tensor),))
        if node.op in _JOINS:
            return _joined(site, operands)
        if node.op in _ARITHMETIC:
            return self._computed(site, [operand.largest.size for operand in operands])
        return _moved(site, tensor, operands[0])

    def _magnitude(self, tensor: str) -> float:
        constant = self._inferred.values[tensor]
        if constant.size > _LARGEST_CONSTANT or not constant.dtype.startswith(("float", "int", "uint")):
            return 1.0
        magnitude = float(np.abs(constant.value()).max(initial=0))
        return magnitude if math.isfinite(magnitude) else 1.0

    def _computed(self, site: Site, sizes: list[float]) -> Contents:
        node = site.node
        if node.op == "Mul":
            size = math.prod(sizes)
            if (untouched := self._untouched_operand(node)) is not None:
                return Contents((Part(node.output, size), replace(self._known[untouched].largest, length=0)))
        elif node.op == "Div":
            size = sizes[0] / sizes[-1] if sizes[-1] else sizes[0]
        elif node.op == "Clip":
            size = min(sizes[0], max(abs(math.inf if bound is None else bound) for bound in clip_bounds(site)))
        elif node.op in ("Max", "Min"):
            # A constant here is a bound, which the values need not reach.
            variables = [name for name in node.reads if name not in self._inferred.values]
            size = max((self._known[name].largest.size for name in variables), default=1)
        else:
            size = max(sizes)
        return Contents((Part(node.output, size),))

    def _untouched_operand(self, product: Node) -> str | None:
        """Of a Mul that scales some channels up and leaves others as they are, such as by [640, 640, 1]."""
        values = self._inferred.values
        for factors, operand in (product.inputs, product.inputs[::-1]):
            if factors not in values or operand in values or self._known[factors].largest.size < _UNEVEN_FACTORS:
                continue
            if values[factors].value().min() == 1:
                return operand
        return None


def _joined(site: Site, operands: list[Contents]) -> Contents:
    shapes = [site.type_of(name).shape for name in site.node.reads]
    parts = [part for operand in operands for part in operand.parts]
    if site.node.op != "Concat" or not all(shapes) or len(parts) > _MOST_PARTS:
        return _unordered(parts)
    axis = site.attr("axis", 1) % len(shapes[0] or ())
    if all(len(operand.parts) > 1 and operand.axis == operands[0].axis != axis for operand in operands):
        # The levels of a detector, each with the same columns.
        layouts = {tuple(part.length for part in operand.parts) for operand in operands}
        if operands[0].axis is not None and len(layouts) == 1:
            columns = zip(*(operand.parts for operand in operands), strict=True)
            return Contents(tuple(max(column, key=lambda part: part.size) for column in columns), operands[0].axis)
    ordered: list[Part] = []
    for operand, shape in zip(operands, shapes, strict=True):
        if len(operand.parts) == 1:
            ordered.append(replace(operand.parts[0], length=(shape or ())[axis]))
        elif operand.axis == axis:
            ordered += operand.parts
        else:
            return _unordered(parts)
    return Contents(tuple(ordered), axis)


def _unordered(parts: Sequence[Part]) -> Contents:
    """Of too many parts, the smallest and the largest are kept."""
    by_size = sorted(parts, key=lambda part: part.size)
    if len(by_size) > _MOST_PARTS:
        by_size = by_size[: _MOST_PARTS // 2] + by_size[-_MOST_PARTS // 2 :]
    return Contents(tuple(by_size))


def _moved(site: Site, output: str, contents: Contents) -> Contents:
    if len(contents.parts) == 1:
        return contents
    op, axis = site.node.op, contents.axis
    before, after = site.shape(0), site.type_of(output).shape
    if axis is not None and before is not None and after is not None:
        if op == "Transpose":
            return Contents(contents.parts, (permutation(site) or ()).index(axis))
        if (taken := _positions_taken(site, output, axis, before)) is not None:
            return _selection(contents, taken) or Contents((Part(output),))
        if op in MOVES or after[axis : axis + 1] == before[axis : axis + 1]:
            return Contents(contents.parts, _same_axis(axis, before, after))
    if op in MOVES or op not in PICKS:
        return Contents(contents.parts)
    # It is not known which parts it picks.
    return Contents((Part(output),))


def _same_axis(axis: int, before: Sequence[int], after: Sequence[int]) -> int | None:
    """Where an axis lies after a Reshape, or after a selection along another axis."""
    if len(before) == len(after) and before[axis] == after[axis] and math.prod(before) != math.prod(after):
        return axis
    inner = math.prod(before[axis + 1 :])
    fits = (at for at, size in enumerate(after) if size == before[axis] and math.prod(after[at + 1 :]) == inner)
    return next(fits, None)


def _positions_taken(site: Site, output: str, axis: int, shape: Sequence[int]) -> range | None:
    """By a Slice or Split along that axis."""
    node = site.node
    if node.op == "Slice":
        return next((cut.indices(shape[axis]) for cut in cuts(site) or () if cut.axis % len(shape) == axis), None)
    if node.op != "Split" or site.attr("axis", 0) % len(shape) != axis:
        return None
    shapes = [site.type_of(name).shape for name in node.outputs[: node.outputs.index(output) + 1]]
    lengths = [known[axis] for known in shapes if known is not None]
    return range(sum(lengths[:-1]), sum(lengths)) if len(lengths) == len(shapes) else None


def _selection(contents: Contents, taken: range) -> Contents | None:
    if not taken:
        return None
    first, last = sorted((taken[0], taken[-1]))
    parts, start = [], 0
    for part in contents.parts:
        length = min(start + part.length, last + 1) - max(start, first)
        if length > 0:
            parts.append(replace(part, length=length))
        start += part.length
    if not parts:
        return None
    return Contents(tuple(parts), contents.axis if taken.step == 1 else None)
