"""Moving and mixing values along one axis of a tensor of any rank."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.spatial.forms import Forms
from tidlcheck.graph import Array, Shape


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def as_rows(shape: Shape, axis: int) -> Shape:
    """The same tensor as [1, C, H, W], with the axis as H."""
    return (1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def on_rows(b: Builder, x: str, axis: int, work: Callable[[str], str]) -> str:
    """Apply `work`, which may change the length of H, to `x` seen with the axis as H."""
    shape = b.shape(x)
    y = work(b.reshape(x, as_rows(shape, axis)))
    return b.reshape(y, resized(shape, axis, b.shape(y)[2]))


def _on_axis(b: Builder, x: str, axis: int, work: Callable[[str, int], str]) -> str:
    """Slice and Concat are sound only on the last three axes, with nothing but 1s before those."""
    shape = b.shape(x)
    if axis >= len(shape) - 3 and math.prod(shape[:-3]) == 1:
        return work(x, axis)
    return on_rows(b, x, axis, lambda rows: work(rows, 2))


def crop(b: Builder, x: str, starts: Sequence[int], sizes: Sequence[int]) -> str:
    """Cut a box out of the last axes."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), len(b.shape(x)) - len(sizes)):
        if axis >= len(b.shape(x)) - 3:
            x = b.slice(x, axis, start, start + size)
        else:
            x = gather(b, x, axis, range(start, start + size))
    return x


def runs(indices: Sequence[int]) -> list[tuple[int, int]]:
    """The start and end of each stretch that rises in steps of 1."""
    found: list[tuple[int, int]] = []
    for index in map(int, indices):
        if found and found[-1][1] == index:
            found[-1] = (found[-1][0], index + 1)
        else:
            found.append((index, index + 1))
    return found


def gather(b: Builder, x: str, axis: int, indices: Sequence[int]) -> str:
    """Pick positions with one Slice for each distinct run, and a Concat."""
    pieces = runs(indices)
    if pieces == [(0, b.shape(x)[axis])]:
        return x

    def work(view: str, at: int) -> str:
        slices = {piece: b.slice(view, at, *piece) for piece in dict.fromkeys(pieces)}
        return b.concat([slices[piece] for piece in pieces], at)

    return _on_axis(b, x, axis, work)


def join(b: Builder, x: str, axis: int, parts: Callable[[str, int], Sequence[str]]) -> str:
    """Concatenate the parts that are made from `x`, given as a view and the axis in that view."""
    return _on_axis(b, x, axis, lambda view, at: b.concat(parts(view, at), at))


def repeat(b: Builder, x: str, axis: int, times: int) -> str:
    """Each position `times` times in a row."""
    shape = b.shape(x)
    if shape[axis] == 1:
        wanted = resized(shape, axis, times)
        return b.op("Expand", x, b.ints(wanted)) if b.opset >= 8 else gather(b, x, axis, [0] * times)
    rows = b.reshape(x, as_rows(shape, axis))
    return b.reshape(b.concat([rows] * times, 3), resized(shape, axis, shape[axis] * times))


def zero_pad(b: Builder, x: str, begin: Sequence[int], end: Sequence[int]) -> str:
    """Zeros around the last two axes; a negative amount cuts instead."""
    sizes = b.shape(x)[-2:]
    starts = [max(-amount, 0) for amount in begin]
    x = crop(b, x, starts, [n - start + min(e, 0) for n, start, e in zip(sizes, starts, end, strict=True)])
    lead = [0] * (len(b.shape(x)) - 2)
    return b.pad(x, lead + [max(amount, 0) for amount in begin], lead + [max(amount, 0) for amount in end])


def thin(b: Builder, forms: Forms, x: str, steps: Sequence[int], counts: Sequence[int]) -> str:
    """The first `counts` of every `steps`-th row and column of [N, C, H, W]."""
    left = tuple(step if count > 1 else 1 for step, count in zip(steps, counts, strict=True))
    pools = sorted((s for k, s in forms.max_pools if k == (1, 1) and s != (1, 1)), key=math.prod, reverse=True)
    for strides in pools:
        while all(step % stride == 0 for step, stride in zip(left, strides, strict=True)):
            x = b.op("MaxPool", x, kernel_shape=[1, 1], strides=list(strides))
            left = tuple(step // stride for step, stride in zip(left, strides, strict=True))
    for axis, step, count in zip((2, 3), left, counts, strict=True):
        if step > 1:
            x = _thin_by_reshape(b, x, axis, step, count)
    return crop(b, x, (0, 0), counts)


def _thin_by_reshape(b: Builder, x: str, axis: int, step: int, count: int) -> str:
    spare = [0, 0]
    spare[axis - 2] = step * count - b.shape(x)[axis]
    x = zero_pad(b, x, (0, 0), spare)
    shape = b.shape(x)
    _, outer, _, inner = as_rows(shape, axis)
    blocks = b.reshape(x, (1, outer, count, step * inner))
    return b.reshape(b.slice(blocks, 3, 0, inner), resized(shape, axis, count))


def shuffle(b: Builder, x: str, shape: Shape, perm: Shape) -> str:
    """Reshape and Transpose, leaving out the dims of 1. The caller reshapes the result."""
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    order = [kept.index(axis) for axis in perm if axis in kept]
    return x if order == sorted(order) else b.transpose(b.reshape(x, [shape[axis] for axis in kept]), order)


def multiply(b: Builder, x: str, axis: int, matrix: Array) -> str:
    """Apply a constant matrix, [new length, old length], along an axis."""
    shape = b.shape(x)
    matrix = np.asarray(matrix, np.float64)
    _, outer, length, inner = as_rows(shape, axis)
    if length == 1:
        # TIDL would turn a lone column into a row before a matrix product.
        x = repeat(b, x, axis, len(matrix)) if len(matrix) > 1 else x
        return x if np.all(matrix == 1) else b.op("Mul", x, matrix.reshape(-1, *[1] * (len(shape) - axis - 1)))
    is_plain = 2 <= len(shape) <= 4 and math.prod(shape[:-3]) == 1
    if inner == 1:
        rows = x if is_plain and axis == len(shape) - 1 else b.reshape(x, (1, 1, outer, length))
        return b.reshape(b.op("MatMul", rows, matrix.T), resized(shape, axis, len(matrix)))
    if is_plain and axis == len(shape) - 2:
        return b.op("MatMul", matrix, x)
    return on_rows(b, x, axis, lambda rows: b.op("MatMul", matrix, rows))


def cheapest_order(matrices: dict[int, Array]) -> list[int]:
    """The order of axes with the fewest multiply-accumulates; on a tie, the last axis first."""
    return sorted(matrices, key=lambda axis: (1 / matrices[axis].shape[1] - 1 / matrices[axis].shape[0], -axis))
