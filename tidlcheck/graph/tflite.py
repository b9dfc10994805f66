"""What a TFLite graph holds beyond the common graph, and typed views of its nodes. Tensors of rank 4 are NHWC."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidlcheck.graph.model import Graph
from tidlcheck.graph.site import Site
from tidlcheck.graph.tensors import Array, Shape
from tidlcheck.graph.views import Window

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")


@dataclass(frozen=True)
class Quantization:
    scales: Array
    zero_points: Array
    axis: int


@dataclass(frozen=True)
class StoredTensor:
    index: int
    name: str
    """As in the file. The graph's name differs where this is empty or repeated."""
    shape: Shape
    """With 1 for each open dim: the size at which the runtime allocates it."""
    is_open: bool
    quantization: Quantization | None
    is_state: bool
    is_sparse: bool


@dataclass(frozen=True)
class File:
    """`Graph.native`. The graph is the file's first subgraph."""

    data: bytes
    tensors: Mapping[str, StoredTensor]
    versions: tuple[tuple[str, int], ...]
    """The operators that the file declares, for all its subgraphs."""


def stored_tensor(graph: Graph, name: str) -> StoredTensor | None:
    file: File = graph.native
    return file.tensors.get(name)


def quantization(graph: Graph, name: str) -> Quantization | None:
    tensor = stored_tensor(graph, name)
    return None if tensor is None else tensor.quantization


def real_values(graph: Graph, name: str) -> Array:
    """A constant's values as floats, with any quantisation undone."""
    values, found = graph.constants[name].value().astype(np.float32), quantization(graph, name)
    if found is None:
        return values
    fits = values.shape[found.axis : found.axis + 1] == found.scales.shape == found.zero_points.shape
    shape = [-1 if axis == found.axis else 1 for axis in range(values.ndim)]
    scale, zero = (v.reshape(shape) if fits else v[:1].sum() for v in (found.scales, found.zero_points))
    with np.errstate(all="ignore"):
        return np.asarray((values - zero) * scale, np.float32)


def activation(site: Site) -> str:
    return str(site.attr("fused_activation_function", "NONE"))


def data_index(site: Site) -> int:
    """Which input is the tensor that the operator works on."""
    return {"TRANSPOSE_CONV": 2, "SPLIT": 1}.get(site.node.op, 0)


def same_pads(length: int, extent: int, stride: int) -> tuple[int, int]:
    total = max((-(-length // stride) - 1) * stride + extent - length, 0)
    return total // 2, total - total // 2


def nominal_pads(site: Site, sliding: Window) -> Shape:
    """What TIDL takes SAME for, on both sides of each axis, whatever the input's size."""
    if site.attr("padding") != "SAME":
        return (0,) * len(sliding.extent)
    return tuple((extent - 1) // 2 for extent in sliding.extent)


def nominal_plane(site: Site, sliding: Window, plane: Shape) -> Shape:
    """The H and W that TIDL gives the output, for those of an input."""
    axes = zip(plane, nominal_pads(site, sliding), sliding.extent, sliding.strides, strict=True)
    return tuple((length + 2 * pad - extent) // stride + 1 for length, pad, extent, stride in axes)


def window(site: Site) -> Window | None:
    """Of a convolution or pool, with the pads that TFLite applies; of TRANSPOSE_CONV, with those that it crops."""
    kernel: Shape
    if site.node.op in POOLS:
        kernel = (site.attr("filter_height"), site.attr("filter_width"))
    else:
        kernel = (site.shape(1) or ())[1:3]
    shape = site.out_shape() if site.node.op == "TRANSPOSE_CONV" else site.shape()
    if shape is None or len(kernel) != 2:
        return None
    strides = (site.attr("stride_h"), site.attr("stride_w"))
    dilations = (site.attr("dilation_h_factor", 1), site.attr("dilation_w_factor", 1))
    valid = Window(kernel, strides, dilations, (0, 0), (0, 0))
    if site.attr("padding") == "VALID":
        return valid
    begin, end = zip(*map(same_pads, shape[1:3], valid.extent, strides), strict=True)
    return Window(kernel, strides, dilations, begin, end)


def reduced_axes(site: Site) -> Shape | None:
    axes, rank = site.ints(1), site.rank()
    return None if axes is None or not rank else tuple(sorted({axis % rank for axis in axes}))


def strided_ranges(site: Site) -> tuple[range, ...] | None:
    """What a STRIDED_SLICE without ellipsis or new axes takes from each axis. A shrunk axis gives one position."""
    shape, begin, end, steps = site.shape(), site.ints(1), site.ints(2), site.ints(3)
    if shape is None or begin is None or end is None or steps is None or 0 in steps:
        return None
    if any(map(site.attr, ("ellipsis_mask", "new_axis_mask", "offset"))):
        return None
    if not len(begin) == len(end) == len(steps) <= len(shape):
        return None
    ranges = [range(length) for length in shape]
    for axis, step in enumerate(steps):
        start = None if site.attr("begin_mask", 0) >> axis & 1 else begin[axis]
        stop = None if site.attr("end_mask", 0) >> axis & 1 else end[axis]
        shrinks = site.attr("shrink_axis_mask", 0) >> axis & 1
        ranges[axis] = ranges[axis][start:][:1] if shrinks else ranges[axis][start:stop:step]
    return tuple(ranges)
