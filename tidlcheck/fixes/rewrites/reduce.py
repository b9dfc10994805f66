"""The Reduce operators, and the false shapes that some of them leave behind."""

import functools

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.rewrite import Build, Match, known, require, rewrite
from tidlcheck.fixes.spatial.forms import forms_for
from tidlcheck.fixes.spatial.reduction import reduce
from tidlcheck.fixes.spatial.windows import fixed_shapes
from tidlcheck.graph import Shape, Site, views

_PLAIN = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
_COMPOUND = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
_PAIRWISE = {"ReduceSum": "Add", "ReduceMean": "Add", "ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul"}
_KEEP_INPUT_SHAPE = ("ReduceMean", "ReduceSum", "Expand")


@rewrite("reshape-after-reduction", cures=["false-shape"])
def reshape_after_reduction(match: Match) -> Build:
    """Follow a ReduceMean, ReduceSum or Expand with a Reshape to the shape that it already has."""
    origin = match.graph.producers.get(match.finding.cause or "", match.node)
    require(origin.op in _KEEP_INPUT_SHAPE, "the false shape does not start at a reduction or an Expand")
    shape = known(match.at(origin).out_shape())

    def build(b: Builder) -> None:
        same = b.op(origin.op, *origin.inputs, **origin.attrs)
        b.replace(b.op("Reshape", same, b.ints(shape)), node=origin)

    return build


@rewrite("stack-as-pairs", cures=["concat-form", "operand-count", "reduce-form", "rank-limit"], ops=["Concat", *_PLAIN])
def stack_as_pairs(match: Match) -> Build:
    """Combine tensors two at a time, instead of stacking them and reducing the stack."""
    graph, reason = match.graph, "it is not part of a stack that is reduced along the stacking axis"
    stack = match.node if match.node.op == "Concat" else known(graph.producers.get(match.node.inputs[0]), reason)
    reduction = known(graph.sole_reader(stack.output), reason)
    require(stack.op == "Concat" and reduction.op in _PLAIN, reason)
    shape, result = fixed_shapes(match.at(reduction))
    axis = stack.attrs["axis"] % len(shape)
    require(views.reduced_axes(match.at(reduction)) == (axis,) and shape[axis] == len(stack.inputs), reason)
    layer = shape[:axis] + shape[axis + 1 :]
    parts = [_before_unsqueeze(match, name, layer) for name in stack.inputs]
    require(all(match.type_of(name).shape in (layer, (*layer[:axis], 1, *layer[axis:])) for name in parts), reason)

    def build(b: Builder) -> None:
        layers = [b.reshape(name, layer) for name in parts]
        y = functools.reduce(lambda one, other: b.op(_PAIRWISE[reduction.op], one, other), layers)
        if reduction.op == "ReduceMean" and len(parts) > 1:
            y = b.op("Mul", y, 1 / len(parts))
        b.replace(b.reshape(y, result), node=reduction)
        b.replace(node=stack)

    return build


def _before_unsqueeze(site: Site, tensor: str, layer: Shape) -> str:
    maker = site.graph.producers.get(tensor)
    is_view = maker is not None and maker.op in ("Unsqueeze", "Reshape") and site.at(maker).shape() == layer
    return maker.inputs[0] if maker is not None and is_view else tensor


@rewrite(
    "reduce-from-supported",
    cures=["reduce-form", "column-as-row", "rank-limit", "unsupported-operator"],
    ops=_PLAIN + _COMPOUND,
)
def reduce_from_supported(match: Match) -> Build:
    """Reduce over any axes with a global pool, a matrix product, or a Reshape and a reduction over H."""
    shape, result = fixed_shapes(match)
    axes = known(views.reduced_axes(match), "its axes are computed while the network runs")
    kind, forms = match.node.op.removeprefix("Reduce"), forms_for(match.profile)
    require(shape and (axes or match.node.op in _PLAIN), "it reduces over no axis, where runtimes disagree")

    def build(b: Builder) -> None:
        x = match.node.inputs[0]
        match kind:
            case "L1":
                y = reduce(b, forms, "Sum", b.op("Abs", x), axes, result)
            case "SumSquare":
                y = reduce(b, forms, "Sum", b.op("Mul", x, x), axes, result)
            case "L2":
                y = b.op("Sqrt", reduce(b, forms, "Sum", b.op("Mul", x, x), axes, result))
            case "LogSum":
                y = b.op("Log", reduce(b, forms, "Sum", x, axes, result))
            case "LogSumExp":
                # Taking the maximum out keeps Exp from overflowing.
                peak = reduce(b, forms, "Max", x, axes)
                total = reduce(b, forms, "Sum", b.op("Exp", b.op("Sub", x, peak)), axes)
                y = b.reshape(b.op("Add", b.op("Log", total), peak), result)
            case _:
                y = reduce(b, forms, kind, x, axes, result)
        b.replace(y)

    return build


REWRITES = (reshape_after_reduction, stack_as_pairs, reduce_from_supported)
