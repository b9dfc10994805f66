"""Errors that hide beside larger values in the same tensor: scores beside boxes, or logits beside a mask of -1e9.

The channels of each axis are put into groups of like size, and each group is held to the tolerance at its own scale.
Where large and small values are mixed within the channels, a wide gap between their magnitudes tells them apart.
All arrays here are finite floats.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from tidlcheck.compare.measure import Channels, Tolerance, decibels
from tidlcheck.graph import Array

_MIN_CHANNEL_VALUES = 4
"""Fewer values may all be small by chance."""
_DETECTION_COLUMNS = range(5, 8)
"""A box and a score, perhaps with a class and an image's index. Such columns count even in a table of one row."""
_MIN_BOX_PIXELS = 32
_GROUP_GAP = 8
"""A channel that is so many times smaller than the next larger one starts a new group."""
_GROUP_WIDTH = 32
"""In float, so does a channel that is so many times smaller than the largest of its group."""
_SCORE_LIMIT = 1.5
"""Values below it may be probabilities. Those share one scale in fixed point, where the smallest rightly become 0."""
_MIN_SCALE = 1e-2
"""Runtimes compute Sigmoid and its like to about 1e-7, however small the result."""
_ROUNDING_SHARE = 0.1
"""An error in the large channels counts as rounding up to this share of the tolerance."""
_MIN_SNR_VALUES = 16
_CHANNEL_SNR_ALLOWANCE = 10.0
"""In dB: how far one channel may fall below the SNR that its group must have."""
_CHANNEL_NOISE_FACTOR = 4
_LOST_SHARE = 1 / 16
"""A channel that spans this share of its group's scale cannot become constant by rounding to 8 bits."""
_MIN_GAP_OCTAVES = 4
_MIN_GAP_EVIDENCE = 8
"""Octaves times values: n values lie k octaves below all others by a chance of about 2 ** -(n * k)."""
_MASK_MAGNITUDE = 2.0**12
_SAMPLE_STRIDE = 37
"""A prime, so that a sample of a large tensor meets every channel."""
_MIN_SAMPLE = 2000


def wrong_channels(expected: Array, actual: Array, tolerance: Tolerance, first_axis: int = 0) -> Channels | None:
    """The channels that are outside the tolerance at their own scale, on the shortest axis that has any."""
    magnitudes = np.abs(expected)
    errors = np.abs(expected - actual)
    for axis in _channel_axes(magnitudes, first_axis):
        wrong = np.zeros(expected.shape[axis], bool)
        if tolerance.max_error is not None:
            wrong |= _beyond_max_error(magnitudes, errors, axis, tolerance.max_error)
        if tolerance.min_snr is not None:
            wrong |= _below_min_snr(_by_channel(expected, axis), _by_channel(actual, axis), tolerance.min_snr)
        if wrong.any():
            return Channels(axis, tuple(np.flatnonzero(wrong).tolist()))
    return None


def channel_groups(stack: Array) -> list[Channels]:
    """The groups that fixed point keeps apart, on the shortest axis that has several. The first axis counts frames."""
    magnitudes = np.abs(stack)
    for axis in _channel_axes(magnitudes, first_axis=1):
        scales = magnitudes.max(tuple(other for other in range(stack.ndim) if other != axis))
        groups = [sorted(group) for group in _groups(scales, in_float=False) if scales[group].any()]
        if len(groups) > 1:
            return [Channels(axis - 1, tuple(group)) for group in sorted(groups)]
    return []


def _channel_axes(magnitudes: Array, first_axis: int) -> Iterator[int]:
    """The axes whose entries hold enough values to be judged one by one, the shortest first."""
    for axis in sorted(range(first_axis, magnitudes.ndim), key=lambda axis: magnitudes.shape[axis]):
        count = magnitudes.shape[axis]
        is_column = axis == magnitudes.ndim - 1 and count in _DETECTION_COLUMNS and magnitudes.max() > _MIN_BOX_PIXELS
        if count >= 2 and (magnitudes.size // count >= _MIN_CHANNEL_VALUES or is_column):
            yield axis


def small_values_differ(expected: Array, actual: Array, tolerance: Tolerance) -> bool:
    """Whether the values below a wide gap in the magnitudes are outside the tolerance at their own scale."""
    magnitudes = np.abs(expected)
    largest = float(magnitudes.max())
    if largest <= _SCORE_LIMIT:
        return False
    for gap_top in _gaps(magnitudes):
        is_small = magnitudes < gap_top
        # A mask is added to the values beside it, so its own error says nothing of their rounding.
        is_mask = gap_top >= _MASK_MAGNITUDE
        small_expected = np.where(is_small, expected, 0).astype(np.float64)
        small_actual = np.where(is_small, actual, 0).astype(np.float64)
        errors = np.abs(small_expected - small_actual)
        if tolerance.max_error is not None:
            rounding = 0.0 if is_mask else float(np.abs(expected - actual)[~is_small].max())
            scale = float(np.abs(small_expected).max())
            if errors.max() > _allowed_error(scale, largest, rounding, tolerance.max_error):
                return True
        if tolerance.min_snr is not None and _snr(small_expected, errors) < tolerance.min_snr:
            return True
        if is_mask and wrong_channels(small_expected, small_actual, tolerance):
            return True
    return False


def _beyond_max_error(magnitudes: Array, errors: Array, axis: int, max_error: float) -> Array:
    other_axes = tuple(other for other in range(magnitudes.ndim) if other != axis)
    scales = magnitudes.max(other_axes)
    wrong = np.zeros(len(scales), bool)
    large, *smaller = _groups(scales, in_float=True)
    if smaller:
        channel_errors = errors.max(other_axes)
        rounding = float(channel_errors[large].max())
        largest = float(scales.max())
        for group in smaller:
            allowed = _allowed_error(float(scales[group].max()), largest, rounding, max_error)
            wrong[group] = channel_errors[group] > allowed
    return wrong


def _allowed_error(scale: float, largest: float, rounding: float, max_error: float) -> float:
    """Values may be small because larger ones cancelled, and then carry the rounding that the large values show."""
    own = max_error * max(scale, _MIN_SCALE * min(largest, 1.0))
    inherited = 2 * min(rounding, _ROUNDING_SHARE * max_error * largest)
    return max(own, inherited)


def _below_min_snr(expected: Array, actual: Array, min_snr: float) -> Array:
    """Both arrays have a row for each channel."""
    scales = np.abs(expected).max(1)
    signal = np.square(expected).mean(1)
    noise = np.square(expected - actual).mean(1)
    density = (expected != 0).mean(1)
    is_constant = np.ptp(actual, axis=1) == 0
    spans = np.ptp(expected, axis=1)
    allowed_share = np.power(10.0, -min_snr / 10)

    wrong = np.zeros(len(scales), bool)
    for group in _groups(scales, in_float=False):
        # Channels that a Relu all but silences are small by chance, and no quantity of their own.
        if density[group].mean() < density.mean() / 2 or not signal[group].any():
            continue
        allowed_noise = allowed_share * signal[group].mean()
        if noise[group].mean() > allowed_noise:
            wrong[group] = noise[group] > allowed_share * signal[group]
        elif expected.shape[1] >= _MIN_SNR_VALUES:
            is_poor = noise[group] > allowed_share * 10 ** (_CHANNEL_SNR_ALLOWANCE / 10) * signal[group]
            stands_out = noise[group] > _CHANNEL_NOISE_FACTOR * allowed_noise
            is_lost = is_constant[group] & (spans[group] > _LOST_SHARE * scales[group].max())
            wrong[group] = (is_poor & stands_out) | (is_lost & (density[group] >= density.mean() / 2))
    return wrong


def _groups(scales: Array, *, in_float: bool) -> list[list[int]]:
    """The channels, in groups of like size, from the largest down."""
    groups: list[list[int]] = []
    top = previous = 0.0
    order = np.argsort(-scales, kind="stable")
    for channel, scale in zip(order.tolist(), scales[order].tolist(), strict=True):
        is_apart = scale * _GROUP_GAP < previous
        # Below the boxes, the scores are kept apart from a column of class numbers, however near that is.
        is_score_after_classes = len(groups) > 1 and scale <= 1
        starts_group = (is_apart or is_score_after_classes) and previous > _SCORE_LIMIT
        if in_float:
            starts_group = is_apart or scale * _GROUP_WIDTH < top
        if starts_group or not groups:
            groups.append([])
            top = scale
        groups[-1].append(channel)
        previous = scale
    return groups


def _gaps(magnitudes: Array) -> list[float]:
    """The upper ends of the wide ranges in which no magnitude lies, as powers of two."""
    sample = magnitudes.ravel()
    if sample.size > _SAMPLE_STRIDE * _MIN_SAMPLE:
        sample = np.append(sample[::_SAMPLE_STRIDE], sample.max())
    exponents = np.frexp(sample[sample > 0])[1]
    lowest = int(exponents.min())
    counts = np.bincount(exponents - lowest)
    values_up_to = np.cumsum(counts)
    occupied = np.flatnonzero(counts).tolist()
    gap_tops = []
    for below, above in itertools.pairwise(occupied):
        octaves = above - below - 1
        gap_top = 2.0 ** (lowest + above - 1)
        is_wide = octaves >= _MIN_GAP_OCTAVES and octaves * values_up_to[below] >= _MIN_GAP_EVIDENCE
        if is_wide and gap_top > _SCORE_LIMIT:
            gap_tops.append(gap_top)
    return gap_tops


def _by_channel(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).astype(np.float64)


def _snr(expected: Array, errors: Array) -> float:
    return decibels(float(np.square(expected).sum()), float(np.square(errors).sum()))
