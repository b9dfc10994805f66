"""How far one array is from another."""

import math

import msgspec
import numpy as np

from tidlcheck.graph import Array, format_shape

TOLERANCE = 1e-4
"""As a share of the reference's largest finite magnitude."""
NOISE_FACTOR = 4


class Difference(msgspec.Struct, frozen=True):
    tensor: str
    error: float
    """The largest difference, as a share of the reference's scale; infinite where no number describes it."""
    compared: int
    """How many finite values the error rests on."""
    fault: str = ""
    """What differs, where that is more than the values."""
    tolerance: float = TOLERANCE

    @property
    def matches(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return f"{self.tensor!r} " + (self.fault or f"differs by {self.error:.1e} of its scale")


def compare(name: str, expected: Array, actual: Array) -> Difference:
    """Shapes, types, and the places of NaN and infinity must agree. So must every integer."""
    if expected.shape != actual.shape:
        return Difference(name, math.inf, 0, f"is {format_shape(actual.shape)}, not {format_shape(expected.shape)}")
    if expected.dtype != actual.dtype:
        return Difference(name, math.inf, 0, f"is {actual.dtype.name}, not {expected.dtype.name}")
    if expected.dtype.kind != "f":
        unequal = int(np.count_nonzero(expected != actual))
        fault = f"differs in {unequal} of its {expected.size} values" if unequal else ""
        return Difference(name, unequal / max(expected.size, 1), expected.size, fault, 0.0)
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return Difference(name, math.inf, 0, "has NaN or infinity in other places")
    return Difference(name, distance(expected, actual), int(np.count_nonzero(finite)))


def distance(expected: Array, actual: Array) -> float:
    """The largest difference where both are finite, as a share of the reference's scale, or of 1 if that is 0."""
    if expected.shape != actual.shape or expected.dtype.kind not in "fiub":
        return math.inf
    both = np.isfinite(expected) & np.isfinite(actual)
    if not both.all():
        expected, actual = expected[both], actual[both]
    with np.errstate(over="ignore"):
        largest = float(np.abs(np.subtract(expected, actual, dtype=np.float64)).max(initial=0))
    return largest / (float(np.abs(expected, dtype=np.float64).max(initial=0)) or 1.0)
