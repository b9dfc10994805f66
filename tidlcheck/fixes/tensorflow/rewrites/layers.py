"""Layers that TIDL knows, respelt so that it reads them rightly."""

from functools import partial

import numpy as np

from tidlcheck.edit.tensorflow import Builder
from tidlcheck.fixes.rewrite import AnyBuild, Declined, Match, known, require
from tidlcheck.fixes.tensorflow.rewrites import rewrite
from tidlcheck.fixes.tensorflow.tidy.folds import repad
from tidlcheck.fixes.tensorflow.tidy.no_ops import reshape_from
from tidlcheck.graph.tensorflow import CONVOLUTIONS, POOLS, is_channels_first, is_non_negative, padded_same, window
from tidlcheck.graph.views import Window

_KERNELS = (3, 5, 7)
_MAX_CHANNELS = 4096


@rewrite("square-kernel", cures=["misread-window"], ops=CONVOLUTIONS, priority=10)
def square_kernel(match: Match) -> AnyBuild:
    """Spread a dilated, oblong or even kernel over an odd square one, and make EXPLICIT padding a Pad."""
    node, seen, shape = match.node, known(window(match)), known(match.shape())
    require(not is_channels_first(match) and match.constant(1), "it is not NHWC with a constant filter")
    if match.attr("padding") == "EXPLICIT":
        return partial(repad, node, node.inputs[0], "VALID", list(seen.begin), list(seen.end))
    require(match.attr("padding") == "SAME", "a larger kernel would shrink its VALID output")
    is_plain = seen.extent == seen.kernel == seen.kernel[::-1] and seen.kernel[0] % 2
    require(not is_plain and max(seen.strides) <= 2, "another kernel would not help at its strides")
    for side in _KERNELS:
        square = padded_same(Window((side, side), seen.strides, (1, 1), (0, 0), (0, 0)), shape[1:3])
        starts = [new - old for new, old in zip(square.begin, seen.begin, strict=True)]
        if all(0 <= start <= side - extent for start, extent in zip(starts, seen.extent, strict=True)):
            rows, columns = (slice(at, at + e, d) for at, e, d in zip(starts, seen.extent, seen.dilations, strict=True))
            return partial(_spread, match, side, rows, columns)
    raise Declined(f"its window does not fit into {_KERNELS[-1]}x{_KERNELS[-1]}")


def _spread(match: Match, side: int, rows: slice, columns: slice, builder: Builder) -> None:
    weights = known(match.value(1))
    spread = np.zeros((side, side, *weights.shape[2:]), weights.dtype)
    spread[rows, columns] = weights
    builder.update(match.node, [match.node.inputs[0], builder.constant(spread, weights.dtype.name)], dilations=None)


@rewrite("pad-before-pool", ops=["MaxPool"], priority=10)
def pad_before_pool(match: Match) -> AnyBuild:
    """Write a MaxPool's uneven SAME padding as a Pad, where its input is never negative."""
    node, seen = match.node, known(window(match))
    require(is_non_negative(match.graph, node.inputs[0]), "its input may be negative, so zeros could become maxima")
    require(not is_channels_first(match), "it is not NHWC")
    return partial(repad, node, node.inputs[0], "VALID", list(seen.begin), list(seen.end))


@rewrite("positive-axis", cures=["concat-form"], ops=["ConcatV2"], priority=10)
def positive_axis(match: Match) -> AnyBuild:
    """Count a concat's axis from the front."""
    node = match.node
    (axis,) = known(match.ints(len(node.inputs) - 1))
    require(match.rank() == 4 and -4 < axis < 0, "it does not join maps along H, W or the channels")
    return lambda builder: builder.update(node, [*node.inputs[:-1], builder.ints(axis + 4)], Tidx="int32")


@rewrite("plain-matmul", cures=["matmul-form"], ops=["MatMul"], priority=10)
def plain_matmul(match: Match) -> AnyBuild:
    """Store a MatMul's weight untransposed."""
    node = match.node
    require(match.constant(1) and not match.attr("transpose_a"), "its input is transposed, or its weight computed")
    return lambda builder: builder.update(
        node, [node.inputs[0], builder.constant(known(match.value(1)).T, match.dtype(1))], transpose_b=False
    )


@rewrite("half-pixel-nearest", cures=["resize-form"], ops=["ResizeNearestNeighbor"], priority=10)
def half_pixel_nearest(match: Match) -> AnyBuild:
    """Set half_pixel_centers on a nearest resize by whole factors, where it changes nothing."""
    sides = zip(known(match.shape())[1:3], known(match.out_shape())[1:3], strict=True)
    require(not match.attr("align_corners") and not match.attr("half_pixel_centers"), "that flag is not its fault")
    require(all(new % old == 0 for old, new in sides), "its factors are not whole numbers")
    return lambda builder: builder.update(match.node, half_pixel_centers=True)


@rewrite(
    "flat-reshape", cures=["reshape-form", "computed-parameter"], ops=["Squeeze", "Reshape", "ExpandDims"], priority=10
)
def flat_reshape(match: Match) -> AnyBuild:
    """Write a change of shape to two dims as a Reshape with an int32 shape."""
    require(len(known(match.out_shape())) == 2, "TIDL reshapes reliably only to two dims")
    return partial(reshape_from, match.node.inputs[0])


@rewrite("barrier", priority=100)
def barrier(match: Match) -> AnyBuild:
    """Put a 1x1 Conv2D that changes nothing between two layers that TIDL would merge wrongly."""
    edge = known(match.finding.edge, "no single connection is at fault")
    shape = known(match.type_of(edge.tensor).shape)
    require(len(shape) == 4, "the tensor at fault is not an image")
    require(shape[-1] <= _MAX_CHANNELS, "it has too many channels")
    reader = known(match.graph.producers.get(edge.reader), "the tensor at fault is read only as an output")
    require(match.finding.name != "depthwise-fold-crash", "TIDL would fold it into the 1x1 Conv2D too, and crash alike")
    if match.node.op == "Pad":
        unpadded = known(match.shape())
        pads_only_the_plane = (unpadded[0], unpadded[-1]) == (shape[0], shape[-1])
        require(pads_only_the_plane, "TIDL would merge the Pad into the 1x1 Conv2D too, and lose its channels alike")
    is_unstrided_pool = reader.op in POOLS and reader.attrs.get("strides") == (1, 1, 1, 1)
    require(not is_unstrided_pool, "TIDL refuses this pool without its padding")

    def build(builder: Builder) -> None:
        apart = builder.barrier(edge.tensor)
        builder.update(reader, [apart if name == edge.tensor else name for name in reader.inputs])

    return build
