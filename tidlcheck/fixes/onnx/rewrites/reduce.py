"""The Reduce operators, and the false shapes that some of them leave behind."""

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_at_infinity
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.onnx.losses import loss_of_reduction
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.reduction import reduce
from tidlcheck.fixes.onnx.spatial.windows import float_shapes
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph import views

_PLAIN = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
_COMPOUND = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")


@rewrite("reshape-after-reduction", ops=["ReduceMean", "ReduceSum", "Expand"], priority=10)
def reshape_after_reduction(match: Match) -> Build:
    """Follow a ReduceMean, ReduceSum or Expand with a Reshape to the shape that it already has."""
    node, shape = match.node, known(match.out_shape())
    return lambda b: b.replace(b.op("Reshape", b.op(node.op, *node.inputs, **node.attrs), b.ints(shape)))


@rewrite(
    "reduce-from-supported",
    cures=["reduce-form", "rank-limit", "unsupported-operator", "pattern-only"],
    ops=_PLAIN + _COMPOUND,
    priority=10,
    loss=loss_of_reduction,
)
def reduce_from_supported(match: Match) -> Build:
    """Reduce over any axes with a global pool, a matrix product, or a Reshape and a reduction over H."""
    shape, result = float_shapes(match)
    axes = known(views.reduced_axes(match), "its axes are computed while the network runs")
    kind = match.node.op.removeprefix("Reduce")
    require(shape and (axes or match.node.op in _PLAIN), "it reduces over no axis, where runtimes disagree")
    require(kind != "L2" or not has_check(match.profile, "Sqrt", "never"), "this release has no Sqrt of its own")

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        x = match.node.inputs[0]
        match kind:
            case "L1":
                y = reduce(ax, "Sum", b.op("Abs", x), axes, result)
            case "SumSquare":
                y = reduce(ax, "Sum", b.op("Mul", x, x), axes, result)
            case "L2":
                y = b.op("Sqrt", reduce(ax, "Sum", b.op("Mul", x, x), axes, result))
            case "LogSum":
                y = b.op("Log", reduce(ax, "Sum", x, axes, result))
            case "LogSumExp":
                # Taking the maximum out keeps Exp from overflowing.
                peak = reduce(ax, "Max", x, axes)
                total = reduce(ax, "Sum", b.op("Exp", b.op("Sub", x, peak)), axes)
                y = ax.view(b.op("Add", b.op("Log", total), peak), result)
            case _:
                y = reduce(ax, kind, x, axes, result)
        b.replace(y)

    return exact_unless(doubt_at_infinity(match, match.node.inputs[0]) if kind == "LogSumExp" else None, build)
