"""Pools that TIDL refuses or gets wrong."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.spatial.average import average_pool, cells_within
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.maximum import max_pool
from tidlcheck.fixes.onnx.spatial.reduction import reduce
from tidlcheck.fixes.onnx.spatial.windows import Taps, float_shapes, pointwise, taps_of
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Array, Shape, views

_POOL_FINDINGS = ("pool-shape", "rank-limit")

_PlanarPool = Callable[[str, tuple[Taps, ...], tuple[int | None, ...]], str]
"""Pools [N, C, H, W], given the window and which spatial axes of the node H and W are, if any."""


@rewrite("drop-pool-indices", cures=["operand-count", "unknown-shape"], ops=["MaxPool"], priority=10)
def drop_pool_indices(match: Match) -> Build:
    """Drop the Indices output of a MaxPool when nothing reads it."""
    node = match.node
    require(len(node.outputs) > 1, "it has no Indices output")
    _require_unused_indices(match)

    def build(b: Builder) -> None:
        b.edit.removed.append(node)
        b.edit.added.append(msgspec.structs.replace(node, outputs=node.outputs[:1]))

    return build


def _require_unused_indices(match: Match) -> None:
    is_read = any(match.graph.readers(name) or name in match.graph.output_set for name in match.node.outputs[1:])
    require(not is_read, "its Indices output is used, and TIDL has no layer that makes it")


@rewrite("max-pool-chain", cures=_POOL_FINDINGS, ops=["MaxPool"], priority=10)
def max_pool_chain(match: Match) -> Build:
    """Rebuild a MaxPool as a chain of supported pools, with Max of shifted Slices for what is left."""
    _require_unused_indices(match)
    taps = _pool_taps(match)

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        x = match.node.inputs[0]
        if _is_global(taps, b.shape(x)[2:]):
            b.replace(reduce(ax, "Max", x, range(2, len(taps) + 2)))
        else:
            b.replace(_by_planes(ax, x, taps, lambda plane, window, _: max_pool(ax, plane, window)))

    return build


@rewrite(
    "average-from-supported",
    cures=[*_POOL_FINDINGS, "global-pool-size", "ignored-attribute"],
    ops=["AveragePool"],
    priority=10,
)
def average_from_supported(match: Match) -> Build:
    """Rebuild an AveragePool from 2x2 pools, a depthwise Conv or two matrix products, with the right divisors."""
    taps, window, sizes = _pool_taps(match), known(views.window(match)), known(match.shape())[2:]
    counts_pads = match.attr("count_include_pad", 0)
    divisors = [
        cells_within(axis, -axis.begin, size + end) if counts_pads else cells_within(axis, 0, size)
        for axis, size, end in zip(taps, sizes, window.end, strict=True)
    ]
    return lambda b: b.replace(_averaged(Axes(match, b), match.node.inputs[0], taps, divisors))


@rewrite("lp-pool-as-average", cures=["unsupported-operator"], ops=["LpPool", "GlobalLpPool"], priority=10)
def lp_pool_as_average(match: Match) -> Build:
    """Compute an LpPool as a power, an average and a root."""
    sizes, p = float_shapes(match)[0][2:], match.attr("p", 2)
    require(p > 0, "its p is not positive")
    taps = _pool_taps(match) if match.node.op == "LpPool" else tuple(Taps(size, 1, 1, 0, 1) for size in sizes)

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        x = match.node.inputs[0]
        power = b.op("Abs", x) if p == 1 else b.op("Mul", x, x) if p == 2 else b.op("Pow", b.op("Abs", x), float(p))
        mean = _averaged(ax, power, taps, [np.full(axis.count, axis.kernel) for axis in taps])
        root = mean if p == 1 else b.op("Sqrt", mean) if p == 2 else b.op("Pow", mean, 1 / p)
        cells = math.prod(axis.kernel for axis in taps)
        b.replace(root if cells == 1 else b.op("Mul", root, cells ** (1 / p)))

    return build


@rewrite(
    "global-pool-as-reduction",
    cures=["global-pool-size", "rank-limit", "unsupported-operator"],
    ops=["GlobalAveragePool", "GlobalMaxPool"],
    priority=10,
)
def global_pool_as_reduction(match: Match) -> Build:
    """Average a large plane in steps or with a matrix product, and take a plane's maximum with ReduceMax."""
    axes = range(2, len(float_shapes(match)[0]))
    op = "Max" if match.node.op == "GlobalMaxPool" else "Mean"
    return lambda b: b.replace(reduce(Axes(match, b), op, match.node.inputs[0], axes))


def _pool_taps(match: Match) -> tuple[Taps, ...]:
    taps = taps_of(match)
    for axis, size in zip(taps, known(match.shape())[2:], strict=True):
        require(cells_within(axis, 0, size).all(), "a window holds nothing but padding, where runtimes disagree")
    return taps


def _is_global(taps: tuple[Taps, ...], sizes: Shape) -> bool:
    return all(a.count == 1 and cells_within(a, 0, n)[0] == n for a, n in zip(taps, sizes, strict=True))


def _averaged(ax: Axes, x: str, taps: tuple[Taps, ...], divisors: list[Array]) -> str:
    sizes = ax.b.shape(x)[2:]
    if _is_global(taps, sizes) and all(divisor[0] == size for divisor, size in zip(divisors, sizes, strict=True)):
        return reduce(ax, "Mean", x, range(2, len(taps) + 2))

    def pool(plane: str, window: tuple[Taps, ...], axes: tuple[int | None, ...]) -> str:
        chosen = [np.ones(one.count) if at is None else divisors[at] for one, at in zip(window, axes, strict=True)]
        return average_pool(ax, plane, window, chosen)

    return _by_planes(ax, x, taps, pool)


def _by_planes(ax: Axes, x: str, taps: tuple[Taps, ...], pool: _PlanarPool) -> str:
    """Pools are separable: do the last two axes together, then each earlier one as H."""
    shape, last = list(ax.b.shape(x)), len(taps) - 1
    passes: list[tuple[int | None, ...]] = [(last - 1 if last else None, last)]
    passes += [(at, None) for at in reversed(range(last - 1))]
    for axes in passes:
        first = min(at for at in axes if at is not None) + 2
        is_row = axes[0] is None
        plane = (1, shape[first]) if is_row else (shape[first], math.prod(shape[first + 1 :]))
        window = tuple(pointwise(size) if at is None else taps[at] for at, size in zip(axes, plane, strict=True))
        # Images of a batch are pooled alike, so they can be channels, where Slice and Concat are sound.
        x = pool(ax.view(x, (1, math.prod(shape[:first]), *plane)), window, axes)
        for at in axes:
            if at is not None:
                shape[at + 2] = taps[at].count
    return ax.view(x, shape)
