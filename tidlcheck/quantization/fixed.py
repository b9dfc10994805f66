"""A layer once its scales are chosen."""

from dataclasses import dataclass

from tidlcheck.graph import Array
from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization.layers import Layer
from tidlcheck.quantization.numbers import Format, Range


@dataclass(frozen=True, eq=False)
class FixedLayer:
    """All that a kernel needs. It sums integers in an accumulator, scales that down, and saturates to `format`."""

    layer: Layer
    format: Format
    inputs: tuple[Format, ...]
    range: Range
    """The calibrated range, from which the scale was chosen."""
    weight_bits: int
    activation: Activation | None = None
    """The layer's own, or the Clip that calibration gave it."""
    shift: int = 0
    gain: Array | None = None
    """In place of a shift: the factor from the accumulator to the output, for the layer or for each channel."""
    weights: Array | None = None
    """Integers; also those of a constant."""
    weight_scale: Array | float = 1.0
    """For the layer, or for each output channel."""
    bias: Array | None = None
    """In units of the accumulator."""
    wanted_bias: Array | None = None
    """The real bias that `bias` stands for, as calibration left it."""
    slope: Array | None = None
    """The factor on a negative accumulator."""
    multipliers: tuple[float, ...] = ()
    """Of each input of an element-wise layer or Concat, on its way into the accumulator."""
    offsets: tuple[float, ...] = ()
    """Added to each input of an asymmetric Concat before its multiplier."""
    conversion_gains: tuple[float, ...] = ()
    """Of each input. It is 1 unless a conversion to 16 bits goes wrong."""
    guard_bits: int = 0
    """How much of the shift is there only so that a consumer's bias fits."""

    def fingerprint(self) -> tuple[object, ...]:
        """Two quantisations of one layer compute the same if these are equal."""
        arrays = (self.gain, self.bias, self.weight_scale)
        as_bytes = [array if array is None or isinstance(array, float) else array.tobytes() for array in arrays]
        return (self.format, self.shift, self.multipliers, self.offsets, *as_bytes)
