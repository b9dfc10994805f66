"""From the values as they were read to those that an input takes: normalised, and in its own type."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.frames.inputs import Input
from tidlcheck.frames.preprocessing import Preprocessing, along
from tidlcheck.graph import Array

_PIXEL_RANGES = ((0.0, 255.0), (0.0, 1.0), (-1.0, 1.0))
"""The real ranges for which a quantised input's 256 steps are those of the pixels."""
_RANGE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Normalisation:
    """The mean and scale for each channel of one input."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]


def normalisations(inputs: Sequence[Input], how: Preprocessing) -> dict[str, Normalisation]:
    """By input. They apply to the inputs that look like images, or else to all that hold real values."""
    if not how.changes_values:
        return {}
    chosen = [input for input in inputs if len(input.shape) == 4]
    chosen = chosen or [input for input in inputs if input.channel_axis is not None]
    chosen = chosen or list(inputs)
    chosen = [input for input in chosen if input.is_float or input.quantization] or chosen
    means = _for_each_channel("--mean", how.mean, chosen)
    scales = _for_each_channel("--scale", how.scale, chosen)
    return {input.name: Normalisation(mean, scale) for input, mean, scale in zip(chosen, means, scales, strict=True)}


def _for_each_channel(flag: str, values: Sequence[float], inputs: Sequence[Input]) -> list[tuple[float, ...]]:
    counts = [input.channels for input in inputs]
    if len(values) == 1:
        return [tuple(values) * count for count in counts]
    if set(counts) == {len(values)}:
        return [tuple(values)] * len(counts)
    if len(values) != sum(counts):
        raise SettingsError(f"{flag} takes one number, or one for each of the {sum(counts)} channels")
    ends = np.cumsum(counts).tolist()
    return [tuple(values[end - count : end]) for end, count in zip(ends, counts, strict=True)]


def real_range(input: Input) -> tuple[float, float]:
    """The least and the greatest real value of an integer input."""
    scale, zero_point = input.quantization or (1.0, 0.0)
    limits = np.iinfo(input.dtype)
    return (limits.min - zero_point) * scale, (limits.max - zero_point) * scale


def spans_pixels(input: Input) -> bool:
    """Whether a quantised input's range shows that its 256 steps are the pixels'."""
    if input.quantization is None or np.dtype(input.dtype).itemsize != 1:
        return False
    low, high = real_range(input)
    return any(np.allclose((low, high), usual, rtol=0, atol=_RANGE_TOLERANCE * (high - low)) for usual in _PIXEL_RANGES)


@dataclass(frozen=True)
class Converter:
    """Turns the values read for one input into those that it takes."""

    input: Input
    normalisation: Normalisation | None
    is_stated: bool

    def holds_own_integers(self, values: Array, is_image: bool) -> bool:
        """Whether these are a quantised input's integers already, and neither pixels nor real values."""
        if self.input.quantization is None or self.normalisation is not None or is_image:
            return False
        are_pixels = values.dtype == np.uint8 and self.input.dtype != "uint8"
        return values.dtype.kind in "iu" and not are_pixels

    def convert(self, values: Array, is_image: bool, label: str) -> Array:
        dtype = np.dtype(self.input.dtype)
        if self.holds_own_integers(values, is_image):
            return self._exactly(values, label)
        are_pixels = is_image or values.dtype == np.uint8
        if are_pixels and not self.is_stated and spans_pixels(self.input):
            return self._exactly(np.rint(values.astype(np.float32)) + np.iinfo(dtype.name).min, label)
        if is_image and not self.input.is_float and self.input.quantization is None:
            values = np.rint(values.astype(np.float32))
        values = self.real_values(values)
        with np.errstate(all="ignore"):
            if self.input.is_float:
                return np.array(values, dtype, order="C")
            if self.input.quantization is None:
                return self._exactly(values, label)
            scale, zero_point = self.input.quantization
            limits = np.iinfo(dtype.name)
            steps = np.rint(values.astype(np.float64) / scale) + zero_point
            return np.array(np.clip(np.nan_to_num(steps, nan=zero_point), limits.min, limits.max), dtype, order="C")

    def real_values(self, values: Array) -> Array:
        if self.normalisation is None:
            return values
        mean, scale = self._spread(self.normalisation.mean), self._spread(self.normalisation.scale)
        with np.errstate(all="ignore"):
            return np.asarray((values - mean) * scale)

    def _spread(self, values: Sequence[float]) -> Array:
        if self.input.channel_axis is None:
            return np.full(self.input.shape, values[0])
        return along(values, self.input.channel_axis, len(self.input.shape))

    def _exactly(self, values: Array, label: str) -> Array:
        """A cast that would drop a fraction or wrap round is refused."""
        with np.errstate(all="ignore"):
            cast = np.array(values, self.input.dtype, order="C")
        if np.array_equal(cast, values):
            return cast
        lost = values[cast != values].flat[0]
        message = f"{label}: {self.input} is {self.input.dtype}, which cannot hold {lost:.6g}"
        if self.normalisation is not None:
            message += "; a model with such an input normalises it itself, so leave out --mean and --scale"
        raise SettingsError(message)
