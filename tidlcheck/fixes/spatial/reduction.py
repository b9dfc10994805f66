"""Reductions over any axes, from the few that TIDL has. Each keeps the reduced axes, with length 1."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.spatial.axes import multiply
from tidlcheck.fixes.spatial.forms import Forms
from tidlcheck.graph import Shape

HALVING = ((2, 2), (2, 2))
"""The kernel and strides of the pool that halves a plane."""


def reduce(b: Builder, forms: Forms, op: str, x: str, axes: Sequence[int], result: Shape | None = None) -> str:
    """`op` is Sum, Mean, Max, Min or Prod. `result` is another shape for the outcome."""
    shape = b.shape(x)
    result = kept_shape(shape, axes) if result is None else result
    if op == "Mean" and (steps := _halvings(forms, shape, axes)) is not None:
        for _ in range(steps):
            x = b.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        return b.reshape(b.op("GlobalAveragePool", x), result)
    blocks = _blocks(shape, axes, forms.longest_dim)
    sizes = [size for size, _ in blocks]
    for at in reversed([at for at, (_, is_reduced) in enumerate(blocks) if is_reduced]):
        inner = math.prod(sizes[at + 1 :])
        outer = math.prod(sizes[:at])
        rows = (1, 1, outer, sizes[at]) if inner == 1 and op in ("Sum", "Mean") else (1, outer, sizes[at], inner)
        x = _along(b, op, b.reshape(x, rows), 3 if inner == 1 and op in ("Sum", "Mean") else 2)
        sizes[at] = 1
    return b.reshape(x, result)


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


def _along(b: Builder, op: str, x: str, axis: int) -> str:
    length = b.shape(x)[axis]
    if op in ("Max", "Min"):
        return b.reduce(f"Reduce{op}", x, axis)
    if op == "Prod":
        return _product(b, x, axis)
    return multiply(b, x, axis, np.full((1, length), 1 / length if op == "Mean" else 1.0))


def _product(b: Builder, x: str, axis: int) -> str:
    """Multiply the halves until one position is left."""
    leftovers = []
    while (length := b.shape(x)[axis]) > 1:
        half = length // 2
        if length % 2:
            leftovers.append(b.slice(x, axis, length - 1, length))
        x = b.op("Mul", b.slice(x, axis, 0, half), b.slice(x, axis, half, 2 * half))
    for leftover in leftovers:
        x = b.op("Mul", x, leftover)
    return x
