"""C's arithmetic on single numbers, and the integer formats of tensors.

TIDL chooses its scales in float32, and some choices hang on the last bit. A product or quotient of two float32 values,
taken in double precision and then rounded, is the float32 result; so scales are Python floats, rounded after each step.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np

from tidlcheck.graph import Array

FLOAT_MAX = float(np.finfo(np.float32).max)
FLOAT_MIN = float(np.finfo(np.float32).tiny)
INT32_MIN = -(2**31)
NEGLIGIBLE = 1e-15
"""TIDL takes a range below this for zero."""
_FLOAT32 = struct.Struct("f")
_OVERFLOW = FLOAT_MAX * (1 + 2**-25)


def single(value: float) -> float:
    """Rounded to float32."""
    if abs(value) >= _OVERFLOW:
        return math.copysign(math.inf, value)
    return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])


def quotient(dividend: float, divisor: float) -> float:
    """In float32, and with no error for a divisor of 0."""
    if divisor == 0:
        return math.copysign(math.inf, dividend) if dividend else math.nan
    return single(dividend / divisor)


def truncated(value: float) -> int:
    """A cast to int32 on a PC: what does not fit becomes the lowest value."""
    return int(value) if abs(value) < 2**31 else INT32_MIN


def ceil_log2(value: float) -> int:
    """Of a positive, finite value. A quotient of logarithms, as in TIDL, which errs for a few exact powers of two."""
    return math.ceil(math.log(value) / math.log(2))


def power_of_two_above(value: float) -> float:
    return single(2.0 ** ceil_log2(value)) if 0 < value < math.inf else value


def round_away(values: Array) -> Array:
    """To the nearest integer, with halves away from zero."""
    shifted = np.atleast_1d(np.copysign(values.dtype.type(0.5), values))
    shifted += values
    return np.asarray(np.trunc(shifted, out=shifted)).reshape(values.shape)


@dataclass(frozen=True)
class Range:
    """The lowest and the highest real value of a tensor."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> "Range":
        return cls(float(values.min()), float(values.max())) if values.size else cls(0.0, 0.0)

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


@dataclass(frozen=True)
class Format:
    """How a tensor is held: real value = (integer - zero_point) / scale.

    The simulator keeps a tensor as float32 values of (integer - zero_point), so that 0 always stands for 0.
    """

    bits: int
    """8 or 16; or 32, for indices and for a Softmax that puts out floats."""
    is_signed: bool
    scale: float = 1.0
    zero_point: int = 0

    @property
    def limit(self) -> int:
        """The power of two that bounds the type's magnitudes."""
        return 1 << (self.bits - 1 if self.is_signed else self.bits)

    @property
    def lowest(self) -> int:
        """The least value of (integer - zero_point)."""
        return (-self.limit if self.is_signed else 0) - self.zero_point

    @property
    def highest(self) -> int:
        return self.limit - 1 - self.zero_point

    def saturate(self, values: Array) -> Array:
        """In place."""
        return values.clip(self.lowest, self.highest, out=values)

    def wrap(self, values: Array) -> Array:
        """What is left of values in the type's bits."""
        wrapped: Array = np.mod(values - self.lowest, 2**self.bits) + self.lowest
        return wrapped.astype(values.dtype, copy=False)

    def real(self, integers: Array) -> Array:
        values: Array = integers * np.float32(quotient(1.0, self.scale))
        return values
