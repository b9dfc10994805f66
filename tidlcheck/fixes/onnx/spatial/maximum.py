"""Any two-dimensional MaxPool, built from the supported pools and from Max of shifted Slices."""

import math
from functools import reduce

import numpy as np
from msgspec.structs import replace

from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.windows import Taps, pointwise

Window = tuple[Taps, ...]


def max_pool(ax: Axes, x: str, taps: Window) -> str:
    """`x` is [N, C, H, W]. Every window must hold at least one of its cells."""
    taps = tuple(replace(axis, stride=axis.kernel) if axis.count == 1 else axis for axis in taps)
    for at, axis in enumerate(taps):
        if axis.kernel > 1 and axis.dilation > 1:
            x = _dilated(ax, x, at + 2, axis)
            done = Taps(1, axis.stride, 1, 0, axis.count)
            taps = (done, taps[1]) if at == 0 else (taps[0], done)
    taps = tuple(replace(axis, dilation=1) for axis in taps)
    x, taps = _tiles(ax, x, taps)
    x, taps = _squares(ax, x, taps)
    x, taps = _without_pads(ax, x, taps)
    for at, axis in enumerate(taps):
        x = _sliding(ax, x, at + 2, axis.kernel)
        # Thin each axis at once, which leaves less for the next to do.
        window = [pointwise(size) for size in ax.b.shape(x)[2:]]
        window[at] = axis
        x = ax.thin(x, [one.stride for one in window], [one.count for one in window])
    return x


def _dilated(ax: Axes, x: str, axis: int, taps: Taps) -> str:
    """The maximum at stride 1. A tap in the padding repeats the nearest tap of its window that is not."""
    size = ax.b.shape(x)[axis]
    positions = replace(taps, stride=1, count=(taps.count - 1) * taps.stride + 1).positions()
    phase = positions % taps.dilation
    nearest = np.clip(positions, phase, size - 1 - (size - 1 - phase) % taps.dilation).clip(0, size - 1)
    shifted = [ax.take(x, axis, column) for column in dict.fromkeys(map(tuple, nearest.T.tolist()))]
    return reduce(lambda one, other: ax.b.op("Max", one, other), shifted)


def _without_pads(ax: Axes, x: str, taps: Window) -> tuple[str, Window]:
    """A copy of the edge changes no maximum, as any window that reaches it holds the edge too."""
    for at, axis in enumerate(taps, 2):
        size = ax.b.shape(x)[at]
        x = ax.bordered(x, at, [0] * axis.begin, [size - 1] * axis.end(size))
    return x, tuple(replace(axis, begin=0) for axis in taps)


def _tiles(ax: Axes, x: str, taps: Window) -> tuple[str, Window]:
    """A factor common to kernel and stride is a pool that does not overlap."""
    tiles = [kernel for kernel, strides in ax.forms.max_pools if kernel == strides != (1, 1)]
    for tile in sorted(tiles, key=math.prod, reverse=True):
        while all(axis.kernel % f == axis.stride % f == 0 for axis, f in zip(taps, tile, strict=True)):
            x, taps = _without_pads(ax, x, taps)
            x = ax.b.op("MaxPool", x, kernel_shape=list(tile), strides=list(tile))
            taps = tuple(Taps(a.kernel // f, a.stride // f, 1, 0, a.count) for a, f in zip(taps, tile, strict=True))
    return x, taps


def _squares(ax: Axes, x: str, taps: Window) -> tuple[str, Window]:
    """Each 3x3 pool at stride 1 takes 2 off the kernel, and can take 1 off each pad."""
    while min(axis.kernel for axis in taps) >= 3 and ((3, 3), (1, 1)) in ax.forms.max_pools:
        halves = all(a.kernel == 3 and a.stride % 2 == 0 for a in taps) and ((3, 3), (2, 2)) in ax.forms.max_pools
        stride = 2 if halves else 1
        sizes = ax.b.shape(x)[2:]
        pads = [min(axis.begin, 1) for axis in taps]
        rest = tuple(
            Taps(axis.kernel - 2, axis.stride // stride, 1, axis.begin - pad, axis.count)
            for axis, pad in zip(taps, pads, strict=True)
        )
        left = [(size + 2 * pad - 3) // stride + 1 for size, pad in zip(sizes, pads, strict=True)]
        if any(size < 1 or max(a.begin, a.end(size)) >= a.kernel for a, size in zip(rest, left, strict=True)):
            x, taps = _without_pads(ax, x, taps)
            continue
        x = ax.b.op("MaxPool", x, kernel_shape=[3, 3], strides=[stride] * 2, pads=pads * 2)
        taps = rest
    return x, taps


def _sliding(ax: Axes, x: str, axis: int, kernel: int) -> str:
    """The maximum at stride 1 without pads. Each Max can double the window."""
    covered = 1
    while covered < kernel:
        shift = min(covered, kernel - covered)
        length = ax.b.shape(x)[axis] - shift
        x = ax.b.op("Max", ax.cut(x, axis, 0, length), ax.cut(x, axis, shift, shift + length))
        covered += shift
    return x
