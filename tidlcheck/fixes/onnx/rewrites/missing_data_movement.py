"""Movements of data that older releases lack, mostly as convolutions whose weights are 0 and 1."""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.onnx.layout import IMAGE_RANK, Layout, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.rewrites.resize import enlarge
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.tidy.opsets_10_to_17 import COMPUTED, without_ceil_mode
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Shape
from tidlcheck.graph.views import cuts, padding

_LACKED = "unsupported-operator"
_MOST_LINES = 16
"""Each two rows or columns that are added or cut cost a depthwise Conv."""


def _framing(match: Match, begin: Shape, end: Shape) -> Build:
    """Zeros around C, H and W of an image; a negative amount cuts."""
    require_float(match)
    shape, _ = shapes(match)
    require(
        len(shape) == len(begin) == IMAGE_RANK and not begin[0] and not end[0], "it is not on C, H and W of an image"
    )
    lines = max(abs(begin[axis]) + abs(end[axis]) for axis in (2, 3))
    require(lines <= _MOST_LINES, f"it adds or cuts more than {_MOST_LINES} rows or columns")
    require(all(n + min(a, 0) + min(z, 0) > 0 for n, a, z in zip(shape, begin, end, strict=True)), "it cuts all away")

    def build(b: Builder) -> None:
        x, left = match.node.inputs[0], [[begin[axis], end[axis]] for axis in (2, 3)]
        while any(map(any, left)):
            x = _framed_once(b, x, left)
        if begin[1] or end[1]:
            picks = np.eye(shape[1] + begin[1] + end[1], shape[1], -begin[1])
            x = b.op("Conv", x, picks[:, :, None, None], kernel_shape=[1, 1], pads=[0] * 4)
        b.replace(x)

    return build


def _framed_once(b: Builder, x: str, left: list[list[int]]) -> str:
    """Take up to two lines off what is `left` to do on each axis: by a 3x3 Conv, or a smaller one for an odd line."""
    is_odd = [sum(sides) % 2 == 1 for sides in left]
    kernel, pads, taps = [], [], []
    for sides, odd in zip(left, is_odd, strict=True):
        step = [0, 0]
        for _ in range(odd if any(is_odd) else 2):
            side = 0 if sides[0] else 1
            step[side] += int(np.sign(sides[side]))
            sides[side] -= int(np.sign(sides[side]))
        kernel.append(1 + odd if any(is_odd) else 3)
        pads.append((sum(step) + kernel[-1] - 1) // 2)
        taps.append(pads[-1] - step[0])
    channels = b.shape(x)[1]
    # Only square, odd kernels may be depthwise.
    mixing = np.eye(channels) if any(is_odd) else np.ones((channels, 1))
    weights = np.zeros((*mixing.shape, *kernel))
    weights[:, :, taps[0], taps[1]] = mixing
    return b.op("Conv", x, weights, kernel_shape=kernel, pads=pads * 2, group=channels // mixing.shape[1])


@rewrite("pad-as-conv", cures=["leftover-pad", "pad-form"], ops=["Pad"], priority=10)
def pad_as_conv(match: Match) -> Build:
    """Pad with zeros by convolutions, in a release that has no Pad, or none for the channels."""
    require(has_check(match.profile, "Concat", "all-variable"), "this release can join a constant of zeros instead")
    pad = known(padding(match), COMPUTED)
    require(pad.mode == "constant" and pad.value == 0, "it does not pad with zeros")
    return _framing(match, pad.begin, pad.end)


@rewrite("slice-as-conv", cures=[_LACKED], ops=["Slice"], priority=10)
def slice_as_conv(match: Match) -> Build:
    """Pick channels, rows and columns by convolutions, in a release that has no Slice."""
    shape, _ = shapes(match)
    begin, end = [0] * len(shape), [0] * len(shape)
    for cut in known(cuts(match), COMPUTED):
        require(cut.step == 1, "it has a step")
        kept = cut.indices(shape[cut.axis])
        begin[cut.axis], end[cut.axis] = -kept.start, kept.stop - shape[cut.axis]
    return _framing(match, tuple(begin), tuple(end))


@rewrite("depth-to-space-as-deconv", cures=[_LACKED, "ignored-attribute"], ops=["DepthToSpace"], priority=10)
def depth_to_space_as_deconv(match: Match) -> Build:
    """Write DepthToSpace as ConvTransposes that each double H and W."""
    require_float(match)
    (_, inputs, *_), (_, channels, *_) = shapes(match)
    block = match.attr("blocksize")
    require(block > 1 and block.bit_count() == 1, "its block is not a power of two")

    def build(b: Builder) -> None:
        x, side, order = match.node.inputs[0], block, np.arange(inputs)
        if match.attr("mode", "DCR") == "DCR":
            order = order.reshape(block * block, channels).T.ravel()
        while (side := side // 2) >= 1:
            sources = order.reshape(channels, 2, side, 2, side).transpose(0, 2, 4, 1, 3).reshape(-1, 2, 2)
            weights = np.arange(order.size).reshape(-1, 1, 1, 1) == sources
            x = b.op("ConvTranspose", x, weights.astype("float32"), kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)
            order = np.arange(len(sources))
        b.replace(x)

    return build


@rewrite("broadcast-by-resize", cures=["broadcast-shape"], ops=["Add", "Mul"], priority=20)
def broadcast_by_resize(match: Match) -> Build:
    """Enlarge an operand with one value for each plane, as in squeeze-and-excite, to the other's size."""
    require_float(match)
    node, result = match.node, fixed_shape(match, match.node.output)
    require(not any(name in match.graph.constants for name in node.inputs), "an operand is a constant")
    given = {name: fixed_shape(match, name) for name in node.inputs}
    is_gate = len(result) == IMAGE_RANK and set(given.values()) == {result, (*result[:2], 1, 1)} != {result}
    require(is_gate, "its operands are not an image and one value for each of its planes")

    def build(b: Builder) -> None:
        ax, scale = Axes(match, b), 2 ** math.ceil(math.log2(max(result[2:])))
        small = next(name for name in given if given[name] != result)
        whole = ax.crop(enlarge(ax, small, "nearest", scale), (0, 0), result[2:])
        b.update(node, [whole if name == small else name for name in node.inputs])

    return build


@rewrite("ceil-mode-as-pads", cures=["ignored-attribute"], ops=["MaxPool"], priority=10)
def ceil_mode_as_pads(match: Match) -> Build:
    """Pad a MaxPool's ends in place of `ceil_mode`."""
    shapes(match)
    return lambda b: without_ceil_mode(match, b)


@rewrite("reshape-as-flatten", cures=["reshape-form"], ops=["Reshape"], priority=10)
def reshape_as_flatten(match: Match) -> Build:
    """Write a Reshape to one row for each image as Flatten, in a release that has no Reshape."""
    require(has_check(match.profile, "Reshape", "merges-away"), "this release has a Reshape")
    shape, result = shapes(match)
    require(len(result) == 2 and shape[:1] == result[:1], "it does not make one row of each image")
    return lambda b: b.replace(b.op("Flatten", match.node.inputs[0], axis=1))


@rewrite("transposed-gemm", cures=[_LACKED, "matmul-form"], ops=["Gemm", "MatMul"], priority=10)
def transposed_gemm(match: Match) -> Build:
    """Write a product with stored weights as a Gemm with `transB`, the only one that releases up to 9.0 have."""
    require_float(match)
    node = match.node
    require(has_check(match.profile, "Gemm", "transposed-weights") and not match.attr("transB"), "that would not help")
    weights, (shape, result) = known(match.constant(1), "its weights are computed while the model runs"), shapes(match)
    require(len(weights.shape) == 2, "its weights are not one matrix")

    def build(b: Builder) -> None:
        if node.op == "Gemm":
            return b.update(node, (node.inputs[0], b.constant(weights.value().T), *node.inputs[2:]), transB=1)
        layout = Layout(match, b)
        rows = layout.view(node.inputs[0], (math.prod(shape[:-1]), shape[-1]))
        return b.replace(
            layout.view(b.op("Gemm", rows, weights.value().T, np.zeros(weights.shape[1]), transB=1), result)
        )

    return build
