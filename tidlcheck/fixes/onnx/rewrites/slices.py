"""Slice and Split: steps, several axes, outer axes, and too many parts."""

import itertools
import math

import numpy as np

from tidlcheck.analysis.sensitivity import sensitivity
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import may_be_non_finite
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, known, require
from tidlcheck.graph import Node, Shape, Site
from tidlcheck.graph.views import cuts

_FORMS = ("slice-form", "slice-bounds", "outer-axis-slice", "rank-limit", "operand-count", "omitted-operand")
_IMAGE_CHANNELS = 8
"""Up to here a one-hot Conv is cheaper than transposing, whose rows would be two elements long."""


def _ranges(site: Site, shape: Shape) -> list[range]:
    """What a Slice keeps of each axis."""
    kept = [range(size) for size in shape]
    for cut in known(cuts(site), "its bounds are computed while the model runs"):
        kept[cut.axis] = cut.indices(shape[cut.axis])
    return kept


def _origin(match: Match, tensor: str) -> tuple[str, list[range]]:
    """The tensor at the start of a chain of Slices, and what the whole chain keeps of each axis."""
    chain: list[Node] = []
    while (
        (producer := match.graph.producers.get(tensor)) is not None and producer.op == "Slice" and not producer.domain
    ):
        chain.append(producer)
        tensor = producer.inputs[0]
    kept = [range(size) for size in fixed_shape(match, tensor)]
    for node in reversed(chain):
        further = _ranges(match.at(node), tuple(map(len, kept)))
        require(all(part.step > 0 for part in further), "a Slice runs backwards")
        kept = [whole[part.start : part.stop : part.step] for whole, part in zip(kept, further, strict=True)]
    return tensor, kept


def _joining_concat(match: Match) -> Node:
    node = match.node
    while node.op == "Slice" and match.graph.readers(node.output):
        node = match.graph.readers(node.output)[0]
    require(node.op == "Concat" and not node.domain, "its result is not joined with others by a Concat")
    return node


@rewrite("space-to-depth", cures=["slice-form", "unsupported-operator"], ops=["Slice", "Concat"], priority=20)
def space_to_depth(match: Match) -> Build:
    """Replace strided Slices and their Concat (Focus, patch merging) by a one-hot Conv or a Transpose."""
    concat = _joining_concat(match)
    origins = [_origin(match, name) for name in concat.inputs]
    source, first = origins[0]
    shape, result = fixed_shape(match, source), fixed_shape(match, concat.output)
    axis = match.at(concat).attr("axis") % len(shape)
    steps = tuple(size // len(kept) for size, kept in zip(shape, first, strict=True))
    for tensor, ranges in origins:
        require(tensor == source, "the joined parts come from different tensors")
        for kept, size, step in zip(ranges, shape, steps, strict=True):
            is_phase = size % step == 0 and kept.start < step and kept == range(kept.start, size, step)
            require(is_phase, "the parts do not tile their tensor evenly")
    require(steps[axis] == 1 and max(steps) > 1, "the parts are not strided across the joined axis")
    phases = [tuple(kept.start for kept in ranges) for _, ranges in origins]
    is_image = steps == (1, 1, 2, 2) and axis == 1 and shape[1] <= _IMAGE_CHANNELS and len(phases) > 1
    if may_be_non_finite(match.graph, source) and concat.output in sensitivity(match.graph).coping:
        # The Conv's zeros would spread them to the other channels.
        is_image = False

    def build(b: Builder) -> None:
        if is_image and match.dtype() == "float32":
            weights = np.zeros((len(phases), shape[1], shape[1], 2, 2))
            for index, (*_, row, column) in enumerate(phases):
                weights[index, :, :, row, column] = np.eye(shape[1])
            kernel = weights.reshape(-1, shape[1], 2, 2)
            joined = b.op("Conv", source, kernel, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)
        else:
            joined = _stack_phases(Layout(match, b), source, shape, steps, phases, axis, result)
        b.replace(joined, node=concat)
        b.edit.is_proven = True

    return build


def _stack_phases(
    layout: Layout, x: str, shape: Shape, steps: Shape, phases: list[Shape], axis: int, result: Shape
) -> str:
    folded = tuple(itertools.chain.from_iterable((size // step, step) for size, step in zip(shape, steps, strict=True)))
    strided = [index for index, step in enumerate(steps) if step > 1]

    def numbered(order: list[int]) -> list[int]:
        return [int(np.ravel_multi_index([phase[i] for i in order], [steps[i] for i in order])) for phase in phases]

    order = min(strided, strided[::-1], key=numbered)
    blocks = range(0, len(folded), 2)
    perm = [*blocks[:axis], *(2 * index + 1 for index in order), *blocks[axis:]]
    perm += [index for index in range(len(folded)) if index not in perm]
    count = math.prod(steps)
    if numbered(order) == list(range(count)):
        return layout.permute(x, folded, perm, result)
    outer = math.prod(result[:axis])
    stacked = layout.permute(x, folded, perm, (outer, count, math.prod(shape) // (outer * count)))
    return layout.view(layout.take(stacked, 1, numbered(order)), result)


@rewrite("plain-slices", cures=[*_FORMS, "unknown-shape"], ops=["Slice"], priority=30)
def plain_slices(match: Match) -> Build:
    """Slice one inner axis at a time, with plain bounds, and take steps by reshaping."""
    shape = fixed_shape(match, match.node.inputs[0])
    kept = _ranges(match, shape)
    require(all(kept), "its result is empty")
    # Before opset 10, `onnx` infers no shape for axes that are not in order.
    require(match.finding.name != "unknown-shape" or match.out_shape() is None, "its own shapes are known")

    def build(b: Builder) -> None:
        layout, x = Layout(match, b), match.node.inputs[0]
        # Plain cuts go first, so that less data is moved for the steps.
        for axis in sorted(range(len(shape)), key=lambda axis: kept[axis].step != 1):
            x = layout.take(x, axis, kept[axis])
        b.replace(x)

    return build


@rewrite("plain-splits", cures=_FORMS, ops=["Split"], priority=10)
def plain_splits(match: Match) -> Build:
    """Split along an inner axis, into no more parts at a time than a layer has outputs."""
    shape, _ = shapes(match)
    if match.node.input(1) and match.constant(1) is None:
        raise Declined("the sizes of its parts are computed while the model runs")
    axis = match.attr("axis", 0) % len(shape)
    sizes = [fixed_shape(match, name)[axis] for name in match.node.outputs]
    return lambda b: b.replace(*Layout(match, b).split(match.node.inputs[0], axis, sizes))
