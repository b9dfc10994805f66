"""Arithmetic as the ADD and MUL that both readers get right."""

import numpy as np

from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.fixes.rewrite import AnyBuild, Match, known, require
from tidlcheck.fixes.tflite.conditions import image_shape, require_float
from tidlcheck.fixes.tflite.rewrites import rewrite
from tidlcheck.graph.tflite import activation


@rewrite(
    "sub-to-add",
    cures=["lost-sign", "operand-count", "broadcast-shape", "swapped-operands", "dropped-activation"],
    ops=["SUB"],
    priority=10,
)
def sub_to_add(match: Match) -> AnyBuild:
    """Write x - y as x + (-1 * y), with the sign folded into y where that is a constant."""
    require_float(match, "add the negated operand instead")
    (x, y), subtrahend = match.node.inputs, match.constant(1)
    require(subtrahend is None or match.constant(0) is None, "both its inputs are constant")

    def build(b: TfliteBuilder) -> None:
        negated = b.op("MUL", y, -1.0) if subtrahend is None else b.constant(-subtrahend.value())
        first, second = (x, negated) if match.constant(0) is None else (negated, x)
        b.replace(b.add(first, second, activation(match)))

    return build


@rewrite("div-to-mul", cures=["unsupported-operator", "swapped-operands"], ops=["DIV"], priority=10)
def div_to_mul(match: Match) -> AnyBuild:
    """Multiply by the reciprocal of a constant divisor."""
    require_float(match, "multiply by the reciprocal instead")
    divisor = known(match.constant(1), "its divisor is not a constant")

    def build(b: TfliteBuilder) -> None:
        with np.errstate(all="ignore"):
            reciprocal = 1 / divisor.value()
        require(np.isfinite(reciprocal).all(), "its divisor has no finite reciprocal")
        b.replace(b.op("MUL", match.node.input(0), reciprocal, fused_activation_function=activation(match)))

    return build


@rewrite("spread-scalar", cures=["substitute-weights"], ops=["ADD", "SUB", "MUL"], priority=10)
def spread_scalar(match: Match) -> AnyBuild:
    """Repeat a constant of one value for each channel."""
    require_float(match, "give the constant one value for each channel")
    index = int(match.constant(0) is None)
    channels, value = image_shape(match, 1 - index)[3], known(match.scalar(index))
    require(match.shape(1 - index) == match.out_shape(), "its constant adds dims")

    def build(b: TfliteBuilder) -> None:
        vector = b.constant(np.full(channels, value))
        b.rewire(match.node, [vector if at == index else name for at, name in enumerate(match.node.inputs)])

    return build


@rewrite("zero-bias", cures=["omitted-operand"], ops=["FULLY_CONNECTED"], priority=10)
def zero_bias(match: Match) -> AnyBuild:
    """Give a dense layer a bias of zeros."""
    require_float(match, "give the dense layer a bias")
    count = known(match.shape(1))[0]
    return lambda b: b.rewire(match.node, [*match.node.inputs[:2], b.constant(np.zeros(count))])


@rewrite("split-off-bias", cures=["deconv-result"], ops=["TRANSPOSE_CONV"], priority=10)
def split_off_bias(match: Match) -> AnyBuild:
    """Add the bias of a TRANSPOSE_CONV with an ADD of its own."""
    require_float(match, "add the bias in a layer of its own")
    require(match.constant(3) is not None, "it has no stored bias")
    node = match.node
    return lambda b: b.replace(
        b.add(b.like(node, node.inputs[:3], fused_activation_function="NONE"), node.input(3), activation(match))
    )
