"""A non-linear layer's result for every integer that it can be given.

At 8 bits TIDL has such a table itself. At 16 bits it has one for a few functions, computes some by a series, and
draws the rest as 256 straight pieces.
"""

import math
from functools import lru_cache

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization.functions import evaluate, series_exp, series_tanh_of_half, short_series_exp2
from tidlcheck.quantization.layers import Function
from tidlcheck.quantization.numbers import INT32_MIN, Format, round_away

_COMPUTED = frozenset({"Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Swish"})
_NOT_SATURATED = frozenset({"HardSigmoid", "HardSwish"})
"""Computed, a result beyond the calibrated range wraps round."""
_FULL_TABLES = frozenset({"Exp", "Pow", "Reciprocal", "Tan", "LeakyRelu"})
_WITHOUT_PIECES = frozenset({"am62a", "am67a"})
"""Devices that lack the hardware for straight pieces."""
_PIECES = 256
_FIT = ((0.046875715266651401, -0.023346303501945515), (-0.023346303501945522, 0.01553380350194552))
"""The inverse of the normal matrix for 256 equal steps. Its last digits decide whether a flat piece has the slope 0."""
_GELU_CUBIC = 0.044715


@lru_cache(maxsize=256)
def table_of(function: Function, source: Format, result: Format, device: str) -> Array:
    """From the source's lowest value up."""
    integers = np.arange(source.lowest, source.highest + 1, dtype=np.float32)
    if source.bits == 16 and function.name in _COMPUTED:
        table = _computed(function, integers, source, result)
        table = result.wrap(table) if function.name in _NOT_SATURATED else _saturated(table, result)
    else:
        table = _stored(function, integers, source, result)
        if source.bits == 16 and function.name not in _FULL_TABLES and device not in _WITHOUT_PIECES:
            table = result.saturate(_straight_pieces(table + result.zero_point, result.is_signed) - result.zero_point)
    return table.astype(np.float32)


def _saturated(values: Array, result: Format) -> Array:
    """What does not fit 32 bits becomes the type's minimum, even if it is positive."""
    return result.saturate(np.where(np.abs(values) < 2**31, values, INT32_MIN))


def _stored(function: Function, integers: Array, source: Format, result: Format) -> Array:
    values = (integers / np.float32(source.scale)).astype(np.float64)
    if function.name == "Sigmoid":
        results = 1 / (1 + series_exp(-values).astype(np.float64))
    else:
        results = evaluate(function, values)
    return _saturated(round_away(results * result.scale + result.zero_point) - result.zero_point, result)


def _computed(function: Function, integers: Array, source: Format, result: Format) -> Array:
    x = integers * (np.float32(1) / np.float32(source.scale))
    scale = np.float32(result.scale)
    if function.name == "Sigmoid":
        exponents = integers * np.float32(-float(np.float32(math.log2(math.e))) / source.scale)
        divisor = short_series_exp2(exponents) + 1
        estimate = 1 / divisor
        return np.asarray(np.trunc(estimate * (2 - divisor * estimate) * scale))
    if function.name == "HardSigmoid":
        return round_away(evaluate(function, x).astype(np.float64) * result.scale)
    if function.name == "Tanh":
        results = series_tanh_of_half(2 * x)
    elif function.name == "Gelu":
        inner = x + np.float32(_GELU_CUBIC) * x * x * x
        results = x * (1 + series_tanh_of_half(np.float32(2 / math.sqrt(math.pi / 2)) * inner)) * 0.5
    elif function.name == "Swish":
        results = x * (1 / (1 + series_exp(-function.alpha * x)))
    else:
        results = evaluate(function, x)
    return np.asarray(np.rint(results * scale))


def _straight_pieces(table: Array, is_signed: bool) -> Array:
    """A least-squares line through each run of 256 entries, with slopes and intercepts of 16 bits."""
    runs, steps = table.reshape(_PIECES, _PIECES), np.arange(_PIECES)
    moments, totals = runs @ (steps / _PIECES), runs.sum(axis=1)
    slopes = moments * _FIT[0][0] + totals * _FIT[1][0]
    intercepts = moments * _FIT[0][1] + totals * _FIT[1][1]
    if not is_signed:
        intercepts = np.maximum(intercepts, 0)
    slopes, slope_exponent = _coefficients(slopes, Format(16, is_signed=True))
    intercepts, exponent = _coefficients(intercepts, Format(16, is_signed))
    rise = np.floor(slopes[:, None] * steps * 2.0 ** min(max(slope_exponent - exponent - 8, -24), 8))
    return np.asarray(np.floor((rise + intercepts[:, None]) * 2.0 ** min(max(exponent, -17), 15))).ravel()


def _coefficients(values: Array, format: Format) -> tuple[Array, int]:
    """Integers, and the power of two that they count in."""
    magnitude = float(np.abs(values).max())
    if not magnitude:
        # TIDL divides 0 by 0 here. So a function that is flat in every piece, as Floor can be, gets the steepest slope.
        return np.full_like(values, format.lowest), 0
    exponent = math.ceil(math.log2(magnitude / format.limit))
    return format.saturate(round_away(values / 2.0**exponent)), exponent
