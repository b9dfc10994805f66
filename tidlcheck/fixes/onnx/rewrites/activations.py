"""Activations and other functions of one tensor."""

import math
from collections.abc import Callable

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_at_infinity, doubt_if_non_finite, doubt_near_zero, doubt_of_rounding
from tidlcheck.fixes.onnx.layout import Layout, around, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.losses import loss_of_activation
from tidlcheck.fixes.onnx.masking import ceiling, is_positive
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, require
from tidlcheck.formats.onnx.nodes import attribute_defaults
from tidlcheck.graph.views import clip_bounds

_ASINH_OPSET = 9


def _softplus(b: Builder, x: str) -> str:
    """Relu(x) + log(1 + u), where u = Exp(-|x|) cannot overflow.

    Adding 1 loses a small u, so where the opset has Asinh the logarithm is Asinh(u * (1 + Sigmoid(|x|)) / 2).
    """
    size = b.op("Abs", x)
    small = b.op("Exp", b.op("Neg", size))
    if b.opset < _ASINH_OPSET:
        return b.op("Add", b.op("Relu", x), b.op("Log", b.op("Add", small, 1.0)))
    factor = b.op("Add", b.op("Mul", b.op("Sigmoid", size), 0.5), 0.5)
    return b.op("Add", b.op("Relu", x), b.op("Asinh", b.op("Mul", small, factor)))


def _softsign(b: Builder, x: str) -> str:
    """The 1 is a layer's output. As a bias, TIDL would cut it wherever `x` is much smaller."""
    return b.op("Div", x, b.op("Add", b.op("Abs", x), b.op("HardSigmoid", x, alpha=0.0, beta=1.0)))


def _sign(b: Builder, x: str) -> str:
    small = b.clip(x, -0.5, 0.5)
    return b.op("Add", b.op("Floor", small), ceiling(b, small))


def _round(b: Builder, x: str) -> str:
    """Halves go to the even neighbour. Each step is exact in floating point, which `x + 0.5` would not be."""
    size = b.op("Abs", x)
    whole = b.op("Floor", size)
    odd = b.op("Sub", whole, b.op("Mul", b.op("Floor", b.op("Mul", whole, 0.5)), 2.0))
    side = _sign(b, b.op("Sub", b.op("Sub", size, whole), 0.5))
    return b.op("Mul", b.op("Add", whole, b.clip(b.op("Add", side, odd), 0.0, 1.0)), _sign(b, x))


def _beyond(b: Builder, x: str, threshold: float) -> str:
    return is_positive(b, b.op("Sub", x, threshold) if threshold else x)


def _shrink(b: Builder, x: str, lambd: float, bias: float) -> str:
    size = b.op("Abs", x)
    return b.op("Mul", b.op("Mul", b.op("Sub", size, bias) if bias else size, _beyond(b, size, lambd)), _sign(b, x))


def _acosh(b: Builder, x: str) -> str:
    """Two roots are accurate where the root of x * x - 1 is not."""
    return b.op("Asinh", b.op("Mul", b.op("Sqrt", b.op("Add", x, 1.0)), b.op("Sqrt", b.op("Sub", x, 1.0))))


def _atanh(b: Builder, x: str) -> str:
    return b.op("Asinh", b.op("Mul", x, b.op("Pow", b.op("Mul", b.op("Add", x, 1.0), b.op("Sub", 1.0, x)), -0.5)))


_STEPS = ("Ceil", "Round", "Shrink", "Sign", "ThresholdedRelu")
"""Their expansions keep every bit."""
_EXPANSIONS: dict[str, Callable[..., str]] = {
    "Acosh": _acosh,
    "Atanh": _atanh,
    "Ceil": ceiling,
    "Celu": lambda b, x, alpha: b.scale(b.op("Elu", b.scale(x, 1 / alpha), alpha=1.0), alpha),
    "HardSwish": lambda b, x: b.op("Mul", x, b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "Reciprocal": lambda b, x: b.op("Pow", x, -1.0),
    "Round": _round,
    "Selu": lambda b, x, alpha, gamma: b.scale(b.op("Elu", x, alpha=alpha), gamma),
    "Shrink": _shrink,
    "Sign": _sign,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "ThresholdedRelu": lambda b, x, alpha: b.op("Mul", x, _beyond(b, x, alpha)),
}


@rewrite("expand-activation", cures=["unsupported-operator"], ops=_EXPANSIONS, priority=10, loss=loss_of_activation)
def expand_activation(match: Match) -> Build:
    """Write Softplus, Selu, Reciprocal, Ceil and the like with the functions that TIDL has."""
    require_float(match)
    node = match.node
    settings = {**attribute_defaults(node.op, match.graph.opset), **node.attrs}
    require(node.op != "Celu" or settings["alpha"] > 0, "its alpha is not positive")
    require(node.op != "Shrink" or settings["lambd"] >= 0, "its threshold is negative")
    x, doubt = node.inputs[0], None
    if node.op in ("Shrink", "ThresholdedRelu"):
        doubt = doubt_if_non_finite(match, x)
    elif node.op == "Softplus" and match.graph.opset < _ASINH_OPSET:
        doubt = doubt_near_zero(match) or doubt_of_rounding(match.graph, node.output)
    elif node.op == "Round":
        doubt = doubt_at_infinity(match, x)

    def build(b: Builder) -> None:
        b.edit.is_proven = node.op in _STEPS
        b.replace(_EXPANSIONS[node.op](b, x, **settings))

    return exact_unless(doubt, build)


@rewrite("clip-as-max-min", cures=["clip-range", "computed-parameter"], ops=["Clip"], priority=10)
def clip_as_max_min(match: Match) -> Build:
    """Write a Clip that excludes zero, or whose bounds are computed, as Max and Min."""
    require_float(match)
    node, bounds = match.node, clip_bounds(match)
    largest = float(np.finfo(np.float32).max)

    def build(b: Builder) -> None:
        x = node.inputs[0]
        for op, bound, index, limit in zip(("Max", "Min"), bounds, (1, 2), (-largest, largest), strict=True):
            if bound is None:
                x = b.op(op, x, node.inputs[index])
            elif bound / limit < 1:
                # Max and Min broadcast only from opset 8 on.
                x = b.op(op, x, bound if b.opset >= 8 else np.full(b.shape(x), bound))
        b.replace(x)

    # Such a bound only makes infinities finite, and fixed point has no room for it.
    drops_a_bound = any(bound is not None and abs(bound) == largest for bound in bounds)
    return exact_unless(doubt_at_infinity(match, node.inputs[0]) if drops_a_bound else None, build)


_SLOPE_FAULTS = ("prelu-slope", "prelu-first-slope")


@rewrite("prelu-on-channels", cures=_SLOPE_FAULTS, ops=["PRelu"], priority=10)
def prelu_on_channels(match: Match) -> Build:
    """Reshape so that the axes along which a PRelu's slope varies become the channels."""
    require(match.constant(1), "its slope is computed while the model runs")
    (x, slope), (shape, _) = match.node.inputs, shapes(match)
    given = fixed_shape(match, slope)
    padded = (1,) * (len(shape) - len(given)) + given
    varying = [axis for axis, size in enumerate(padded) if size > 1]
    require(varying, "it has one slope")
    first, last = varying[0], varying[-1] + 1
    require(padded[first:last] == shape[first:last], "its slope varies along axes that are apart")
    outer, channels, inner = around((*shape[:first], math.prod(given), *shape[last:]), first)
    require(outer == 1, "other dims above 1 come before its slope's axes")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        image = layout.view(x, (1, channels, 1, inner))
        b.replace(layout.view(b.op("PRelu", image, layout.view(slope, (channels, 1, 1))), shape))

    return build


@rewrite("expand-prelu", cures=[*_SLOPE_FAULTS, "computed-parameter"], ops=["PRelu"], priority=20)
def expand_prelu(match: Match) -> Build:
    """Write PRelu as Relu(x) - slope * Relu(-x)."""
    require_float(match)
    x, slope = match.node.inputs

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        b.replace(b.op("Sub", b.op("Relu", x), b.op("Mul", b.op("Relu", b.op("Neg", x)), slope)))

    return exact_unless(doubt_if_non_finite(match, slope), build)


@rewrite("copy-as-layer", cures=["pass-through", "unsupported-operator"], ops=["Identity", "Dropout"], priority=10)
def copy_as_layer(match: Match) -> Build:
    """Make a copy that must stay, because it is a graph output, with LeakyRelu(alpha=1)."""
    require_float(match)
    node, graph = match.node, match.graph
    require(node.output in graph.output_set, "it does not make a graph output")
    require(not node.input(2) or match.scalar(2) == 0, "it may be in training mode")
    require(not any(graph.readers(name) or name in graph.output_set for name in node.outputs[1:]), "its mask is used")
    return lambda b: b.replace(b.barrier(node.inputs[0]))
