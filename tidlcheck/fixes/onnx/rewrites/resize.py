"""Resize and Upsample. Each rewrite starts from the matrices that the node applies, so equality is checked."""

import math

import numpy as np

from tidlcheck.analysis.sensitivity import sensitivity
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_if_non_finite, doubt_of_rounding, may_be_non_finite
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.spatial.average import average_pool, cells_within
from tidlcheck.fixes.onnx.spatial.axes import Axes, cheapest_order
from tidlcheck.fixes.onnx.spatial.forms import forms_for
from tidlcheck.fixes.onnx.spatial.reduction import HALVING
from tidlcheck.fixes.onnx.spatial.sampling import half_pixel_matrix, linear_matrix, resize_matrices
from tidlcheck.fixes.onnx.spatial.windows import Taps, float_shapes
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph import Array, Shape

_OPS = ("Resize", "Upsample")
_FINDINGS = (
    "resize-form",
    "resize-sampling",
    "resize-chain",
    "rank-limit",
    "missing-attribute",
    "unsupported-operator",
    "guessed-size",
)
# Positions are computed in float32.
_SAME_WEIGHT = 1e-6


@rewrite("resize-plainly", cures=_FINDINGS, ops=_OPS, priority=10)
def resize_plainly(match: Match) -> Build:
    """Write a Resize with the scales and modes that TIDL takes, where those pick the very same samples."""
    matrices, scale = _on_plane(match)
    shape, result = float_shapes(match)
    modes = ["nearest", "linear"] if match.graph.opset >= 11 and scale <= forms_for(match.profile).linear_scale else []
    equal = (
        mode
        for mode in modes or ["nearest"]
        if all(_is_same(matrix, half_pixel_matrix(mode, matrix.shape[1], scale)) for matrix in matrices)
    )
    mode = known(next(equal, None), "its samples differ from those of any Resize that TIDL runs")

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        b.replace(ax.view(enlarge(ax, ax.view(match.node.inputs[0], _as_planes(shape)), mode, scale), result))

    # At the border, only the plain form multiplies a neighbour by 0.
    doubt = doubt_if_non_finite(match, match.node.inputs[0]) if match.attr("antialias") else None
    return exact_unless(doubt, build)


@rewrite("resize-as-box-filter", cures=_FINDINGS, ops=_OPS, priority=20)
def resize_as_box_filter(match: Match) -> Build:
    """Compute an asymmetric linear Resize as a nearest one and a depthwise Conv."""
    matrices, scale = _on_plane(match)
    shape, result = float_shapes(match)
    forms = forms_for(match.profile)
    require(any(scale <= form.kernel[0] for form in forms.depthwise), "its scale is too large for a depthwise Conv")
    asymmetric = (_is_same(m, linear_matrix(np.arange(len(m)) / scale, m.shape[1])) for m in matrices)
    require(all(asymmetric), "it does not interpolate linearly between asymmetric coordinates")
    taps = tuple(Taps(scale, 1, 1, 0, size) for size in result[-2:])

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        steps = enlarge(ax, ax.view(match.node.inputs[0], _as_planes(shape)), "nearest", scale)
        divisors = [cells_within(axis, 0, axis.count) for axis in taps]
        b.replace(ax.view(average_pool(ax, steps, taps, divisors), result))

    return build


@rewrite("resize-as-average", cures=_FINDINGS, ops=_OPS, priority=30)
def resize_as_average(match: Match) -> Build:
    """Halve H and W with a 2x2 AveragePool, where a linear Resize does just that."""
    shape, result = float_shapes(match)
    require(len(shape) == 4 and shape == (*result[:2], 2 * result[2], 2 * result[3]), "it does not halve H and W")
    require(HALVING in forms_for(match.profile).average_pools, "this target has no 2x2 AveragePool")
    is_mean = all(_is_same(m, np.eye(len(m)).repeat(2, axis=1) / 2) for m in _matrices(match).values())
    require(is_mean, "its samples are not means of 2x2 cells")
    return lambda b: b.replace(b.op("AveragePool", match.node.inputs[0], kernel_shape=[2, 2], strides=[2, 2]))


@rewrite("resize-by-axis", cures=_FINDINGS, ops=_OPS, priority=40)
def resize_by_axis(match: Match) -> Build:
    """Resize one axis at a time: by repeating or skipping lines, or else with a constant matrix product."""
    matrices = _matrices(match)
    shape, result = float_shapes(match)
    graph, node = match.graph, match.node
    # A matrix is mostly zeros, which would spread one infinity or NaN over its whole row or column.
    is_exposed = may_be_non_finite(graph, node.inputs[0]) and node.output in sensitivity(graph).coping
    by_lines = is_exposed and not match.attr("antialias") and all(map(_mixes_neighbours, matrices.values()))

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        x = match.node.inputs[0]
        b.edit.is_proven = by_lines
        if matrices and b.opset >= 8 and all(shape[axis] == 1 for axis in matrices):
            b.replace(b.op("Expand", x, b.ints(result)))
            return
        for axis in cheapest_order(matrices):
            x = _along(ax, x, axis, matrices[axis], by_lines)
        b.replace(x)

    interpolates = by_lines and match.attr("mode", "nearest") != "nearest"
    return exact_unless(doubt_of_rounding(graph, node.output) if interpolates else None, build)


def _mixes_neighbours(matrix: Array) -> bool:
    """Whether each output comes from one line of the input, or from two that lie side by side."""
    first = (matrix != 0).argmax(axis=1)
    return not matrix[np.arange(matrix.shape[1]) > first[:, None] + 1].any()


def _from_lines(ax: Axes, x: str, axis: int, matrix: Array) -> str:
    """Pick the line before each position and the line after it, and weigh them."""
    before = (matrix != 0).argmax(axis=1)
    weights = matrix[np.arange(len(matrix)), before]
    if (weights == 1).all():
        return ax.take(x, axis, before.tolist())
    after = np.minimum(before + 1, matrix.shape[1] - 1)
    weights = np.where(after == before, 0.5, weights).reshape(-1, *[1] * (len(ax.b.shape(x)) - axis - 1))
    first = ax.b.op("Mul", ax.take(x, axis, before.tolist()), weights)
    second = ax.b.op("Mul", ax.take(x, axis, after.tolist()), 1 - weights)
    return ax.b.op("Add", first, second)


def _along(ax: Axes, x: str, axis: int, matrix: Array, by_lines: bool) -> str:
    (new, old), shape = matrix.shape, ax.b.shape(x)
    if new % old == 0 and _is_same(matrix, half_pixel_matrix("nearest", old, new // old)):
        return ax.stretch(x, axis, new // old)
    if len(shape) == 4 and axis >= 2 and _is_same(matrix, np.eye(old)[:: max(old // new, 1)]):
        steps, counts = [1, 1], list(shape[2:])
        steps[axis - 2], counts[axis - 2] = old // new, new
        return ax.thin(x, steps, counts)
    return _from_lines(ax, x, axis, matrix) if by_lines else ax.multiply(x, axis, matrix)


def _matrices(match: Match) -> dict[int, Array]:
    shape, result = float_shapes(match)
    largest = max((old * new for old, new in zip(shape, result, strict=True) if old != new), default=0)
    require(largest <= forms_for(match.profile).matrix_size, f"it would take a matrix of {largest} weights")
    return resize_matrices(match)


def _on_plane(match: Match) -> tuple[list[Array], int]:
    """The matrices and the scale of a node that enlarges H and W by one power of two."""
    shape, result = float_shapes(match)
    scale = result[-1] // shape[-1] if len(shape) >= 2 else 0
    is_even = scale > 1 and scale.bit_count() == 1 and result == (*shape[:-2], shape[-2] * scale, shape[-1] * scale)
    require(is_even, "it does not enlarge H and W by one power of two")
    return list(_matrices(match).values()), scale


def _is_same(matrix: Array, other: Array) -> bool:
    return matrix.shape == other.shape and np.allclose(matrix, other, rtol=0, atol=_SAME_WEIGHT)


def _as_planes(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (1, math.prod(shape[:-2]), *shape[-2:])


def enlarge(ax: Axes, x: str, mode: str, scale: int) -> str:
    scales = np.array([1, 1, scale, scale], np.float32)
    if ax.b.opset >= 11:
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        settings = nearest if mode == "nearest" else {"coordinate_transformation_mode": "half_pixel"}
        return ax.b.op("Resize", x, "" if ax.b.opset >= 13 else np.zeros(0, np.float32), scales, mode=mode, **settings)
    if ax.b.opset >= 9:
        return ax.b.op("Resize" if ax.b.opset == 10 else "Upsample", x, scales, mode=mode)
    # TIDL does not read the scales of these opsets, which are an attribute.
    return ax.stretch(ax.stretch(x, 3, scale), 2, scale)
