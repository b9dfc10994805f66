"""Conv and ConvTranspose in forms that TIDL refuses or gets wrong."""

import math
from collections.abc import Callable

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.limits import allowed_forms, has_check
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.convolution import Convolution, convolve
from tidlcheck.fixes.onnx.spatial.windows import Taps, float_shapes, pointwise, taps_of
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Array, Shape

# Depth is folded into the channels, where most of the weights are zeros.
_MOST_DEPTH_GROWTH = 16
_MOST_FOLDED_WEIGHTS = 2**25

_SHAPE_FINDINGS = ("conv-shape", "rank-limit", "substitute-weights")
_DECONV_FINDINGS = (*_SHAPE_FINDINGS, "deconv-shape", "deconv-result", "grouped-deconv", "missing-attribute")


@rewrite("conv-from-supported", cures=[*_SHAPE_FINDINGS, "depthwise-shape", "conv-padding"], ops=["Conv"], priority=10)
def conv_from_supported(match: Match) -> Build:
    """Rebuild a Conv from supported ones: a zero-filled kernel, equal pads, strides by pooling, or a dilated pair."""
    return _in_two_dimensions(match, lambda ax, x, conv, _: convolve(ax, x, conv))


@rewrite("deconv-attributes", cures=["missing-attribute"], ops=["ConvTranspose"], priority=10)
def deconv_attributes(match: Match) -> Build:
    """Write out the kernel_shape and pads of a ConvTranspose."""
    kernel = known(match.shape(1))[2:]
    missing = {"kernel_shape": list(kernel)}
    if match.attr("auto_pad", "NOTSET") == "NOTSET" and not match.attr("output_shape"):
        missing["pads"] = [0] * 2 * len(kernel)
    missing = {name: value for name, value in missing.items() if not match.attr(name)}
    require(missing, "its kernel_shape and pads are written already")
    return lambda b: b.update(match.node, None, **missing)


@rewrite("deconv-as-4x4", cures=["deconv-shape", "deconv-result"], ops=["ConvTranspose"], priority=10)
def deconv_as_4x4(match: Match) -> Build:
    """Fill a doubling ConvTranspose's kernel with zeros up to 4x4, the one form that every release has."""
    forms = allowed_forms(match.profile, "ConvTranspose", "deconv-form")
    takes_any_pads = any(form.admits((3, 3), (2, 2)) and form.pad is None for form in forms)
    require(not takes_any_pads, "this release has smaller forms")
    require(any(form.admits((4, 4), (2, 2)) for form in forms), "this target has no 4x4 ConvTranspose")
    taps, (shape, result) = taps_of(match), float_shapes(match)
    weights = known(match.constant(1), "its weights are not a stored constant")
    doubles = len(shape) == 4 and result[2:] == (2 * shape[2], 2 * shape[3]) and match.attr("group", 1) == 1
    fits = all(axis.stride == 2 and axis.dilation == 1 and 0 <= 1 - axis.begin <= 4 - axis.kernel for axis in taps)
    require(doubles and fits and weights.shape[2:] != (4, 4), "it is no smaller kernel that doubles H and W")
    margins = [(0, 0), (0, 0), *((1 - axis.begin, 3 + axis.begin - axis.kernel) for axis in taps)]

    def build(b: Builder) -> None:
        inputs = (match.node.inputs[0], b.constant(np.pad(weights.value(), margins)), *match.node.inputs[2:])
        b.update(
            match.node, inputs, kernel_shape=[4, 4], pads=[1] * 4, output_padding=None, output_shape=None, auto_pad=None
        )

    return build


@rewrite("deconv-and-slice", cures=["deconv-shape", "deconv-result"], ops=["ConvTranspose"], priority=20)
def deconv_and_slice(match: Match) -> Build:
    """Let a ConvTranspose make exactly stride times its input, as TIDL expects, and Slice the result."""
    taps, (_, result) = taps_of(match), float_shapes(match)
    require(match.attr("group", 1) == 1, "it has groups")
    require(not has_check(match.profile, "ConvTranspose", "never"), "this target takes no ConvTranspose")
    kernel, strides = tuple(axis.kernel for axis in taps), tuple(axis.stride for axis in taps)
    forms = allowed_forms(match.profile, "ConvTranspose", "deconv-form")
    is_listed = any(form.admits(kernel, strides, tuple(axis.dilation for axis in taps)) for form in forms)
    require(is_listed, "TIDL has no ConvTranspose of this kernel and stride")
    pad, extra = divmod(kernel[0] - strides[0], 2)
    pad += extra
    starts = [axis.begin - pad for axis in taps]
    is_inside = all(0 <= s <= a.count * a.stride - n for s, a, n in zip(starts, taps, result[2:], strict=True))
    require(is_inside, "its output reaches beyond stride times its input")

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        settings = {"kernel_shape": list(kernel), "strides": list(strides), "output_padding": [extra] * 2}
        y = b.op("ConvTranspose", *filter(None, match.node.inputs), pads=[pad] * 4, **settings)
        b.replace(ax.crop(y, starts, result[2:]))

    return build


@rewrite("deconv-as-conv", cures=_DECONV_FINDINGS, ops=["ConvTranspose"], priority=30)
def deconv_as_conv(match: Match) -> Build:
    """Compute a ConvTranspose as a Conv with one channel for each phase of the stride, and interleave the phases."""
    return _in_two_dimensions(match, _interleaved_phases)


def _interleaved_phases(ax: Axes, x: str, deconv: Convolution, sizes: Shape) -> str:
    (sh, sw), starts, taps = (axis.stride for axis in deconv.taps), [], []
    for axis, size in zip(deconv.taps, sizes, strict=True):
        kernel = math.ceil(axis.extent / axis.stride)
        skipped, start = divmod(axis.begin, axis.stride)
        starts.append(start)
        taps.append(Taps(kernel, 1, 1, kernel - 1 - skipped, math.ceil((start + size) / axis.stride)))
    (kh, height), (kw, width) = ((axis.kernel, axis.count) for axis in taps)
    outputs, inputs = deconv.weights.shape[:2]
    dense = deconv.spread((kh * sh, kw * sw), tuple(axis.dilation for axis in deconv.taps))
    flipped = dense.reshape(outputs, inputs, kh, sh, kw, sw)[:, :, ::-1, :, ::-1]
    weights = flipped.transpose(0, 3, 5, 1, 2, 4).reshape(-1, inputs, kh, kw)
    bias = None if deconv.bias is None else np.repeat(deconv.bias, sh * sw)
    y = convolve(ax, x, Convolution(weights, bias, deconv.group, tuple(taps)))
    batch = ax.b.shape(x)[0]
    phases = (batch * outputs, sh, sw, height, width)
    return ax.crop(ax.permute(y, phases, (0, 3, 1, 4, 2), (batch, outputs, height * sh, width * sw)), starts, sizes)


def _in_two_dimensions(match: Match, emit: Callable[[Axes, str, Convolution, Shape], str]) -> Build:
    """`emit` gets [N, C, H, W], weights as [outputs, inputs of a group, H, W], and the output's H and W."""
    taps, (shape, result) = taps_of(match), float_shapes(match)
    stored = known(match.constant(1), "its weights are not a stored constant")
    bias = known(match.constant(2), "its bias is not a stored constant") if match.node.input(2) else None
    require(len(taps) <= 3, "it has more than three spatial axes")
    is_transposed, group = match.node.op == "ConvTranspose", match.attr("group", 1)
    if len(taps) == 3:
        depth = result[2] if is_transposed else shape[2]
        growth = depth / taps[0].kernel
        is_affordable = growth <= _MOST_DEPTH_GROWTH and stored.size * growth * taps[0].count <= _MOST_FOLDED_WEIGHTS
        require(
            is_affordable, f"in two dimensions it would take {growth:.0f} times the arithmetic, or too many weights"
        )

    def build(b: Builder) -> None:
        ax = Axes(match, b)
        weights, biases = stored.value(), None if bias is None else bias.value()
        if is_transposed:
            by_group = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
            weights = by_group.reshape(-1, *by_group.shape[2:])
        if len(taps) == 3:
            weights = _depth_as_channels(weights, taps[0], depth, is_transposed)
            biases = None if biases is None else np.repeat(biases, result[2])
        elif len(taps) == 1:
            weights = weights[:, :, None]
        x = ax.view(match.node.inputs[0], _planar(shape))
        conv = Convolution(weights, biases, group, (pointwise(1), *taps)[-2:])
        b.replace(ax.view(emit(ax, x, conv, _planar(result)[2:]), result))

    return build


def _planar(shape: Shape) -> Shape:
    return (*shape[:2], 1, shape[2]) if len(shape) == 3 else (shape[0], math.prod(shape[1:-2]), *shape[-2:])


def _depth_as_channels(weights: Array, taps: Taps, depth: int, is_transposed: bool) -> Array:
    selection = taps.selection(depth).astype(weights.dtype)
    folded = np.einsum("octhw,itj->ojcihw" if is_transposed else "octhw,itj->oicjhw", weights, selection)
    return np.asarray(folded.reshape(len(weights) * folded.shape[1], -1, *folded.shape[4:]))
