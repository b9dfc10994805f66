"""Operators that work along one axis, when TIDL needs that axis elsewhere."""

import numpy as np

from tidlcheck.checks import rules_with_check
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_if_non_finite
from tidlcheck.fixes.onnx.layout import Layout, around, require_float, shapes
from tidlcheck.fixes.onnx.losses import loss_of_ranking, loss_of_softmax, loss_of_steps
from tidlcheck.fixes.onnx.masking import is_positive
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph.views import softmax_axis

_AXIS_FAULTS = ("reduce-form", "softmax-axis", "rank-limit", "attribute-value")
_LONGEST_MATRIX = 1024
"""A running sum as a matrix product costs this many multiplications for each element."""


def _normalised_axis(match: Match) -> tuple[int, int, int]:
    """The sizes before, on and after the axis of a Softmax, which before opset 13 takes in all later axes."""
    require_float(match)
    outer, size, inner = around(shapes(match)[0], softmax_axis(match))
    return (outer, size, inner) if match.graph.opset >= 13 else (outer, size * inner, 1)


@rewrite(
    "softmax-on-inner-axis",
    cures=[*_AXIS_FAULTS, "softmax-other-axis", "wrong-default"],
    ops=["Softmax"],
    priority=10,
    loss=loss_of_softmax,
)
def softmax_on_inner_axis(match: Match) -> Build:
    """Reshape or transpose so that Softmax runs over one of the last two axes."""
    outer, size, inner = _normalised_axis(match)
    x, (shape, _) = match.node.inputs[0], shapes(match)

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        if size == 1:
            # Exactly 1 for each finite input, without the axis of 1 that TIDL would swap for a longer one.
            b.replace(b.op("HardSigmoid", x, alpha=0.0, beta=1.0))
        elif inner == 1:
            b.replace(layout.view(b.op("Softmax", layout.view(x, (outer, size)), axis=1), shape))
        elif _takes_only_last_axis(match):
            rows = b.op("Softmax", layout.permute(x, (outer, size, inner), (0, 2, 1)), axis=2)
            b.replace(layout.permute(rows, b.shape(rows), (0, 2, 1), shape))
        elif inner <= match.profile.release.limits.side:
            b.replace(layout.view(b.op("Softmax", layout.view(x, (outer, size, inner)), axis=1), shape))
        else:
            folded = (outer, size, inner // shape[-1], shape[-1])
            rows = b.op("Softmax", layout.permute(x, folded, (0, 2, 1, 3)), axis=2)
            b.replace(layout.permute(rows, b.shape(rows), (0, 2, 1, 3), shape))

    return build


def _below_maximum(match: Match, b: Builder, layout: Layout, folded: tuple[int, int, int]) -> str:
    """The input less its maximum, with the axis in the one place where TIDL finds maxima."""
    x = layout.view(match.node.inputs[0], folded)
    return b.op("Sub", x, b.reduce("ReduceMax", x, 1))


@rewrite("expand-log-softmax", cures=["unsupported-operator"], ops=["LogSoftmax"], priority=10)
def expand_log_softmax(match: Match) -> Build:
    """Write LogSoftmax as d - Log(ReduceSum(Exp(d))), where d is the input less its maximum."""
    folded, (shape, _) = _normalised_axis(match), shapes(match)

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        shifted = _below_maximum(match, b, layout, folded)
        total = b.reduce("ReduceSum", b.op("Exp", shifted), 1)
        b.replace(layout.view(b.op("Sub", shifted, b.op("Log", total)), shape))

    return build


@rewrite("expand-hardmax", cures=["unsupported-operator"], ops=["Hardmax"], priority=10, loss=loss_of_steps)
def expand_hardmax(match: Match) -> Build:
    """Write Hardmax as a comparison with the maximum, and a matrix product that keeps the first of equals."""
    folded, (shape, _) = _normalised_axis(match), shapes(match)
    size = folded[1]
    require(size <= _LONGEST_MATRIX, f"its axis is longer than {_LONGEST_MATRIX}")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        is_below = is_positive(b, b.op("Neg", _below_maximum(match, b, layout, folded)))
        is_top = b.op("Sub", 1.0, is_below)
        b.replace(layout.view(b.op("Relu", b.op("MatMul", np.eye(size) - np.tri(size, k=-1), is_top)), shape))
        b.edit.is_proven = True

    return exact_unless(doubt_if_non_finite(match, match.node.inputs[0]), build)


@rewrite("cumsum-as-matmul", cures=["unsupported-operator"], ops=["CumSum"], priority=10)
def cumsum_as_matmul(match: Match) -> Build:
    """Write CumSum as a product with a triangular matrix."""
    require_float(match)
    x, (shape, _) = match.node.inputs[0], shapes(match)
    outer, size, inner = around(shape, int(known(match.scalar(1), "its axis is computed while the model runs")))
    require(size <= _LONGEST_MATRIX, f"its axis is longer than {_LONGEST_MATRIX}")

    def build(b: Builder) -> None:
        layout, lower = Layout(match, b), np.tri(size, k=-match.attr("exclusive", 0))
        matrix = lower.T if match.attr("reverse") else lower
        if inner == 1:
            b.replace(layout.view(b.op("MatMul", layout.view(x, (1, outer, size)), matrix.T), shape))
        else:
            b.replace(layout.view(b.op("MatMul", matrix, layout.view(x, (outer, size, inner))), shape))

    return build


@rewrite(
    "arg-on-channels",
    cures=[*_AXIS_FAULTS, "missing-attribute"],
    ops=["ArgMax", "ArgMin"],
    priority=10,
    loss=loss_of_ranking,
)
def arg_on_channels(match: Match) -> Build:
    """Run ArgMax and ArgMin over the channels of a 4-D tensor, keeping the axis."""
    node, (shape, result) = match.node, shapes(match)
    outer, size, inner = around(shape, match.attr("axis", 0))
    plane = (outer, inner) if outer > 1 or inner == 1 else (inner // shape[-1], shape[-1])

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x = layout.permute(node.inputs[0], (outer, size, inner), (1, 0, 2), (1, size, *plane))
        b.replace(layout.view(b.op(node.op, x, **{**node.attrs, "axis": 1, "keepdims": 1}), result))

    return build


@rewrite("topk-on-last-axis", cures=_AXIS_FAULTS, ops=["TopK"], priority=10)
def topk_on_last_axis(match: Match) -> Build:
    """Transpose so that TopK runs over the last axis."""
    node, (shape, result) = match.node, shapes(match)
    require(match.constant(1), "TIDL needs its k as a constant input, which opset 10 introduced")
    axis = match.attr("axis", -1) % len(shape)
    outer, size, inner = around(shape, axis)
    require(inner > 1 or len(shape) > 3, "it runs over the last axis already")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x = layout.permute(node.inputs[0], (outer, size, inner), (0, 2, 1))
        found = b.multi("TopK", x, node.inputs[1], count=2, **{**node.attrs, "axis": 2})
        b.replace(*(layout.permute(part, (outer, inner, result[axis]), (0, 2, 1), result) for part in found))

    return build


@rewrite("sorted-topk", cures=["attribute-value", "reduce-form"], ops=["TopK"], safety="unsafe", priority=200)
def sorted_topk(match: Match) -> Build:
    """Sort the results of a TopK that leaves their order open."""
    require(match.attr("sorted") == 0, "its results are sorted already")
    return lambda b: b.update(match.node, sorted=1)


def _takes_only_last_axis(match: Match) -> bool:
    return any(set(rule.limits["allowed"]) == {-1} for rule in rules_with_check(match.profile, "Softmax", "axis"))
