"""Arithmetic and activations that older releases lack, from the few that they have."""

import math

import numpy as np

from tidlcheck.analysis.ranges import value_ranges
from tidlcheck.checks.arithmetic import is_per_channel
from tidlcheck.checks.broadcasts import is_unsigned
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_at_infinity, doubt_near_zero
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.onnx.layout import IMAGE_RANK, Layout, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.tidy.opsets_10_to_17 import layer_norm, standardized_rows
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph import Array
from tidlcheck.graph.views import clip_bounds

_LACKED = "unsupported-operator"
_EPSILON = 2.0**-10
"""With a variance of 1 less this, a BatchNormalization divides by exactly 1."""
_UNBOUNDED = 1e30
_LARGEST_OFFSET = 16.0
"""Adding this and taking it off again moves a value by up to 1e-6."""


def _affine(b: Builder, x: str, scale: Array | float, shift: Array | float = 0.0) -> str:
    """As the one layer that every release has for it, where the terms are per channel."""
    factor, offset, shape = np.asarray(scale, np.float32), np.asarray(shift, np.float32), b.shape(x)
    is_image = len(shape) == IMAGE_RANK and all(is_per_channel(term.shape, shape) for term in (factor, offset))
    if (is_image and max(factor.ndim, offset.ndim) <= IMAGE_RANK) or (
        len(shape) == 2 and not factor.ndim + offset.ndim
    ):
        terms = (np.broadcast_to(term, shape[1:2]) for term in (factor.ravel(), offset.ravel(), 0.0, 1 - _EPSILON))
        return b.op("BatchNormalization", x, *terms, epsilon=_EPSILON)
    x = b.op("Mul", x, factor) if (factor != 1).any() else x
    return b.op("Add", x, offset) if offset.any() else x


def _two_sided(b: Builder, x: str, slope: Array | float) -> str:
    below = b.op("Relu", _affine(b, x, -1.0))
    return b.op("Add", b.op("Relu", x), _affine(b, below, -np.asarray(slope)))


@rewrite("two-relus", cures=[_LACKED, "unread-slope"], ops=["Abs", "LeakyRelu", "PRelu"], priority=10)
def two_relus(match: Match) -> Build:
    """Write PRelu, LeakyRelu and Abs as Relu(x) + (-slope) * Relu(-x), and a LeakyRelu of 1 as a 1x1 Conv."""
    require_float(match)
    node, (shape, result) = match.node, shapes(match)
    require(shape == result, "its slope enlarges its input")
    require(node.op != "PRelu" or match.constant(1), "its slope is computed while the model runs")
    # These keep apart layers that TIDL would merge, and so need a layer in their place.
    is_barrier = node.op == "LeakyRelu" and match.attr("alpha") in (0, 1) and len(shape) == IMAGE_RANK

    def build(b: Builder) -> None:
        x = node.inputs[0]
        if is_barrier:
            same = b.op("Conv", x, np.eye(shape[1])[:, :, None, None], kernel_shape=[1, 1], pads=[0] * 4)
            b.replace(same if match.attr("alpha") else b.op("Relu", same))
        else:
            slope = {"Abs": -1.0, "LeakyRelu": match.attr("alpha", 0.01)}.get(node.op)
            b.edit.is_proven = True
            b.replace(_two_sided(b, x, known(match.value(1)) if slope is None else slope))

    return build


@rewrite("clip-as-relus", cures=[_LACKED], ops=["Clip"], priority=10)
def clip_as_relus(match: Match) -> Build:
    """Write Clip as low + Relu(high - low - Relu(high - x))."""
    require_float(match)
    shapes(match)
    low, high = (known(bound, "its bounds are computed while the model runs") for bound in clip_bounds(match))
    require(low < high, "its range is empty")

    def build(b: Builder) -> None:
        x, sign, origin = match.node.inputs[0], 1.0, 0.0
        if high < _UNBOUNDED:
            x, sign, origin = b.op("Relu", _affine(b, x, -1.0, high)), -1.0, high
        if low > -_UNBOUNDED:
            x = x if (sign, origin) == (1, low) else _affine(b, x, sign, origin - low)
            x, sign, origin = b.op("Relu", x), 1.0, low
        b.replace(x if (sign, origin) == (1, 0) else _affine(b, x, sign, origin))

    offsets = [abs(bound) for bound in (low, high) if abs(bound) < _UNBOUNDED]
    doubt = doubt_near_zero(match) if any(offsets) else None
    if max(offsets, default=0) > _LARGEST_OFFSET:
        doubt = "its bounds are so large that small values would lose digits beside them"
    if any(_UNBOUNDED <= abs(bound) < math.inf for bound in (low, high)):
        doubt = doubt or doubt_at_infinity(match, match.node.inputs[0])
    return exact_unless(doubt, build)


@rewrite("activation-from-older", cures=[_LACKED, "ignored-attribute"], ops=["HardSigmoid", "Neg", "Tanh"], priority=10)
def activation_from_older(match: Match) -> Build:
    """Write HardSigmoid as a scale and a Clip, Tanh as 2 * Sigmoid(2x) - 1, and Neg as a scale."""
    require_float(match)
    shapes(match)
    op, x = match.node.op, match.node.inputs[0]

    def build(b: Builder) -> None:
        if op == "HardSigmoid":
            b.replace(b.clip(_affine(b, x, match.attr("alpha", 0.2), match.attr("beta", 0.5)), 0.0, 1.0))
        elif op == "Tanh":
            b.replace(_affine(b, b.op("Sigmoid", _affine(b, x, 2.0)), 2.0, -1.0))
        else:
            b.edit.is_proven = True
            b.replace(_affine(b, x, -1.0))

    return exact_unless(doubt_near_zero(match) if op == "Tanh" else None, build)


@rewrite("arithmetic-as-batch-norm", cures=[_LACKED, "operand-count"], ops=["Add", "Sub", "Mul", "Div"], priority=10)
def arithmetic_as_batch_norm(match: Match) -> Build:
    """Write arithmetic with a scalar or per-channel constant as a BatchNormalization."""
    require_float(match)
    node = match.node
    index = 1 if match.constant(1) else 0
    constant, shape = known(match.constant(index), "both operands are variable"), known(match.shape(1 - index))
    is_plain = len(shape) == IMAGE_RANK and is_per_channel(constant.shape, shape) and shape == match.out_shape()
    require(
        is_plain or (len(shape) == 2 and not constant.shape), "its constant is not one for each channel of an image"
    )
    require(index or node.op != "Div", "it divides a constant")

    def build(b: Builder) -> None:
        # A BatchNormalization that only scales or only shifts rounds once, as the node does.
        b.edit.is_proven = node.op != "Div"
        value, x = constant.value(), node.inputs[1 - index]
        if node.op in ("Mul", "Div"):
            b.replace(_affine(b, x, value if node.op == "Mul" else 1 / value))
        else:
            b.replace(_affine(b, x, *((1.0, value) if node.op == "Add" else (1.0, -value) if index else (-1.0, value))))

    return build


@rewrite("by-the-inverse", cures=[_LACKED, "operand-count", "broadcast-shape"], ops=["Sub", "Div"], priority=20)
def by_the_inverse(match: Match) -> Build:
    """Subtract by adding the negative, and divide by multiplying with the reciprocal."""
    require_float(match)
    shapes(match)
    if match.finding.name == "broadcast-shape":
        require(has_check(match.profile, "Sub", "vector-constant"), "that would not help")
    (left, right), stored = match.node.inputs, match.constant(1)

    def build(b: Builder) -> None:
        if match.node.op == "Sub":
            b.edit.is_proven = True
            b.replace(b.op("Add", left, _affine(b, right, -1.0) if stored is None else -stored.value()))
        else:
            b.replace(b.op("Mul", left, b.op("Pow", right, -1.0) if stored is None else 1 / stored.value()))

    return build


@rewrite("extreme-by-relu", cures=[_LACKED], ops=["Max", "Min"], priority=20)
def extreme_by_relu(match: Match) -> Build:
    """Write Max(a, b) as b + Relu(a - b), and Min(a, b) as b - Relu(b - a)."""
    require_float(match)
    inputs = match.node.inputs
    require(len(inputs) == 2, "it does not have two operands")
    ranges, is_max = value_ranges(match.graph), match.node.op == "Max"

    def reach(name: str) -> float:
        """How large an operand can be where it loses. It is then added to the winner and taken off again."""
        return -ranges[name].low if is_max else ranges[name].high

    one, offset = sorted(inputs, key=lambda name: (reach(name) <= _LARGEST_OFFSET, name in match.graph.constants))
    is_zero = ranges[offset].magnitude == 0

    def build(b: Builder) -> None:
        b.edit.is_proven = is_zero
        if is_max:
            b.replace(b.op("Add", b.op("Relu", b.op("Sub", one, offset)), offset))
        else:
            b.replace(b.op("Sub", offset, b.op("Relu", b.op("Sub", offset, one))))

    doubt = None if is_zero else doubt_at_infinity(match, offset) or doubt_near_zero(match)
    if reach(offset) > _LARGEST_OFFSET and not all(ranges[name].is_activation for name in inputs):
        doubt = "one operand may be so large that the other is lost beside it"
    return exact_unless(doubt, build)


@rewrite("arg-min-as-arg-max", cures=[_LACKED], ops=["ArgMin"], priority=10)
def arg_min_as_arg_max(match: Match) -> Build:
    """Write ArgMin as the ArgMax of the negative."""
    require(match.dtype() == "float32", "its input is not float32")
    shapes(match)

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        b.replace(b.op("ArgMax", _affine(b, match.node.inputs[0], -1.0), **match.node.attrs))

    return build


@rewrite("write-out-norm", cures=[_LACKED], ops=["InstanceNormalization", "LayerNormalization"], priority=10)
def write_out_norm(match: Match) -> Build:
    """Write a normalisation out as the chain that TIDL fuses into its layer norm."""
    require_float(match)
    node, (shape, _) = match.node, shapes(match)
    require(match.profile.fuses("layer-norm"), "this release has no layer norm at all")
    if node.op == "LayerNormalization":
        require(not any(node.outputs[1:]), "its mean or deviation is an output")
        return lambda b: layer_norm(match, b)
    terms = [known(match.constant(index), "its scale or bias is computed while the model runs") for index in (1, 2)]

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        rows = layout.view(node.inputs[0], (1, math.prod(shape[:2]), math.prod(shape[2:])))
        x = layout.view(standardized_rows(b, rows, match.attr("epsilon", 1e-5)), shape)
        scale, bias = (term.value().reshape(-1, *[1] * (len(shape) - 2)) for term in terms)
        b.replace(_affine(b, x, scale, bias) if (scale != 1).any() or bias.any() else x)

    return build


@rewrite("signed-operands", cures=["operand-signs"], ops=["MatMul"], priority=10)
def signed_operands(match: Match) -> Build:
    """Give a matrix product's unsigned operand a sign, with LeakyRelu(alpha=1)."""
    require_float(match)
    node = match.node
    return lambda b: b.update(node, [b.barrier(name) if is_unsigned(match, name) else name for name in node.inputs])
