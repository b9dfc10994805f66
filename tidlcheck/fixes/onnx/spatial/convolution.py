"""Any two-dimensional convolution, built from those that TIDL runs rightly."""

import math
from functools import cache

import msgspec
import numpy as np
from msgspec.structs import replace

from tidlcheck.fixes.onnx.spatial.axes import Axes
from tidlcheck.fixes.onnx.spatial.forms import ConvForm, Forms
from tidlcheck.fixes.onnx.spatial.windows import Taps
from tidlcheck.fixes.rewrite import require
from tidlcheck.graph import Array, Shape

# Shuffling a tensor costs memory traffic, which is worth about this many times the arithmetic of a plain form.
_SHUFFLE_COST = 2
# Writing one unfolded value and reading it back, in multiply-accumulates.
_UNFOLD_COST = 16


class Convolution(msgspec.Struct, frozen=True, eq=False):
    weights: Array
    bias: Array | None
    group: int
    taps: tuple[Taps, ...]

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.taps)

    @property
    def counts(self) -> Shape:
        return tuple(axis.count for axis in self.taps)

    @property
    def is_depthwise(self) -> bool:
        """In the wider of the two senses that the importer uses."""
        return self.group == self.weights.shape[0] and self.weights.shape[1] in (1, self.group)

    def spread(self, kernel: Shape, gaps: Shape, offsets: Shape = (0, 0)) -> Array:
        """The weights inside a larger kernel of zeros."""
        weights = np.zeros((*self.weights.shape[:2], *kernel), self.weights.dtype)
        rows, columns = (slice(o, o + (k - 1) * g + 1, g) for k, g, o in zip(self.kernel, gaps, offsets, strict=True))
        weights[:, :, rows, columns] = self.weights
        return weights


class Fit(msgspec.Struct, frozen=True):
    """A supported form whose kernel holds the wanted one among zeros, and the steps still to be taken after it."""

    form: ConvForm
    dilations: Shape
    steps: Shape

    @property
    def cost(self) -> int:
        return math.prod(self.form.kernel) * math.prod(self.steps)


def best_fit(forms: Forms, taps: tuple[Taps, ...], depthwise: bool) -> Fit | None:
    fits = []
    for form in forms.depthwise if depthwise else forms.convs:
        dilations = tuple(axis.dilation if form.dilated and axis.kernel > 1 else 1 for axis in taps)
        holds = all(
            (axis.extent - 1) // dilation < kernel and (axis.count == 1 or axis.stride % form.stride == 0)
            for axis, dilation, kernel in zip(taps, dilations, form.kernel, strict=True)
        )
        if holds:
            fits.append(Fit(form, dilations, tuple(1 if a.count == 1 else a.stride // form.stride for a in taps)))
    return min(fits, key=lambda fit: (fit.cost, math.prod(fit.steps), fit.form.stride), default=None)


def convolve(ax: Axes, x: str, conv: Convolution) -> str:
    """`x` is [N, C, H, W], taken as zero outside its bounds."""
    conv = _without_idle_taps(conv, ax.b.shape(x)[2:])
    fit = best_fit(ax.forms, conv.taps, conv.is_depthwise)
    if fit is not None and fit.cost == math.prod(conv.kernel):
        return _fitted(ax, x, conv, fit)
    if any(math.gcd(axis.stride, axis.dilation) > 1 for axis in conv.taps):
        return convolve(ax, *_thinned(ax, x, conv))
    by_phases = math.prod(math.ceil(axis.extent / axis.stride) * axis.stride for axis in conv.taps)
    is_strided = any(axis.stride > 1 for axis in conv.taps)
    is_dear = fit is not None and fit.cost > _SHUFFLE_COST * by_phases and math.prod(fit.steps) > 1
    if is_strided and (fit is None or (is_dear and ax.forms.transposes)):
        return convolve(ax, *_phases_as_channels(ax, x, conv))
    if fit is not None:
        return _fitted(ax, x, conv, fit)
    first, second = _as_pair(ax.forms, conv)
    return convolve(ax, convolve(ax, x, first), second)


def _without_idle_taps(conv: Convolution, sizes: Shape) -> Convolution:
    """Drop the taps that only ever see padding."""
    taps, kept = [], []
    for axis, size in zip(conv.taps, sizes, strict=True):
        first = min(max(math.ceil((axis.begin - (axis.count - 1) * axis.stride) / axis.dilation), 0), axis.kernel - 1)
        last = max(min((size - 1 + axis.begin) // axis.dilation, axis.kernel - 1), first)
        taps.append(replace(axis, kernel=last - first + 1, begin=axis.begin - first * axis.dilation).simplified())
        kept.append(slice(first, last + 1))
    return replace(conv, weights=conv.weights[:, :, kept[0], kept[1]], taps=tuple(taps))


def _fitted(ax: Axes, x: str, conv: Convolution, fit: Fit) -> str:
    taps, gaps, offsets = [], [], []
    axes = zip(conv.taps, ax.b.shape(x)[2:], fit.form.kernel, fit.dilations, fit.steps, strict=True)
    for axis, size, kernel, dilation, step in axes:
        count = (axis.count - 1) * step + 1
        places = [
            Taps(kernel, fit.form.stride, dilation, axis.begin + offset * dilation, count)
            for offset in range(kernel - (axis.extent - 1) // dilation)
        ]
        # The place that comes closest to equal pads wastes the least.
        waste = [abs(2 * (place.begin - place.end(size)) - 1) for place in places]
        offsets.append(waste.index(min(waste)))
        taps.append(places[offsets[-1]])
        gaps.append(axis.dilation // dilation)
    weights = conv.spread(fit.form.kernel, tuple(gaps), tuple(offsets))
    y = _supported(ax, x, replace(conv, weights=weights, taps=tuple(taps)))
    return ax.thin(y, fit.steps, conv.counts)


def _supported(ax: Axes, x: str, conv: Convolution) -> str:
    """One Conv node. Only equal pads are sure to start the windows where ONNX does, so pad more and cut."""
    sizes = ax.b.shape(x)[2:]
    ends = [axis.end(size) for axis, size in zip(conv.taps, sizes, strict=True)]
    skips = [math.ceil(max(end - a.begin, -a.begin, 0) / a.stride) for a, end in zip(conv.taps, ends, strict=True)]
    pads = [axis.begin + skip * axis.stride for axis, skip in zip(conv.taps, skips, strict=True)]
    is_wasteful = any(abs(end - a.begin) > a.count * a.stride for a, end in zip(conv.taps, ends, strict=True))
    stride = conv.taps[0].stride
    enlarges = any((n + 2 * pad - a.extent) // stride >= n for a, n, pad in zip(conv.taps, sizes, pads, strict=True))
    # TIDL loses the pads of a depthwise 1x1, and misplaces them at large strides or where a strided Conv enlarges.
    # For a padded 2x2 at stride 1, TI's PC kernel for 8 bits can write into the next channel's first row.
    is_fragile = (
        conv.kernel == (1, 1) or stride > 2 or (stride > 1 and enlarges) or (conv.kernel, stride) == ((2, 2), 1)
    )
    if is_wasteful or (any(pads) and is_fragile) or pads[1] > ax.forms.widest_pad(conv.is_depthwise, sizes[1]):
        x = _with_explicit_pads(ax, x, conv.taps)
        skips = pads = [0, 0]
    # A depthwise 1x1 without a bias can crash the importer.
    needs_bias = conv.bias is None and conv.is_depthwise and conv.kernel == (1, 1)
    bias = np.zeros(len(conv.weights)) if needs_bias else conv.bias
    y = ax.b.op(
        "Conv",
        x,
        conv.weights,
        *(() if bias is None else (bias,)),
        kernel_shape=list(conv.kernel),
        strides=[axis.stride for axis in conv.taps],
        dilations=[axis.dilation for axis in conv.taps],
        pads=pads * 2,
        group=conv.group,
    )
    return ax.crop(y, skips, conv.counts)


def _framed(ax: Axes, x: str, begin: list[int], lengths: list[int]) -> str:
    """A box of these lengths that starts `begin` before the input."""
    sizes = ax.b.shape(x)[2:]
    return ax.zero_pad(x, begin, [length - a - n for length, a, n in zip(lengths, begin, sizes, strict=True)])


def _with_explicit_pads(ax: Axes, x: str, taps: tuple[Taps, ...]) -> str:
    begin = [axis.begin for axis in taps]
    ends = [max(axis.end(size), 0) for axis, size in zip(taps, ax.b.shape(x)[2:], strict=True)]
    x = ax.zero_pad(x, begin, ends)
    return ax.b.barrier(x) if max(*begin, *ends) > 0 else x


def _thinned(ax: Axes, x: str, conv: Convolution) -> tuple[str, Convolution]:
    """A factor common to stride and dilation means rows or columns that no window reads."""
    steps = [math.gcd(axis.stride, axis.dilation) for axis in conv.taps]
    # Pad, rather than cut, to reach the right phase: the input may hold no position of that phase.
    begin = [axis.begin % step for axis, step in zip(conv.taps, steps, strict=True)]
    if any(begin):
        x = ax.b.barrier(ax.zero_pad(x, begin, (0, 0)))
    x = ax.thin(x, steps, [math.ceil(n / step) for n, step in zip(ax.b.shape(x)[2:], steps, strict=True)])
    taps = tuple(
        Taps(axis.kernel, axis.stride // step, axis.dilation // step, axis.begin // step, axis.count)
        for axis, step in zip(conv.taps, steps, strict=True)
    )
    return x, replace(conv, taps=taps)


def _phases_as_channels(ax: Axes, x: str, conv: Convolution) -> tuple[str, Convolution]:
    """Space to depth, with each channel's phases kept together so that groups survive. The strides become 1."""
    sh, sw = (axis.stride for axis in conv.taps)
    kh, kw = (math.ceil(axis.extent / axis.stride) for axis in conv.taps)
    height, width = conv.counts[0] + kh - 1, conv.counts[1] + kw - 1
    x = _framed(ax, x, [axis.begin for axis in conv.taps], [height * sh, width * sw])
    batch, channels = ax.b.shape(x)[:2]
    split = (batch * channels, height, sh, width, sw)
    x = ax.permute(x, split, (0, 2, 4, 1, 3), (batch, channels * sh * sw, height, width))
    dense = conv.spread((kh * sh, kw * sw), tuple(axis.dilation for axis in conv.taps))
    weights = dense.reshape(len(dense), -1, kh, sh, kw, sw).transpose(0, 1, 3, 5, 2, 4).reshape(len(dense), -1, kh, kw)
    taps = (Taps(kh, 1, 1, 0, conv.counts[0]), Taps(kw, 1, 1, 0, conv.counts[1]))
    return x, replace(conv, weights=weights, taps=taps)


def _as_pair(forms: Forms, conv: Convolution) -> tuple[Convolution, Convolution]:
    """A large kernel at stride 1 as a small one and a dilated one. The small one only moves or adds values."""
    outputs, inputs = conv.weights.shape[:2]
    fan_out = outputs // conv.group
    ah, aw = _cheapest_unfolding(forms.convs, conv.kernel, max(inputs, fan_out))[1]
    kh, kw = math.ceil(conv.kernel[0] / ah), math.ceil(conv.kernel[1] / aw)
    tiles = conv.spread((kh * ah, kw * aw), (1, 1)).reshape(outputs, inputs, kh, ah, kw, aw)
    one_hot = np.eye(ah * aw, dtype=tiles.dtype).reshape(-1, ah, aw)
    near = tuple(replace(axis, kernel=a) for axis, a in zip(conv.taps, (ah, aw), strict=True))
    far = tuple(
        replace(axis, kernel=k, dilation=axis.dilation * axis.kernel) for axis, k in zip(near, (kh, kw), strict=True)
    )

    def chained(first: tuple[Taps, ...], second: tuple[Taps, ...]) -> tuple[tuple[Taps, ...], tuple[Taps, ...]]:
        longer = (replace(one, count=two.count + two.extent - 1) for one, two in zip(first, second, strict=True))
        return tuple(longer), tuple(replace(two, begin=0) for two in second)

    # The tensor in between is a multiple of either the input or the output: take the one with fewer channels.
    if inputs <= fan_out:
        near, far = chained(near, far)
        channels = inputs * conv.group
        unfold = Convolution(np.tile(one_hot[:, None], (channels, 1, 1, 1)), None, channels, near)
        weights = tiles.transpose(0, 1, 3, 5, 2, 4).reshape(outputs, -1, kh, kw)
        return unfold, Convolution(weights, conv.bias, conv.group, far)
    far, near = chained(far, near)
    partial_sums = Convolution(tiles.transpose(0, 3, 5, 1, 2, 4).reshape(-1, inputs, kh, kw), None, conv.group, far)
    return partial_sums, Convolution(np.tile(one_hot, (outputs, 1, 1, 1)), conv.bias, outputs, near)


@cache
def _cheapest_unfolding(convs: tuple[ConvForm, ...], kernel: Shape, fan: int) -> tuple[float, Shape]:
    """The small kernel, and the cost of the whole for each pair of channels."""
    kernels = [form.kernel for form in convs if form.stride == 1 and form.dilated]
    options = []
    for small in kernels:
        rest = tuple(math.ceil(k / a) for k, a in zip(kernel, small, strict=True))
        if rest != kernel:
            holding = [math.prod(k) for k in kernels if k[0] >= rest[0] and k[1] >= rest[1]]
            cost = min(holding) if holding else _cheapest_unfolding(convs, rest, fan)[0]
            area = math.prod(small)
            options.append((area * (cost + (area + _UNFOLD_COST) / fan), small))
    require(options, "this target has no dilated Conv to build its kernel from")
    return min(options)
