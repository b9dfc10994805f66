"""What the comparator is given, and what it returns."""

import itertools
import math
from typing import Literal, TypeAlias

import msgspec

MAX_SNR = 200.0
"""In dB: stands for equal arrays, and its negative for an error without any signal."""
NOISE_FACTOR = 4
"""A difference of up to so many times a model's own rounding noise may be rounding too."""
_LISTED_RANGES = 8

Precision: TypeAlias = Literal["float", "16", "8"]


class Tolerance(msgspec.Struct, frozen=True):
    """How far two tensors may be apart and still match."""

    precision: Precision
    max_error: float | None
    """As a share of the reference's largest magnitude, among channels of like size. None if it is not limited."""
    min_snr: float | None
    min_equal: float
    """The share of indices that must be equal."""
    reason: str = ""
    """Why this precision, where the user chose none."""


TOLERANCES: dict[Precision, Tolerance] = {
    "float": Tolerance("float", 1e-4, None, 1.0),
    "16": Tolerance("16", None, 40.0, 0.99),
    "8": Tolerance("8", None, 20.0, 0.9),
}


class Channels(msgspec.Struct, frozen=True):
    """Some entries of one axis: channels of a feature map, or columns of a table."""

    axis: int
    indices: tuple[int, ...]

    @property
    def ranges(self) -> str:
        """Such as "0, 4 to 6"."""
        texts = []
        for _, run in itertools.groupby(enumerate(self.indices), lambda item: item[1] - item[0]):
            first, *others = (index for _, index in run)
            texts.append(f"{first} to {others[-1]}" if others else str(first))
        if len(texts) > _LISTED_RANGES:
            texts[_LISTED_RANGES:] = ["..."]
        return ", ".join(texts)

    def __str__(self) -> str:
        return f"channel{'s' if len(self.indices) > 1 else ''} {self.ranges} of axis {self.axis}"


class Measure(msgspec.Struct, frozen=True):
    """How far two tensors are apart. A figure is None where it has no meaning, as when the shapes differ."""

    matches: bool
    error: float | None = None
    """The largest difference, as a share of the reference's largest magnitude."""
    max_abs: float | None = None
    cosine: float | None = None
    snr: float | None = None
    equal: float | None = None
    """For indices, in place of the figures above: the share that is equal."""
    fault: str = ""
    """What differs, where the figures don't show it."""
    channels: Channels | None = None
    """The channels that are wrong at their own scale, where the tensor as a whole is within the tolerance."""


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return MAX_SNR
    if not signal:
        return -MAX_SNR
    return max(-MAX_SNR, min(MAX_SNR, 10 * (math.log10(signal) - math.log10(noise))))


def closeness(measure: Measure) -> float:
    """One figure in dB, by which any two measures can be ranked."""
    if measure.equal is not None:
        return decibels(1.0, 1 - measure.equal)
    return -MAX_SNR if measure.snr is None else measure.snr
