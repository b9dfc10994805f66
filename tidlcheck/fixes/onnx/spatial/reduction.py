"""Reductions over any axes, from the few that TIDL has. Each keeps the reduced axes, with length 1."""

import itertools
from collections.abc import Sequence

import numpy as np

from tidlcheck.fixes.onnx.layout import around
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.forms import Forms
from tidlcheck.graph import Shape

HALVING = ((2, 2), (2, 2))
"""The kernel and strides of the pool that halves a plane."""


def reduce(ax: Axes, op: str, x: str, axes: Sequence[int], result: Shape | None = None) -> str:
    """`op` is Sum, Mean, Max, Min or Prod. `result` is another shape for the outcome."""
    shape = ax.b.shape(x)
    result = kept_shape(shape, axes) if result is None else result
    if op == "Mean" and (steps := _halvings(ax.forms, shape, axes)) is not None:
        for _ in range(steps):
            x = ax.b.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        return ax.view(ax.b.op("GlobalAveragePool", x), result)
    blocks = _blocks(shape, axes, ax.forms.longest_dim)
    sizes = [size for size, _ in blocks]
    for at in reversed([at for at, (_, is_reduced) in enumerate(blocks) if is_reduced]):
        x = _over_rows(ax, op, ax.view(x, (1, *around(tuple(sizes), at))))
        sizes[at] = 1
    return ax.view(x, result)


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _halvings(forms: Forms, shape: Shape, axes: Sequence[int]) -> int | None:
    """How many 2x2 pools bring a plane within reach of GlobalAveragePool; None if that is not the way."""
    if len(shape) != 4 or tuple(axes) != (2, 3) or shape[2:] == (1, 1):
        return None
    height, width = shape[2:]
    steps = 0
    while height * width > forms.plane_cells:
        if height % 2 or width % 2 or HALVING not in forms.average_pools:
            return None
        height, width, steps = height // 2, width // 2, steps + 1
    return steps


def _blocks(shape: Shape, axes: Sequence[int], longest: int) -> list[tuple[int, bool]]:
    """Neighbouring axes joined as far as a dim can hold them, each with whether it is reduced."""
    blocks: list[tuple[int, bool]] = []
    dims = ((size, axis in axes) for axis, size in enumerate(shape) if size > 1)
    for is_reduced, group in itertools.groupby(dims, key=lambda dim: dim[1]):
        joined = 1
        for size, _ in group:
            if joined > 1 and joined * size > longest:
                blocks.append((joined, is_reduced))
                joined = 1
            joined *= size
        blocks.append((joined, is_reduced))
    return blocks


def _over_rows(ax: Axes, op: str, x: str) -> str:
    length = ax.b.shape(x)[2]
    if op in ("Max", "Min"):
        return ax.b.reduce(f"Reduce{op}", x, 2)
    if op == "Prod":
        return _product(ax, x, 2)
    return ax.multiply(x, 2, np.full((1, length), 1 / length if op == "Mean" else 1.0))


def _product(ax: Axes, x: str, axis: int) -> str:
    """Multiply the halves until one position is left."""
    leftovers = []
    while (length := ax.b.shape(x)[axis]) > 1:
        half = length // 2
        if length % 2:
            leftovers.append(ax.cut(x, axis, length - 1, length))
        x = ax.b.op("Mul", ax.cut(x, axis, 0, half), ax.cut(x, axis, half, 2 * half))
    for leftover in leftovers:
        x = ax.b.op("Mul", x, leftover)
    return x
