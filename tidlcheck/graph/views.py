"""Typed views of what a node means, whichever opset spells it. Each is None when the graph doesn't say."""

import math

import msgspec

from tidlcheck.graph.site import Site
from tidlcheck.graph.tensors import Shape


class Window(msgspec.Struct, frozen=True):
    """The sliding window of a convolution or pool, one entry per spatial axis, with `auto_pad` resolved."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    begin: Shape
    end: Shape

    @property
    def extent(self) -> Shape:
        """The kernel's reach, dilation included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def pads(self) -> Shape:
        return self.begin + self.end


def window(site: Site) -> Window | None:
    """For Conv, ConvTranspose, DeformConv and the pools. Without an input shape, SAME pads are symmetric."""
    attrs = site.node.attrs
    kernel = tuple(attrs.get("kernel_shape") or (site.shape(1) or ())[2:])
    count = len(kernel)
    strides = tuple(attrs.get("strides") or (1,) * count)
    dilations = tuple(attrs.get("dilations") or (1,) * count)
    pads = tuple(attrs.get("pads") or (0,) * 2 * count)
    if not count or len(strides) != count or len(dilations) != count or len(pads) != 2 * count:
        return None
    given = Window(kernel, strides, dilations, pads[:count], pads[count:])
    mode = attrs.get("auto_pad", "NOTSET")
    if mode == "NOTSET" and "output_shape" not in attrs:
        return given
    totals = _total_pads(site, given, mode)
    if totals is None:
        return given
    small = tuple(total // 2 for total in totals)
    large = tuple(total - total // 2 for total in totals)
    begin, end = (small, large) if mode == "SAME_UPPER" else (large, small)
    return Window(kernel, strides, dilations, begin, end)


def _total_pads(site: Site, given: Window, mode: str) -> Shape | None:
    shape = site.shape(0)
    count = len(given.kernel)
    sizes = shape[2:] if shape is not None and len(shape) == count + 2 else None
    same = mode in ("SAME_UPPER", "SAME_LOWER")
    if site.node.op == "ConvTranspose" and sizes is not None and (same or site.attr("output_shape")):
        wanted = site.attr("output_shape") or [n * s for n, s in zip(sizes, given.strides, strict=True)]
        extra = site.attr("output_padding") or (0,) * count
        axes = zip(sizes, given.strides, given.extent, extra, wanted[-count:], strict=False)
        totals = tuple(max(s * (n - 1) + e + p - out, 0) for n, s, e, p, out in axes)
        return totals if len(totals) == count else None
    if mode == "VALID":
        return (0,) * count
    if not same:
        return None
    if sizes is None:
        return tuple(extent // 2 * 2 for extent in given.extent)
    return tuple(
        max((math.ceil(n / s) - 1) * s + e - n, 0) for n, s, e in zip(sizes, given.strides, given.extent, strict=True)
    )


class Padding(msgspec.Struct, frozen=True):
    """A Pad, one entry per axis of its input. `value` is None when it is computed."""

    begin: Shape
    end: Shape
    mode: str
    value: float | None


def padding(site: Site) -> Padding | None:
    pads = site.ints(1, "pads")
    if pads is None or len(pads) % 2:
        return None
    half = len(pads) // 2
    begin, end = pads[:half], pads[half:]
    if site.node.input(3):
        axes, rank = site.ints(3), site.rank()
        if axes is None or not rank or len(axes) != half:
            return None
        position = {axis % rank: index for index, axis in enumerate(axes)}
        begin, end = (tuple(side[position[a]] if a in position else 0 for a in range(rank)) for side in (begin, end))
    value = site.scalar(2) if site.node.input(2) else site.attr("value", 0.0)
    return Padding(begin, end, site.attr("mode", "constant"), value)


class SliceAxis(msgspec.Struct, frozen=True):
    """One axis of a Slice, with the numbers as the file gives them."""

    axis: int
    start: int
    end: int
    step: int

    def indices(self, size: int) -> range:
        """The positions taken from an axis of this size."""
        start, end = (bound + size if bound < 0 else bound for bound in (self.start, self.end))
        if self.step > 0:
            return range(min(max(start, 0), size), min(max(end, 0), size), self.step)
        return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), self.step)


def cuts(site: Site) -> tuple[SliceAxis, ...] | None:
    starts, ends = site.ints(1, "starts"), site.ints(2, "ends")
    if starts is None or ends is None:
        return None
    axes = site.ints(3, "axes") if site.node.input(3) or "axes" in site.node.attrs else tuple(range(len(starts)))
    steps = site.ints(4) if site.node.input(4) else (1,) * len(starts)
    if axes is None or steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return tuple(map(SliceAxis, axes, starts, ends, steps))


class Sampling(msgspec.Struct, frozen=True):
    """A Resize or Upsample, with one scale per axis and the modes that ONNX implies where none is written."""

    scales: tuple[float, ...]
    mode: str
    coordinates: str
    rounding: str


def resize_operands(site: Site) -> tuple[int, int | None]:
    """The input positions of `scales` and `sizes`."""
    return (1, None) if site.node.op == "Upsample" or site.graph.opset < 11 else (2, 3)


def sampling(site: Site) -> Sampling | None:
    scales_at, sizes_at = resize_operands(site)
    scales = _scales(site, scales_at, sizes_at)
    if scales is None:
        return None
    mode = site.attr("mode", "nearest")
    if sizes_at is None:
        return Sampling(scales, "linear" if mode == "bilinear" else mode, "asymmetric", "floor")
    coordinates = site.attr("coordinate_transformation_mode", "half_pixel")
    return Sampling(scales, mode, coordinates, site.attr("nearest_mode", "round_prefer_floor"))


def _scales(site: Site, scales_at: int, sizes_at: int | None) -> tuple[float, ...] | None:
    given = site.value(scales_at)
    scales = list(site.attr("scales") or (() if given is None else map(float, given.ravel())))
    rank = site.rank() or len(scales)
    axes = [axis % rank for axis in site.attr("axes") or range(rank)] if rank else []
    if not scales:
        sizes, shape = None if sizes_at is None else site.ints(sizes_at), site.shape()
        if not sizes or not shape or 0 in shape or len(sizes) != len(axes):
            return None
        scales = [size / shape[axis] for size, axis in zip(sizes, axes, strict=True)]
    if len(scales) != len(axes):
        return None
    by_axis = dict(zip(axes, scales, strict=True))
    return tuple(by_axis.get(axis, 1.0) for axis in range(rank))


def reduced_axes(site: Site) -> Shape | None:
    """The axes of a Reduce operator, non-negative and sorted; empty where it is a no-op."""
    rank, axes = site.rank(), site.ints(1, "axes")
    if rank is None or (axes is None and site.node.input(1)):
        return None
    if not axes or not rank:
        return () if site.attr("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({axis % rank for axis in axes}))


def clip_bounds(site: Site) -> tuple[float | None, float | None]:
    """A Clip's minimum and maximum: infinite where absent, None where computed."""
    low = site.scalar(1) if site.node.input(1) else site.attr("min", -math.inf)
    high = site.scalar(2) if site.node.input(2) else site.attr("max", math.inf)
    return low, high


def permutation(site: Site) -> Shape | None:
    rank = site.rank()
    return tuple(site.attr("perm") or reversed(range(rank or 0))) or None


def softmax_axis(site: Site) -> int:
    """The axis of Softmax, LogSoftmax or Hardmax as written, or its default, which changed in opset 13."""
    return int(site.attr("axis", -1 if site.graph.opset >= 13 else 1))
