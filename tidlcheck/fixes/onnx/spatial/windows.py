"""A node's sliding window, axis by axis."""

import msgspec
import numpy as np
from msgspec.structs import replace

from tidlcheck.fixes.onnx.layout import require_float, shapes
from tidlcheck.fixes.rewrite import Match, known, require
from tidlcheck.graph import Array, Shape, views


class Taps(msgspec.Struct, frozen=True):
    """A window along one axis: output i reads input `i * stride + t * dilation - begin` for each t below `kernel`."""

    kernel: int
    stride: int
    dilation: int
    begin: int
    count: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def end(self, size: int) -> int:
        """How far the last window reaches past an input of this size."""
        return (self.count - 1) * self.stride + self.extent - self.begin - size

    def positions(self) -> Array:
        """[output, tap]; those outside the input are padding."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.begin

    def selection(self, size: int) -> Array:
        """[output, tap, input], true where the tap reads that input."""
        return np.asarray(self.positions()[:, :, None] == np.arange(size))

    def simplified(self) -> "Taps":
        """A single window has no stride and a single tap no dilation, so choose the convenient ones."""
        stride = self.extent if self.count == 1 else self.stride
        return replace(self, stride=stride, dilation=stride if self.kernel == 1 else self.dilation)


def pointwise(size: int) -> Taps:
    """The window that leaves an axis as it is."""
    return Taps(1, 1, 1, 0, size)


def float_shapes(match: Match) -> tuple[Shape, Shape]:
    """The shapes of the first input and output, for a node that can be rebuilt from other layers."""
    require_float(match)
    return shapes(match)


def taps_of(match: Match) -> tuple[Taps, ...]:
    """For a ConvTranspose, those of the Conv of which it is the transpose."""
    shape, result = float_shapes(match)
    window = known(views.window(match))
    require(len(shape) == len(window.kernel) + 2, "its kernel does not fit the rank of its input")
    is_same = match.attr("auto_pad", "NOTSET").startswith("SAME")
    require(not is_same or window.extent == window.kernel, "runtimes disagree on SAME padding with dilation")
    counts = shape[2:] if match.node.op == "ConvTranspose" else result[2:]
    return tuple(map(Taps, window.kernel, window.strides, window.dilations, window.begin, counts))
