"""Normalisations, brought to the forms that TIDL has layers for."""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, around, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.losses import loss_of_length
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Node, Shape
from tidlcheck.graph.views import reduced_axes

_NORM_FAULTS = ("norm-form", "rank-limit", "computed-parameter", "operand-count")
_EPSILON = 1e-5
_LEAST_SUM = float(np.finfo(np.float32).tiny)
_LEAST_ROOT = 3e-23
"""Just below the root of any float32 but 0. Both only keep 0 / 0 at 0."""
_LAYER_NORM_CHAIN = ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div")


def _standardized(b: Builder, layout: Layout, x: str, rows: int, epsilon: float) -> str:
    """`x`, cut into equal rows, each with mean 0 and variance 1."""
    shape = b.shape(x)
    folded = layout.view(x, (1, rows, math.prod(shape) // rows))
    # TIDL takes an epsilon of 0 for one that was left out.
    least = max(epsilon, float(np.finfo(np.float32).tiny))
    return layout.view(b.op("InstanceNormalization", folded, np.ones(rows), np.zeros(rows), epsilon=least), shape)


def _as_image(b: Builder, layout: Layout, x: str) -> str:
    """`x` at rank 4, with the same first two axes."""
    shape = b.shape(x)
    return layout.view(x, (*shape[:2], math.prod(shape[2:-1]), math.prod(shape[2:][-1:])))


def _per_channel(b: Builder, layout: Layout, x: str, scale: str, bias: str) -> str:
    """Scale and shift `x` along its second axis."""
    shape = b.shape(x)
    require(len(shape) > 1, "its input has no channels")
    image, count = _as_image(b, layout, x), shape[1]
    scaled = b.op("Mul", image, layout.view(scale, (count, 1, 1)))
    return layout.view(b.op("Add", scaled, layout.view(bias, (count, 1, 1))), shape)


def _mean(b: Builder, x: str) -> str:
    """Over the last axis. Unlike ReduceMean, this starts no pattern and has its true shape from the start."""
    size = b.shape(x)[-1]
    return b.op("MatMul", x, np.full((size, 1), 1 / size))


@rewrite("layer-norm-on-rows", cures=_NORM_FAULTS, ops=["LayerNormalization"], priority=10)
def layer_norm_on_rows(match: Match) -> Build:
    """Join the axes of a LayerNormalization into one, and apply unusual scales and biases separately."""
    require_float(match)
    node, (shape, _) = match.node, shapes(match)
    axis = match.attr("axis", -1) % len(shape)
    folded, epsilon = (1, math.prod(shape[:axis]), math.prod(shape[axis:])), match.attr("epsilon", _EPSILON)
    terms = [name for name in node.inputs[1:] if name]
    is_plain = all(
        name in match.graph.constants and math.prod(fixed_shape(match, name)[: axis - len(shape)]) == 1
        for name in terms
    )

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x, size = layout.view(node.inputs[0], folded), folded[-1]
        if is_plain:
            whole = (*[1] * axis, *shape[axis:])
            scale, *bias = (layout.view(layout.expand(name, whole), [size]) for name in terms)
            rows = b.op(
                "LayerNormalization", x, scale, *(bias or [b.constant(np.zeros(size))]), axis=-1, epsilon=epsilon
            )
            result = layout.view(rows, shape)
        else:
            result = layout.view(_standardized(b, layout, x, folded[1], epsilon), shape)
            for op, name in zip(("Mul", "Add"), terms, strict=False):
                result = b.op(op, result, name)
        mean = _mean(b, x)
        centred = b.op("Sub", x, mean)
        inverse = b.op("Pow", b.op("Add", _mean(b, b.op("Mul", centred, centred)), epsilon), -0.5)
        kept = (*shape[:axis], *[1] * (len(shape) - axis))
        b.replace(result, layout.view(mean, kept), layout.view(inverse, kept))

    return build


@rewrite(
    "standardize-then-scale", cures=[*_NORM_FAULTS, "instance-norm-abort"], ops=["InstanceNormalization"], priority=10
)
def standardize_then_scale(match: Match) -> Build:
    """Normalise instances without learnt terms, and apply those afterwards."""
    require_float(match)
    (x, scale, bias), (shape, _) = match.node.inputs, shapes(match)
    rows = shape[0] * shape[1]

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        plain = _standardized(b, layout, x, rows, match.attr("epsilon", _EPSILON))
        b.replace(_per_channel(b, layout, plain, scale, bias))

    return build


@rewrite("expand-batch-norm", cures=_NORM_FAULTS, ops=["BatchNormalization"], priority=10)
def expand_batch_norm(match: Match) -> Build:
    """Write a BatchNormalization with computed terms, or of a high rank, as Mul and Add."""
    require_float(match)
    shapes(match)
    x, scale, bias, mean, variance = match.node.inputs
    require(not match.attr("training_mode") and len(match.node.outputs) == 1, "it is in training mode")

    def build(b: Builder) -> None:
        factor = b.op("Mul", scale, b.op("Pow", b.op("Add", variance, match.attr("epsilon", _EPSILON)), -0.5))
        b.replace(_per_channel(b, Layout(match, b), x, factor, b.op("Sub", bias, b.op("Mul", mean, factor))))

    return build


@rewrite("expand-lp-norm", cures=["unsupported-operator"], ops=["LpNormalization"], priority=10, loss=loss_of_length)
def expand_lp_norm(match: Match) -> Build:
    """Write LpNormalization as a product with the inverse of a summed length."""
    require_float(match)
    shape, _ = shapes(match)
    folded, is_euclidean = around(shape, match.attr("axis", -1)), match.attr("p", 2) == 2

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x = layout.view(match.node.inputs[0], folded if folded[2] > 1 else (1, *folded[:2]))
        total = b.reduce("ReduceSum", b.op("Mul", x, x) if is_euclidean else b.op("Abs", x), 1 if folded[2] > 1 else 2)
        length, least = (b.op("Sqrt", total), _LEAST_ROOT) if is_euclidean else (total, _LEAST_SUM)
        # In fixed point, a Max with so small a constant shrinks the length, and a Div has too few steps.
        inverse = b.op("Pow", b.op("Add", length, least), -1.0)
        b.replace(layout.view(b.op("Mul", x, inverse), shape))

    return build


def _along_rows(layout: Layout, x: str, shape: Shape, axes: Shape) -> tuple[str, Shape, list[int]]:
    """`x` with these axes joined into its last, and the shape and permutation that undo that."""
    perm = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
    size = math.prod(shape[axis] for axis in axes)
    rows = layout.permute(x, shape, perm, (1, math.prod(shape) // size, size))
    return rows, tuple(shape[axis] for axis in perm), np.argsort(perm).tolist()


@rewrite("expand-mean-variance-norm", cures=["unsupported-operator"], ops=["MeanVarianceNormalization"], priority=10)
def expand_mean_variance_norm(match: Match) -> Build:
    """Write MeanVarianceNormalization as means over one joined axis."""
    require_float(match)
    shape, _ = shapes(match)
    axes = tuple(sorted({axis % len(shape) for axis in match.attr("axes", (0, 2, 3))}))

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x, moved, back = _along_rows(layout, match.node.inputs[0], shape, axes)
        centred = b.op("Sub", x, _mean(b, x))
        # The operator's definition adds this to the deviation, not to the variance.
        deviation = b.op("Add", b.op("Sqrt", _mean(b, b.op("Mul", centred, centred))), 1e-9)
        b.replace(layout.permute(b.op("Div", centred, deviation), moved, back))

    return build


@rewrite("lrn-as-conv", cures=["unsupported-operator"], ops=["LRN"], priority=10)
def lrn_as_conv(match: Match) -> Build:
    """Write LRN with a 1x1 Conv that sums the squares of neighbouring channels."""
    require_float(match)
    shape, _ = shapes(match)
    size, channels = match.attr("size"), shape[1]

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x = _as_image(b, layout, match.node.inputs[0])
        band = np.tri(channels, k=size // 2) - np.tri(channels, k=-((size - 1) // 2) - 1)
        weights = band[:, :, None, None] * match.attr("alpha", 1e-4) / size
        total = b.op(
            "Conv", b.op("Mul", x, x), weights, np.full(channels, match.attr("bias", 1.0)), kernel_shape=[1, 1]
        )
        b.replace(layout.view(b.op("Mul", x, b.op("Pow", total, -match.attr("beta", 0.75))), shape))

    return build


def _layer_norm_chain(match: Match) -> list[Node]:
    """The nodes of a written-out layer norm that starts at the finding's node."""
    chain = [match.node]
    for op in _LAYER_NORM_CHAIN[1:]:
        following = (reader for reader in match.graph.readers(chain[-1].output) if reader.op == op)
        chain.append(known(next(following, None), "it does not start a layer norm"))
    mean, centred, squares, _, _, root, ratio = chain
    is_wired = centred.inputs == (mean.inputs[0], mean.output) and ratio.inputs == (centred.output, root.output)
    require(is_wired and match.at(squares).scalar(1) == 2, "its chain is not a layer norm")
    return chain


@rewrite("fuse-layer-norm", ops=["ReduceMean"], priority=10)
def fuse_layer_norm(match: Match) -> Build:
    """Replace a written-out layer norm, over any axes, by one normalisation of rows."""
    require_float(match)
    mean, _, _, variance, shifted, _, ratio = _layer_norm_chain(match)
    shape, axes = shapes(match)[0], known(reduced_axes(match))
    is_alike = reduced_axes(match.at(variance)) == axes and all(n.attrs.get("keepdims", 1) for n in (mean, variance))
    require(axes and is_alike and fixed_shape(match, ratio.output) == shape, "its two means differ")
    epsilon = known(match.at(shifted).scalar(1 - shifted.inputs.index(variance.output)), "its epsilon is not a scalar")
    require(epsilon >= 0, "its epsilon is negative")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x, moved, back = _along_rows(layout, mean.inputs[0], shape, axes)
        b.replace(layout.permute(_standardized(b, layout, x, b.shape(x)[1], epsilon), moved, back), node=ratio)

    return build
