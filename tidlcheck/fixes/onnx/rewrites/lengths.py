"""Euclidean lengths and unit vectors, in releases that have a square root and a division only inside a layer norm.

A row joined with its own negative has the mean 0, and the variance |x|^2 / n. Its layer norm is therefore
x / |x| * sqrt(n), and the length itself is the product of x and that unit vector.
"""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_if_non_finite
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.onnx.layout import Layout, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.tidy.opsets_10_to_17 import standardized_rows
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph import Node
from tidlcheck.graph.views import clip_bounds, reduced_axes

_EPSILON = float(np.finfo(np.float32).tiny)
"""It only keeps 0 / 0 at 0. TIDL takes an epsilon of 0 for one that was left out."""
_NEGLIGIBLE_LENGTH = 1.001e-12
"""PyTorch's `normalize` bounds the length from below by this, for the same purpose."""


@rewrite("length-by-layer-norm", cures=["unsupported-operator"], ops=["ReduceL2"], priority=20)
def length_by_layer_norm(match: Match) -> Build:
    """Compute ReduceL2, or a division by it, with the layer norm of a row joined with its negative."""
    require(has_check(match.profile, "Sqrt", "never"), "this release has a Sqrt of its own")
    require(match.profile.fuses("layer-norm"), "this release has no layer norm at all")
    require_float(match)
    x = match.node.inputs[0]
    shape, result = shapes(match)
    axes = known(reduced_axes(match), "its axes are computed while the network runs")
    require(axes, "it reduces over no axis, where runtimes disagree")
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    size = math.prod(shape[axis] for axis in axes)
    division = _division_by_length(match) if len(result) == len(shape) else None

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        rows = layout.permute(x, shape, order, (1, math.prod(result), size))
        mirrored = layout.join([rows, b.scale(rows, -1.0)], 2)
        scaled_units = layout.cut(standardized_rows(b, mirrored, _EPSILON), 2, 0, size)
        if division is None:
            lengths = b.op("MatMul", b.op("Mul", rows, scaled_units), np.full((size, 1), size**-0.5))
            b.replace(layout.view(lengths, result))
        else:
            moved = tuple(shape[axis] for axis in order)
            units = layout.permute(b.scale(scaled_units, size**-0.5), moved, np.argsort(order).tolist())
            b.replace(units, node=division[-1])
            b.edit.removed += [match.node, *division[:-1]]

    return exact_unless(doubt_if_non_finite(match, x), build)


def _division_by_length(match: Match) -> list[Node] | None:
    """The nodes behind the ReduceL2 that `normalize` is exported as: a Clip, perhaps an Expand, and the Div."""
    graph = match.graph
    clip = graph.sole_reader(match.node.output)
    if clip is None or clip.op != "Clip" or clip.domain or clip.input(0) != match.node.output:
        return None
    low, high = clip_bounds(match.at(clip))
    if low is None or high is None or not 0 < low <= _NEGLIGIBLE_LENGTH or high < np.finfo(np.float32).max:
        return None
    chain = [clip]
    consumer = graph.sole_reader(clip.output)
    if consumer is not None and consumer.op == "Expand" and not consumer.domain:
        chain.append(consumer)
        consumer = graph.sole_reader(consumer.output)
    if consumer is None or consumer.op != "Div" or consumer.domain:
        return None
    is_normalization = consumer.inputs == (match.node.inputs[0], chain[-1].output)
    if not is_normalization or match.at(consumer).out_shape() != match.shape():
        return None
    return [*chain, consumer]
