"""The non-linear functions: as they are meant, and as TIDL approximates them."""

import math
from collections.abc import Callable

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization import operators
from tidlcheck.quantization.layers import Function

_LOGIT_FLOOR = float(np.float32(1e-5))
_RECIPROCAL_OFFSET = 1e-5
_SIXTH = float(np.float32(0.166666666))
_ATTRIBUTE_STEPS = 2**24
_TANH_REACH = 6


def _erf(x: Array) -> Array:
    if x.dtype == np.float32:
        return operators.erf(x)
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _stored(attribute: float) -> float:
    """TIDL keeps some attributes as integers with 24 fraction bits."""
    return math.trunc(attribute * _ATTRIBUTE_STEPS) / _ATTRIBUTE_STEPS


_EXACT: dict[str, Callable[[Array, Function], Array]] = {
    "Abs": lambda x, f: np.abs(x),
    "Acos": lambda x, f: np.arccos(x),
    "Asin": lambda x, f: np.arcsin(x),
    "Asinh": lambda x, f: np.arcsinh(x),
    "Atan": lambda x, f: np.arctan(x),
    "Cos": lambda x, f: np.cos(x),
    "Cosh": lambda x, f: np.cosh(x),
    "Elu": lambda x, f: np.where(x < 0, _stored(f.alpha) * np.expm1(x), x),
    "Erf": lambda x, f: _erf(x),
    "Exp": lambda x, f: np.exp(x),
    "Floor": lambda x, f: np.floor(x),
    "Gelu": lambda x, f: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    "HardSigmoid": lambda x, f: np.clip(_stored(f.alpha) * x + _stored(f.beta), 0, 1),
    "HardSwish": lambda x, f: x * np.clip(_SIXTH * x + 0.5, 0, 1),
    "LeakyRelu": lambda x, f: np.where(x < 0, f.alpha * x, x),
    "Log": lambda x, f: np.log(x),
    "Logit": lambda x, f: np.log(np.maximum(x, _LOGIT_FLOOR) / np.maximum(1 - x, _LOGIT_FLOOR)),
    "Mish": lambda x, f: x * np.tanh(np.log1p(np.exp(x))),
    "Neg": lambda x, f: -x,
    "Pow": lambda x, f: np.power(x, _stored(f.alpha)),
    "Reciprocal": lambda x, f: np.where(x == 0, 0, 1 / (x + np.copysign(_RECIPROCAL_OFFSET, x))),
    "Sigmoid": lambda x, f: _sigmoid(x),
    "SiLU": lambda x, f: x * _sigmoid(x),
    "Sin": lambda x, f: np.sin(x),
    "Sinh": lambda x, f: np.sinh(x),
    "Sqrt": lambda x, f: np.sqrt(x),
    "Swish": lambda x, f: x * _sigmoid(f.alpha * x),
    "Tan": lambda x, f: np.tan(x),
    "Tanh": lambda x, f: np.tanh(x),
}


def evaluate(function: Function, values: Array) -> Array:
    """In the precision of the values."""
    return np.asarray(_EXACT[function.name](values, function), values.dtype)


def series_exp(values: Array) -> Array:
    """TIDL's exponential in float32: a shift for the whole powers of two, and five terms of the series for the rest."""
    exponents = values.astype(np.float32) * np.float32(math.log2(math.e))
    whole = np.trunc(exponents)
    result = np.where(whole < -16, np.float32(0), _series(exponents - whole, has_fifth_term=True) * np.exp2(whole))
    return np.where(whole > 14, np.finfo(np.float32).max, result).astype(np.float32)


def short_series_exp2(exponents: Array) -> Array:
    """The power of two in TIDL's 16-bit Sigmoid. With four terms, it errs by up to 2%."""
    whole = np.trunc(exponents)
    return np.asarray(_series(exponents - whole, has_fifth_term=False) * np.exp2(np.clip(whole, -14, 14)))


def _series(fractions: Array, has_fifth_term: bool) -> Array:
    first = fractions * np.float32(math.log(2))
    second = first * first
    series: Array = np.float32(1) + first + second * np.float32(0.5)
    series += second * first * np.float32(0.1666667)
    if has_fifth_term:
        series += second * second * np.float32(0.0416667)
    return series


def series_tanh_of_half(values: Array) -> Array:
    grown = series_exp(np.clip(values, -_TANH_REACH, _TANH_REACH))
    return np.asarray((grown - 1) * (1 / (grown + 1)))
