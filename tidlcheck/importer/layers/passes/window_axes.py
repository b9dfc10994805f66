"""The geometry of a convolution or pool as the model means it, with the Pad that has been merged into it."""

from typing import NamedTuple

import msgspec

from tidlcheck.graph.views import padding, window
from tidlcheck.importer.layers.network import HEIGHT, WIDTH, Layer, Network


class Pads(NamedTuple):
    begin: int
    end: int


class Axis(msgspec.Struct, frozen=True):
    """The height or the width of a convolution or pool."""

    input_length: int
    output_length: int
    stride: int
    extent: int
    """The kernel's reach, dilation included."""
    own_pads: Pads
    merged_pads: Pads
    """Those of a merged Pad."""

    @property
    def begin(self) -> int:
        """How far before the input the first window starts."""
        return self.own_pads.begin + self.merged_pads.begin

    @property
    def end(self) -> int:
        return self.own_pads.end + self.merged_pads.end

    @property
    def last_start(self) -> int:
        """Where in the input the last window starts."""
        return (self.output_length - 1) * self.stride - self.begin

    @property
    def overhang(self) -> int:
        """How far the windows reach beyond the input, both sides together. Negative if they leave cells unread."""
        return (self.output_length - 1) * self.stride + self.extent - self.input_length


def axes_of(network: Network, layer: Layer) -> list[Axis] | None:
    """The height and the width. None if the layer has no window of two axes, or its shapes are not known."""
    site = network.site(layer)
    own = window(site)
    input_shape = network.shape(layer.inputs[0])
    output_shape = site.out_shape()
    if own is None or len(own.kernel) != 2 or input_shape is None or output_shape is None:
        return None
    merged = None if layer.pad is None else padding(site.at(layer.pad))
    return [
        Axis(
            input_length=input_shape[at],
            output_length=output_shape[at],
            stride=own.strides[at],
            extent=own.extent[at],
            own_pads=Pads(own.begin[at], own.end[at]),
            merged_pads=Pads(0, 0) if merged is None else Pads(merged.begin[at], merged.end[at]),
        )
        for at in (HEIGHT, WIDTH)
    ]


def reaches_padding(network: Network, layer: Layer) -> bool:
    """Whether any window reads a cell outside the input."""
    return any(axis.begin > 0 or axis.overhang > 0 for axis in axes_of(network, layer) or ())


def is_2x2_of_stride_2(axes: list[Axis]) -> bool:
    return all(axis.extent == axis.stride == 2 for axis in axes)


def is_taken_for_global(network: Network, layer: Layer, axes: list[Axis]) -> bool:
    """An average whose kernel is as large as its input is, whatever its pads (TIDL_tfOutReshapePoolingLayer)."""
    if layer.node.op != "AveragePool":
        return False
    kernel = [axis.extent for axis in axes]
    plane = [axis.input_length for axis in axes]
    if kernel == plane:
        return True
    # osrt also compares the two with height and width swapped.
    return network.context.profile.is_osrt and layer.pad is None and kernel == plane[::-1]
