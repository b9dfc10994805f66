"""Whether two tensors match: as a whole, and then channel by channel."""

import math
import sys

import msgspec
import numpy as np

from tidlcheck.compare.labels import compare_labels, holds_indices, look_like_labels, wrong_label_columns
from tidlcheck.compare.measure import MAX_SNR, TOLERANCES, Channels, Measure, Tolerance, decibels
from tidlcheck.compare.scales import small_values_differ, wrong_channels
from tidlcheck.compare.statistics import dot
from tidlcheck.graph import Array, format_shape

_MIN_STEPS = 10.1
"""The least signal that quantised integers are taken to hold, so that an error of one step is within 20 dB."""


def compare(
    expected: Array,
    actual: Array,
    tolerance: Tolerance = TOLERANCES["float"],
    *,
    indices: bool | None = None,
    by_channel: bool = True,
    is_stack: bool = False,
) -> Measure:
    """Shapes and the places of NaN and infinity must agree, and the values must be within the tolerance.

    `indices` says whether the values are labels; by default their type and their range tell. `by_channel` is turned
    off for a network's inner tensors, whose channels share one scale on the device. `is_stack` says that the first axis
    counts frames, and so holds no channels.
    """
    if expected.shape != actual.shape:
        return Measure(False, fault=f"is {format_shape(actual.shape)}, not {format_shape(expected.shape)}")
    if indices is None:
        indices = are_indices(expected, actual, tolerance)
    if indices:
        return compare_labels(expected, actual, tolerance)

    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if not is_finite.all():
        if not np.array_equal(expected[~is_finite], actual[~is_finite], equal_nan=True):
            return Measure(False, fault="has NaN or infinity in other places")
        expected = np.where(is_finite, expected, 0)
        actual = np.where(is_finite, actual, 0)
    if np.array_equal(expected, actual):
        return Measure(True, 0.0, 0.0, 1.0, MAX_SNR)

    with np.errstate(all="ignore"):
        whole = _compare_whole(expected, actual, tolerance)
        if whole.matches and by_channel and expected.dtype.kind == "f":
            return _compare_parts(expected, actual, tolerance, whole, is_stack)
    return whole


def are_indices(expected: Array, actual: Array, tolerance: Tolerance) -> bool:
    """Whether two outputs are to be compared as labels. Only an SNR could overlook a wrong label."""
    if holds_indices(expected):
        return True
    return tolerance.min_snr is not None and look_like_labels(expected, actual)


def is_dead(values: Array) -> bool:
    """Whether agreeing on these values shows nothing: there are none, none is finite, or they are all the same.

    A lone value is dead only if it is the float 0.
    """
    if values.dtype.kind not in "fiub":
        return not values.size
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    if finite.size == 1:
        return values.dtype.kind == "f" and not finite.any()
    return not finite.size or bool(finite.min() == finite.max())


def _compare_whole(expected: Array, actual: Array, tolerance: Tolerance) -> Measure:
    reference = expected.astype(np.float64).ravel()
    candidate = actual.astype(np.float64).ravel()
    scale = _largest_magnitude(reference)
    unit = max(scale, _largest_magnitude(candidate)) or 1.0  # So that no square overflows.
    reference /= unit
    candidate /= unit

    signal = dot(reference, reference)
    norms = math.sqrt(signal * dot(candidate, candidate))
    cosine = max(-1.0, min(1.0, dot(reference, candidate) / norms)) if norms else None
    if expected.dtype.kind in "iu":
        # Quantised integers lie around a zero point, which is no signal.
        signal = max(float(reference.var()), (_MIN_STEPS / unit) ** 2) * reference.size

    difference = np.subtract(candidate, reference, out=candidate)
    max_abs = min(_largest_magnitude(difference) * unit, sys.float_info.max)
    error = min(max_abs / (scale or 1.0), sys.float_info.max)
    snr = decibels(signal, dot(difference, difference))
    is_too_large = tolerance.max_error is not None and error > tolerance.max_error
    is_too_noisy = tolerance.min_snr is not None and snr < tolerance.min_snr
    return Measure(not (is_too_large or is_too_noisy), error, max_abs, cosine, snr)


def _compare_parts(expected: Array, actual: Array, tolerance: Tolerance, whole: Measure, is_stack: bool) -> Measure:
    """For tensors that match as a whole."""
    dtype = np.result_type(expected, actual, np.float32)
    expected = expected.astype(dtype, copy=False)
    actual = actual.astype(dtype, copy=False)
    if is_stack:
        channels = _wrong_channels_of_stack(expected, actual, tolerance)
    else:
        channels = wrong_channels(expected, actual, tolerance) or wrong_label_columns(expected, actual, tolerance)
    if channels is not None:
        return msgspec.structs.replace(whole, matches=False, fault=f"differs in {channels}", channels=channels)
    if small_values_differ(expected, actual, tolerance):
        return msgspec.structs.replace(
            whole, matches=False, fault="differs in its small values, beside far larger ones"
        )
    return whole


def _wrong_channels_of_stack(expected: Array, actual: Array, tolerance: Tolerance) -> Channels | None:
    """With the axis as a single frame has it."""
    if channels := wrong_channels(expected, actual, tolerance, first_axis=1):
        return Channels(channels.axis - 1, channels.indices)
    by_frame = (wrong_label_columns(wanted, got, tolerance) for wanted, got in zip(expected, actual, strict=True))
    wrong = [channels for channels in by_frame if channels is not None]
    return wrong[0] if 2 * len(wrong) > len(expected) else None


def _largest_magnitude(values: Array) -> float:
    return max(float(values.max()), -float(values.min()))
