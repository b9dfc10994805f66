"""Cuts and joins in the one spelling that TIDL reads. They move values only, so quantised ones keep their bits."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from tidlcheck.analysis.tflite.inference import split_axis
from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.fixes.rewrite import AnyBuild, Match, known, require
from tidlcheck.fixes.tflite.conditions import image_shape, require_float
from tidlcheck.fixes.tflite.rewrites import rewrite
from tidlcheck.graph.tflite import data_index, strided_ranges


def _boxes(match: Match, shape: Sequence[int]) -> list[Sequence[range]]:
    """For each output, what it takes from each axis."""
    if match.node.op == "STRIDED_SLICE":
        require(not match.attr("shrink_axis_mask"), "it removes an axis")
        return [known(strided_ranges(match), "it has an ellipsis or a new axis, or computed bounds")]
    sizes = [known(match.out_shape(at)) for at in range(len(match.node.outputs))]
    if match.node.op == "SLICE":
        return [[range(start, start + n) for start, n in zip(known(match.ints(1)), sizes[0], strict=True)]]
    known(match.constant(0 if match.node.op == "SPLIT" else 2), "its axis is computed")
    axis = split_axis(match)
    bounds = pairwise(accumulate((size[axis] for size in sizes), initial=0))
    return [[range(*part) if at == axis else range(n) for at, n in enumerate(shape)] for part in bounds]


@rewrite(
    "one-axis-slices",
    cures=["unsupported-operator", "slice-form", "slice-bounds"],
    ops=["SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE"],
    priority=10,
)
def one_axis_slices(match: Match) -> AnyBuild:
    """Write a split or slice as STRIDED_SLICE nodes that each cut one axis, within its bounds."""
    x, shape = match.node.input(data_index(match)), image_shape(match, data_index(match))
    require(shape[0] == 1, "its batch is not 1")
    boxes = _boxes(match, shape)
    require(all(part and part.step == 1 for box in boxes for part in box), "a part is empty, or has steps")
    if any(sum(len(part) != n for part, n in zip(box, shape, strict=True)) != 1 for box in boxes):
        require_float(match, "cut exactly one axis at a time")

    def build(b: TfliteBuilder) -> None:
        results = []
        for box in boxes:
            results.append(x)
            for axis, part in enumerate(box):
                results[-1] = b.slice(results[-1], axis, part.start, part.stop)
        b.replace(*results)

    return build


@rewrite("positive-axis", cures=["concat-form"], ops=["CONCATENATION"], priority=10)
def positive_axis(match: Match) -> AnyBuild:
    """Count a CONCATENATION's axis from the front."""
    axis = match.attr("axis", 0)
    require(-len(image_shape(match)) < axis < 0, "its axis is the batch, or counted from the front already")
    return lambda b: b.replace(b.like(match.node, axis=axis + 4))


@rewrite("shape-as-input", cures=["omitted-operand"], ops=["RESHAPE"], priority=10)
def shape_as_input(match: Match) -> AnyBuild:
    """Give a RESHAPE its shape as an input, where old converters wrote it only as an option."""
    shape = known(match.out_shape())
    return lambda b: b.rewire(match.node, [match.node.input(0), b.ints(shape)])
