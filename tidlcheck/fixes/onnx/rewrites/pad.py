"""Pads other than zeros around H and W."""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import around, resized
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.windows import float_shapes
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Shape, views


@rewrite("pad-from-supported", cures=["pad-form", "pad-mode", "rank-limit"], ops=["Pad"], priority=20)
def pad_from_supported(match: Match) -> Build:
    """Rebuild a Pad from Slices, Concats and zero padding of H and W."""
    shape, _ = float_shapes(match)
    padding = known(views.padding(match), "its pads are computed while the network runs")
    require(len(padding.begin) == len(shape), "its pads do not fit the rank of its input")
    require(padding.mode in ("constant", "edge", "reflect", "wrap"), f"its mode {padding.mode!r} is not one of ONNX's")
    value = known(padding.value, "its value is computed while the network runs") if padding.mode == "constant" else 0.0
    starts = [max(-amount, 0) for amount in padding.begin]
    sizes = tuple(n - start + min(end, 0) for n, start, end in zip(shape, starts, padding.end, strict=True))
    require(min(sizes) > 0, "it cuts away a whole axis")
    begin, end = (tuple(max(amount, 0) for amount in side) for side in (padding.begin, padding.end))
    if padding.mode == "reflect":
        is_single = all(max(a, z) < n for a, z, n in zip(begin, end, sizes, strict=True))
        require(is_single, "it mirrors more than the input holds, where runtimes disagree")
    if padding.mode == "wrap":
        require(sizes == shape or not any(begin + end), "it both cuts and wraps, where runtimes disagree")

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        x = ax.crop(match.node.inputs[0], starts, sizes)
        if padding.mode == "constant":
            b.replace(_with_constant(ax, x, begin, end, value))
            return
        for axis, (before, after) in enumerate(zip(begin, end, strict=True)):
            lines = np.pad(np.arange(sizes[axis]), (before, after), padding.mode).tolist()  # type: ignore[call-overload]
            x = ax.bordered(x, axis, lines[:before], lines[len(lines) - after :])
        b.replace(x)

    return build


def _with_constant(ax: Axes, x: str, begin: Shape, end: Shape, value: float) -> str:
    sizes = ax.b.shape(x)
    for axis in range(len(sizes) - 2):
        if begin[axis] or end[axis]:
            x = _with_zeros_on(ax, x, axis, begin[axis], end[axis])
    if any(begin[-2:] + end[-2:]):
        shape = ax.b.shape(x)
        planes = shape if 2 <= len(shape) <= 4 else (1, math.prod(shape[:-2]), *(1, *shape)[-2:])
        before, after = ((0, 0, 0, *side[-2:])[-len(planes) :] for side in (begin, end))
        x = ax.b.pad(ax.view(x, planes), before, after)
        x = ax.view(x, [n + a + z for n, a, z in zip(sizes, begin, end, strict=True)])
    if value == 0 or not any(begin + end):
        return x
    inside = np.zeros([n if a or z else 1 for n, a, z in zip(sizes, begin, end, strict=True)], np.float32)
    return ax.b.op("Add", x, np.pad(inside, list(zip(begin, end, strict=True)), constant_values=value))


def _with_zeros_on(ax: Axes, x: str, axis: int, before: int, after: int) -> str:
    shape = ax.b.shape(x)
    # A Concat takes one constant, and is sound only from the channels on.
    if not before and axis == len(shape) - 3 and math.prod(shape[:axis]) == 1:
        return ax.b.concat([x, ax.b.constant(np.zeros(resized(shape, axis, after)))], axis)
    # Joining the axis with all later ones but the last makes it a run of rows, and keeps the dims short.
    outer, length, inner = around(shape, axis)
    rows = inner // shape[-1]
    x = ax.zero_pad(ax.view(x, (1, outer, length * rows, shape[-1])), (before * rows, 0), (after * rows, 0))
    return ax.view(x, resized(shape, axis, before + length + after))
