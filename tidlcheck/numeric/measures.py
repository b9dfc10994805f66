"""Error, cosine similarity and signal-to-noise ratio, and what is tolerated at each precision."""

import math

import msgspec
import numpy as np

from tidlcheck.graph import Array, format_shape
from tidlcheck.numeric.compare import TOLERANCE
from tidlcheck.numeric.results import MAX_SNR, Measure, Precision, Tolerance

TOLERANCES: dict[Precision, Tolerance] = {
    "float": Tolerance("float", TOLERANCE, None, 1.0),
    "16": Tolerance("16", None, 40.0, 0.99),
    "8": Tolerance("8", None, 20.0, 0.9),
}
SCORES_DIFFER = "differs in its columns of scores"
_SCORE_GAP = 20
_MIN_ROWS = 4
_MIN_STEPS = 10.1
"""The least signal that integers are taken to hold, so that an error of one step is within 20 dB."""


def holds_indices(values: Array) -> bool:
    """Narrow integers are quantised values."""
    return values.dtype.kind == "b" or (values.dtype.kind in "iu" and values.dtype.itemsize >= 4)


def measure(expected: Array, actual: Array, tolerance: Tolerance, indices: bool | None = None) -> Measure:
    if expected.shape != actual.shape:
        return Measure(False, fault=f"is {format_shape(actual.shape)}, not {format_shape(expected.shape)}")
    if holds_indices(expected) if indices is None else indices:
        equal = float(np.mean(expected == actual)) if expected.size else 1.0
        return Measure(equal >= tolerance.min_equal, equal=equal)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if finite.all():
        return _of_finite(expected, actual, tolerance)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return Measure(False, fault="has NaN or infinity in other places")
    return _of_finite(expected[finite], actual[finite], tolerance)


def measure_output(expected: Array, actual: Array, tolerance: Tolerance, indices: bool | None = None) -> Measure:
    """Stricter than `measure`: agreeing on NaN shows nothing, and scores must not hide behind box coordinates."""
    whole = measure(expected, actual, tolerance, indices)
    if not whole.matches or whole.equal is not None or not expected.size:
        return whole
    if not np.isfinite(expected).any():
        return Measure(False, fault="has no finite value on either side")
    if found := score_columns(expected):
        axis, scores = found
        if not measure(expected.compress(scores, axis), actual.compress(scores, axis), tolerance).matches:
            return msgspec.structs.replace(whole, matches=False, fault=SCORES_DIFFER)
    return whole


def score_columns(values: Array) -> tuple[int, Array] | None:
    """In a table of detections: the axis of the columns, and which of them lie in 0..1, far below all the others."""
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    if len(long_axes) != 2 or values.dtype.kind != "f":
        return None
    for axis, rows in (long_axes, long_axes[::-1]):
        low, high = values.min(rows).ravel(), np.abs(values).max(rows).ravel()
        scores = (low >= 0) & (high <= 1)
        is_mixed = values.shape[rows] >= _MIN_ROWS and scores.any() and not scores.all()
        if is_mixed and high[~scores].min() >= _SCORE_GAP * high[scores].max() > 0:
            return axis, scores
    return None


def _of_finite(expected: Array, actual: Array, tolerance: Tolerance) -> Measure:
    if np.array_equal(expected, actual):
        return Measure(True, 0.0, 0.0, 1.0, MAX_SNR)
    a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    scale = float(np.abs(a).max())
    unit = max(scale, float(np.abs(b).max())) or 1.0  # So that no square overflows.
    a /= unit
    b /= unit
    signal, other, product = _dot(a, a), _dot(b, b), _dot(a, b)
    b -= a
    # Quantised integers lie around a zero point, which is no signal.
    power = max(float(a.var()), (_MIN_STEPS / unit) ** 2) * a.size if expected.dtype.kind in "iu" else signal
    largest = min(float(np.abs(b).max()) * unit, np.finfo(float).max)
    error = float(min(largest / (scale or 1.0), np.finfo(float).max))
    snr = decibels(power, _dot(b, b))
    cosine = max(-1.0, min(1.0, product / math.sqrt(signal * other))) if signal * other else None
    matches = (tolerance.max_error is None or error <= tolerance.max_error) and (
        tolerance.min_snr is None or snr >= tolerance.min_snr
    )
    return Measure(matches, error, float(largest), cosine, snr)


def _dot(a: Array, b: Array) -> float:
    """Not by BLAS, whose threads cost more than the sum."""
    return float(np.einsum("i,i", a, b))


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -MAX_SNR if noise else MAX_SNR
    return max(-MAX_SNR, min(MAX_SNR, 10 * (math.log10(signal) - math.log10(noise))))


def closeness(found: Measure) -> float:
    """One figure in dB, by which any two measures can be ranked."""
    if found.equal is not None:
        return decibels(1.0, 1 - found.equal)
    return -MAX_SNR if found.snr is None else found.snr


def fit_line(x: Array, y: Array) -> tuple[float, float] | None:
    """The gain and offset with which `x` comes nearest to `y`."""
    a, b = x.astype(np.float64).ravel(), y.astype(np.float64).ravel()
    if not a.size or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return None
    centred = a - a.mean()
    if not (spread := _dot(centred, centred)):
        return None
    gain = _dot(centred, b - b.mean()) / spread
    return (gain, float(b.mean() - gain * a.mean())) if math.isfinite(gain) else None


def correlation(a: Array, b: Array) -> float:
    """Of two arrays of one size, in the order of their memory; 0 if either is constant or not finite."""
    there, back = fit_line(a, b), fit_line(b, a)
    return math.copysign(math.sqrt(abs(there[0] * back[0])), there[0]) if there and back else 0.0
