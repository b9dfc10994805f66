"""Weights and biases as integers, under symmetric quantisation. None of this needs data."""

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization.numbers import (
    FLOAT_MAX,
    INT32_MIN,
    NEGLIGIBLE,
    Format,
    Range,
    power_of_two_above,
    quotient,
    round_away,
    single,
)

_MEDIANS_KEPT = 16


def clipped_range(weights: Array, bits: int) -> Range:
    """What weight clipping leaves of the range (TIDL_findRangeUsingMedian).

    With a median magnitude of 1/16 or less the bound is 0 or negative, and the whole tensor becomes one value.
    """
    whole = Range.of(weights)
    if whole.magnitude <= 2 ** (bits - 1) / 8 - 1:
        return whole
    magnitudes = np.abs(weights).ravel()
    middle = min(magnitudes.size // 2 + 1, magnitudes.size - 1)
    kept = float(np.partition(magnitudes, middle)[middle]) * _MEDIANS_KEPT
    if whole.magnitude <= kept:
        return whole
    bound = power_of_two_above(kept) - 1
    return Range(max(whole.low, -bound), min(whole.high, bound))


def finest_scale(span: Range, bits: int, power_of_two: bool) -> float | None:
    """The scale at which the largest magnitude just fits a signed type. None for values that are all but zero."""
    if span.magnitude < NEGLIGIBLE:
        return None
    return quotient(2.0 ** (bits - 1), power_of_two_above(span.magnitude) if power_of_two else span.magnitude)


def to_integers(values: Array, span: Range, scale: float, bits: int) -> Array:
    # Weight clipping can leave the low end above the high end, and then the low end wins.
    held = np.atleast_1d(values).clip(np.float32(span.low), np.float32(max(span.high, span.low)))
    held *= np.float32(scale)
    integers = round_away(held)
    if not span.magnitude * scale < 2**31:
        integers = np.where(np.abs(integers) < 2**31, integers, np.float32(INT32_MIN))
    return Format(bits, is_signed=True).saturate(integers).reshape(values.shape)


def quantize_bias(bias: Array, bits: int, power_of_two: bool) -> tuple[Array, float]:
    """The integers and their scale. A bias has only as many bits as the weights."""
    span = Range.of(bias)
    scale = finest_scale(span, bits, power_of_two)
    if scale is None:
        return np.zeros_like(bias), FLOAT_MAX
    return to_integers(bias, span, scale, bits), scale


def weight_scale_limit(bias: Range, bits: int, source: Format, power_of_two: bool) -> float:
    """The finest weight scale at which a convolution's bias still fits."""
    magnitude = power_of_two_above(bias.magnitude) if power_of_two else bias.magnitude
    if not magnitude:
        return quotient(FLOAT_MAX, source.scale)
    return quotient(quotient(2.0 ** (2 * bits - 1 - source.is_signed), magnitude), source.scale)


def scale_that_meets(weight_scale: float, input_scale: float, output_scale: float) -> float:
    """The weight scale, lowered by up to half so that a shift alone reaches this output scale."""
    ratio = quotient(single(input_scale * weight_scale), output_scale)
    power = power_of_two_above(ratio)
    if power > ratio:
        power /= 2
    return quotient(single(output_scale * power), input_scale)


def accumulator_bias(integers: Array, factor: float, bits: int, most_factor: int) -> Array:
    """What the kernel adds (TIDL_conv2dBiasSplit). `factor` is the accumulator's scale over the bias's.

    It is the product of two small integers, one for each channel and one for the layer. So it is coarse, and bounded.
    """
    if not factor > 1:
        return np.nan_to_num(np.trunc(integers * np.float32(factor)).astype(np.float64))
    if factor <= most_factor:
        return integers.astype(np.float64) * int(factor)
    wanted = np.nan_to_num(np.trunc(integers * np.float32(factor)).astype(np.float64))
    wanted = Format(2 * bits, is_signed=True).saturate(wanted)
    return Format(bits, is_signed=True).saturate(np.trunc(wanted / most_factor)) * most_factor
