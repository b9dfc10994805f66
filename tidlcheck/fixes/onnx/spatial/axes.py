"""Cutting, padding, thinning and mixing along the axes of a feature map."""

import math
from collections.abc import Sequence

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import IMAGE_RANK, Layout, around, resized
from tidlcheck.fixes.onnx.spatial.forms import forms_for
from tidlcheck.fixes.rewrite import Match
from tidlcheck.graph import Array


class Axes(Layout):
    """A builder, the windows that its target takes, and the movements that the spatial rewrites have in common."""

    def __init__(self, match: Match, b: Builder) -> None:
        super().__init__(match, b)
        self.b = b
        self.forms = forms_for(match.profile)

    def crop(self, x: str, starts: Sequence[int], sizes: Sequence[int]) -> str:
        """Cut a box out of the last axes."""
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), len(self.b.shape(x)) - len(sizes)):
            x = self.cut(x, axis, start, start + size)
        return x

    def zero_pad(self, x: str, begin: Sequence[int], end: Sequence[int]) -> str:
        """Zeros around H and W of [N, C, H, W]; a negative amount cuts instead."""
        sides = list(zip(self.b.shape(x)[2:], begin, end, strict=True))
        starts, kept = [max(-a, 0) for a in begin], [n + min(a, 0) + min(z, 0) for n, a, z in sides]
        before, after = ([0, 0, *(max(amount, 0) for amount in side)] for side in (begin, end))
        if min(kept) <= 0:  # Cutting first would leave an empty tensor.
            return self.crop(self.b.pad(x, before, after), starts, [n + a + z for n, a, z in sides])
        return self.b.pad(self.crop(x, starts, kept), before, after)

    def bordered(self, x: str, axis: int, before: Sequence[int], after: Sequence[int]) -> str:
        """`x` between copies of its own lines at these positions."""

        def border(lines: Sequence[int]) -> list[str]:
            if not lines:
                return []
            near = self.cut(x, axis, min(lines), max(lines) + 1)
            return [self.take(near, axis, [line - min(lines) for line in lines])]

        return self.join([*border(before), x, *border(after)], axis)

    def stretch(self, x: str, axis: int, times: int) -> str:
        """Each position `times` times in a row."""
        shape = self.b.shape(x)
        copies = self.repeat(self.view(x, (1, *around(shape, axis))), 3, times)
        return self.view(copies, resized(shape, axis, shape[axis] * times))

    def thin(self, x: str, steps: Sequence[int], counts: Sequence[int]) -> str:
        """The first `counts` of every `steps`-th row and column of [N, C, H, W]."""
        left = [step if count > 1 else 1 for step, count in zip(steps, counts, strict=True)]
        pools = [strides for kernel, strides in self.forms.max_pools if kernel == (1, 1) != strides]
        for strides in sorted(pools, key=math.prod, reverse=True):
            while all(step % stride == 0 for step, stride in zip(left, strides, strict=True)):
                x = self.b.op("MaxPool", x, kernel_shape=[1, 1], strides=list(strides))
                left = [step // stride for step, stride in zip(left, strides, strict=True)]
        for axis, step, count in zip((2, 3), left, counts, strict=True):
            x = self.take(x, axis, range(0, count * step, step))
        return x

    def multiply(self, x: str, axis: int, matrix: Array) -> str:
        """Apply a constant matrix, [new length, old length], along an axis."""
        b, shape = self.b, self.b.shape(x)
        outer, length, inner = around(shape, axis)
        if length == 1:
            # TIDL would turn a lone column into a row before a matrix product.
            x = self.stretch(x, axis, len(matrix))
            return x if np.all(matrix == 1) else b.op("Mul", x, matrix.reshape(-1, *[1] * (len(shape) - axis - 1)))
        is_plain = 2 <= len(shape) <= IMAGE_RANK and math.prod(shape[:-3]) == 1
        if inner == 1:
            rows = x if is_plain and axis == len(shape) - 1 else self.view(x, (1, 1, outer, length))
            return self.view(b.op("MatMul", rows, matrix.T), resized(shape, axis, len(matrix)))
        if is_plain and axis == len(shape) - 2:
            return b.op("MatMul", matrix, x)
        product = b.op("MatMul", matrix, self.view(x, (1, outer, length, inner)))
        return self.view(product, resized(shape, axis, len(matrix)))


def cheapest_order(matrices: dict[int, Array]) -> list[int]:
    """The order of axes with the fewest multiply-accumulates; on a tie, the last axis first."""
    return sorted(matrices, key=lambda axis: (1 / matrices[axis].shape[1] - 1 / matrices[axis].shape[0], -axis))
