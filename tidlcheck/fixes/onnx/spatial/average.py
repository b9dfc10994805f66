"""Any two-dimensional average over windows, built from pools, a depthwise Conv or matrix products."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tidlcheck.fixes.onnx.spatial.axes import Axes, cheapest_order
from tidlcheck.fixes.onnx.spatial.convolution import Convolution, best_fit, convolve
from tidlcheck.fixes.onnx.spatial.forms import Forms
from tidlcheck.fixes.onnx.spatial.reduction import HALVING
from tidlcheck.fixes.onnx.spatial.windows import Taps
from tidlcheck.graph import Array, Shape


def cells_within(taps: Taps, start: int, end: int) -> Array:
    """For each window, how many of its taps lie in this range."""
    positions = taps.positions()
    return np.asarray(((positions >= start) & (positions < end)).sum(axis=1))


def average_pool(ax: Axes, x: str, taps: tuple[Taps, ...], divisors: Sequence[Array]) -> str:
    """The sum of each window of [N, C, H, W], over the product of its row's and its column's divisor."""
    while HALVING in ax.forms.average_pools and all(map(_is_tiled, taps, ax.b.shape(x)[2:], divisors)):
        x = ax.b.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        taps = tuple(replace(axis, kernel=axis.kernel // 2, stride=max(axis.stride // 2, 1)) for axis in taps)
        divisors = [divisor / 2 for divisor in divisors]
    _, channels, *sizes = ax.b.shape(x)
    if all(a.kernel == 1 and not a.begin and a.end(n) <= 0 for a, n in zip(taps, sizes, strict=True)):
        return ax.thin(x, [axis.stride for axis in taps], [axis.count for axis in taps])
    if _is_cheaper_as_matrices(ax.forms, taps, tuple(sizes)):
        axes = zip((2, 3), taps, sizes, divisors, strict=True)
        matrices = {at: axis.selection(size).sum(axis=1) / divisor[:, None] for at, axis, size, divisor in axes}
        for at in cheapest_order(matrices):
            if not np.array_equal(matrices[at], np.eye(sizes[at - 2])):
                x = ax.multiply(x, at, matrices[at])
        return x
    usual = divisors[0].max() * divisors[1].max()
    weights = np.full((channels, 1, taps[0].kernel, taps[1].kernel), 1 / usual)
    y = convolve(ax, x, Convolution(weights, None, channels, taps))
    correction = usual / np.outer(*divisors)
    return y if np.all(correction == 1) else ax.b.op("Mul", y, correction[None, None])


def _is_tiled(taps: Taps, size: int, divisor: Array) -> bool:
    is_even = taps.kernel % 2 == 0 and (taps.stride % 2 == 0 or taps.count == 1)
    return is_even and taps.dilation == 1 and not taps.begin and taps.end(size) <= 0 and all(divisor == taps.kernel)


def _is_cheaper_as_matrices(forms: Forms, taps: tuple[Taps, ...], sizes: Shape) -> bool:
    """A depthwise Conv that needs no thinning is the accelerator's best case, whatever the count says."""
    fit = best_fit(forms, taps, depthwise=True)
    is_small = all(axis.count * size <= forms.matrix_size for axis, size in zip(taps, sizes, strict=True))
    if not is_small or (fit is not None and math.prod(fit.steps) == 1):
        return False
    rows, columns = (axis.count for axis in taps)
    return fit is None or math.prod(sizes) * min(rows, columns) < rows * columns * fit.cost
