"""Frames that cannot be right are refused, unless the user has said that they are meant."""

import math
from collections.abc import Iterator

import numpy as np

from tidlcheck.errors import Option, SettingsError
from tidlcheck.frames.convert import Converter, real_range, spans_pixels
from tidlcheck.frames.preprocessing import Preprocessing, numbers
from tidlcheck.graph import Array

_MIN_PIXEL_SPREAD = 64
"""Floats between 0 and 255 are taken for pixels if they spread over more than this."""
_MAX_CLIPPED_SHARE = 0.01
_LEAST_PIXEL_MEAN = 16
"""A mean above this is meant for pixels of 0 to 255."""


class InputCheck:
    """Looks at all the values for one input, a frame at a time."""

    def __init__(self, converter: Converter, how: Preprocessing, is_calibration: bool) -> None:
        self._converter = converter
        self._input = converter.input
        self._how = how
        self._is_calibration = is_calibration
        self._low, self._high = math.inf, -math.inf
        self._has_pixels = False
        self._has_floats = False
        self._count = 0
        self._clipped = 0

    def add(self, values: Array, is_image: bool, label: str) -> None:
        converted = self._converter.convert(values, is_image, label)
        if not self._how.allow_nan:
            self._refuse_nan(converted if self._input.is_float else values, label)
        if self._converter.holds_own_integers(values, is_image):
            return
        finite = values[np.isfinite(values)]
        if finite.size:
            self._low = min(self._low, float(finite.min()))
            self._high = max(self._high, float(finite.max()))
        are_pixels = is_image or values.dtype == np.uint8
        self._has_pixels |= are_pixels
        self._has_floats |= not are_pixels
        if self._input.quantization is not None and (self._how.is_stated or not are_pixels):
            low, high = real_range(self._input)
            step = self._input.quantization[0]
            real = self._converter.real_values(values)
            self._count += real.size
            self._clipped += int(np.count_nonzero((real < low - step) | (real > high + step)))

    def _refuse_nan(self, values: Array, label: str) -> None:
        if np.isnan(values).any():
            fault = "NaN"
        elif self._is_calibration and np.isinf(values).any():
            # An infinity is a fair test of two models, but no range to calibrate on.
            fault = "an infinity"
        else:
            return
        raise SettingsError(f"{label} gives {self._input} {fault}; if that is meant, give ", Option("allow_nan"))

    def finish(self) -> Iterator[str]:
        """Raises if the frames need the user's word, and yields the notes on them."""
        if self._needs_scale():
            kind = "float" if self._input.is_float else "quantised"
            raise SettingsError(
                f"the frames hold pixels from {self._low:.0f} to {self._high:.0f}, and {self._input} is {kind}: give "
                "the --mean and --scale of its training, such as --scale 1/255, or --scale 1 if it takes 0 to 255"
            )
        self._refuse_other_units()
        if self._has_pixels and not self._how.is_stated and spans_pixels(self._input):
            low, high = real_range(self._input)
            yield f"Pixels from 0 to 255 fill the range of {self._input}, which is {low:.3g} to {high:.3g}."
        if self._clipped > _MAX_CLIPPED_SHARE * self._count:
            low, high = real_range(self._input)
            yield (
                f"{self._clipped / self._count:.0%} of the values are clipped to the range of {self._input}, "
                f"{low:.3g} to {high:.3g}. Check --mean and --scale."
            )
        if self._is_calibration and self._low == self._high and self._input.channel_axis is not None:
            yield f"Every value for {self._input} is {self._low:g}, so the calibration will mean nothing."

    def _refuse_other_units(self) -> None:
        """PyTorch states its mean and deviation for pixels of 0 to 1, and TIDL for 0 to 255. Users mix them up."""
        normalisation = self._converter.normalisation
        if normalisation is None or self._input.channel_axis is None:
            return
        means, deviations = np.array(normalisation.mean), 1 / np.array(normalisation.scale)
        are_for_fractions = np.all((means > 0) & (means < 1) & (np.abs(deviations) < 1))
        if self._has_pixels and self._high > 1 and are_for_fractions:
            held, meant, factor = "0 to 255", "0 to 1", 255.0
        elif not self._has_pixels and 0 <= self._low < self._high <= 1 and np.all(means > _LEAST_PIXEL_MEAN):
            held, meant, factor = "0 to 1", "0 to 255", 1 / 255
        else:
            return
        raise SettingsError(
            f"the frames hold pixels of {held}, and this mean is for pixels of {meant}: give ",
            Option("mean"),
            f" {numbers(means * factor)} and ",
            Option("std"),
            f" {numbers(deviations * factor)}",
        )

    def _needs_scale(self) -> bool:
        input = self._input
        takes_reals = input.is_float or input.quantization is not None
        if self._how.is_stated or not takes_reals or input.channel_axis is None:
            return False
        if self._has_pixels and self._high > 1 and not spans_pixels(input):
            return True
        # Two models may be compared on any floats, but calibration fixes the ranges for good.
        if not self._has_floats or not self._is_calibration:
            return False
        return self._low >= 0 and self._high <= 255 and self._high - self._low > _MIN_PIXEL_SPREAD
