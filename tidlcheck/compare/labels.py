"""Indices and class labels, which are counted and not subtracted: class 4 is no nearer to class 5 than class 0 is."""

import numpy as np

from tidlcheck.compare.measure import Channels, Measure, Tolerance
from tidlcheck.graph import Array

_MAX_GUESSED_LABEL = 31
_IGNORE_LABEL = 255
_MIN_VALUES = 4
_MIN_CLASS_SHARE = 0.01
_MIN_CLASS_VALUES = 16
_PART_ALLOWANCE = 5
"""Errors gather at the edges of objects, so a part of a map may have so many times the whole map's share of them."""
_MAX_LABEL_COLUMNS = 2
"""A class and an image's index. More columns of whole numbers are boxes in pixels."""


def holds_indices(values: Array) -> bool:
    """By the type alone. Narrow integers are usually quantised values."""
    return values.dtype.kind == "b" or (values.dtype.kind in "iu" and values.dtype.itemsize >= 4)


def look_like_labels(expected: Array, actual: Array) -> bool:
    """Whether two outputs are masks or class maps, though they are stored as bytes or floats."""
    if expected.shape != actual.shape or expected.size < _MIN_VALUES:
        return False
    if not (_is_whole(expected).all() and _is_whole(actual).all()):
        return False
    levels = np.union1d(expected, actual).astype(np.float64)
    if len(levels) <= 2:
        return True
    # A vector of small bytes is more often a classifier's quantised scores.
    is_map = np.squeeze(expected).ndim >= 2
    labels = levels[levels != _IGNORE_LABEL]
    return bool(is_map and labels.min() >= -1 and labels.max() <= _MAX_GUESSED_LABEL)


def compare_labels(expected: Array, actual: Array, tolerance: Tolerance) -> Measure:
    """Most labels must be equal: overall, outside the background, and in each class that is not rare."""
    is_equal = np.asarray(expected == actual)
    if is_equal.all():
        return Measure(True, equal=1.0)
    equal = float(is_equal.mean())
    if equal < tolerance.min_equal:
        return Measure(False, equal=equal)

    min_equal_in_part = 1 - _PART_ALLOWANCE * (1 - tolerance.min_equal)
    classes, counts = np.unique(expected, return_counts=True)
    background = classes[counts.argmax()]
    foreground = is_equal[(expected != background) | (actual != background)]
    if foreground.size >= _MIN_VALUES and foreground.mean() < min_equal_in_part:
        return Measure(False, equal=equal, fault=f"differs in most of what is not class {background:g}")
    for label in classes[counts >= max(_MIN_CLASS_VALUES, _MIN_CLASS_SHARE * expected.size)]:
        if is_equal[expected == label].mean() < min_equal_in_part:
            return Measure(False, equal=equal, fault=f"loses class {label:g}")
    return Measure(True, equal=equal)


def wrong_label_columns(expected: Array, actual: Array, tolerance: Tolerance) -> Channels | None:
    """In a table of detections: the columns of class numbers that differ."""
    long_axes = [axis for axis, size in enumerate(expected.shape) if size > 1]
    if len(long_axes) != 2:
        return None
    is_whole = _is_whole(expected) & _is_whole(actual)
    for axis, row_axis in (long_axes, long_axes[::-1]):
        columns = np.flatnonzero(is_whole.all(row_axis))
        if expected.shape[row_axis] < _MIN_VALUES or len(columns) > min(_MAX_LABEL_COLUMNS, expected.shape[axis] - 1):
            continue
        wrong = [
            int(column)
            for column in columns
            if np.mean(expected.take(column, axis) == actual.take(column, axis)) < tolerance.min_equal
        ]
        if wrong:
            return Channels(axis, tuple(wrong))
    return None


def _is_whole(values: Array) -> Array:
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    return np.asarray(np.isfinite(values) & (values == np.rint(values)))
