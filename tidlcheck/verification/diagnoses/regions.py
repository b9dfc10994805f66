"""Errors with a shape: a shift, the border of the planes, some columns."""

import itertools

import numpy as np

from tidlcheck.compare import Channels, closeness
from tidlcheck.graph import Array, Shape
from tidlcheck.verification.diagnoses.explanation import Explanation
from tidlcheck.verification.tensor_pair import Pair, is_cured

_MAX_SHIFT = 2
_MIN_SIDE = 4
_MAX_BORDER_SHARE = 0.7
_MIN_SPREAD = 0.25
"""The share of a border or a column that must be wrong: a few stray errors lie somewhere too."""
_MIN_ROWS = 4
_NOTABLE = 0.03
"""Of the largest error. Smaller ones are left to the final test."""


def planes(shape: Shape) -> list[tuple[int, int]]:
    """The axes that may be height and width, as in NCHW and as in NHWC. Two of one size are taken to be those."""
    rank = len(shape)
    pairs = [(rank - 2, rank - 1), (rank - 3, rank - 2)] if rank >= 3 else [(0, 1)] * (rank == 2)
    pairs = [(rows, columns) for rows, columns in pairs if min(shape[rows], shape[columns]) >= _MIN_SIDE]
    return [(rows, columns) for rows, columns in pairs if shape[rows] == shape[columns]] or pairs


def shifted(pair: Pair) -> Explanation | None:
    cures = []
    for axes in planes(pair.expected.shape):
        expected, actual = (np.moveaxis(values, axes, (0, 1)) for values in (pair.expected, pair.actual))
        for down, right in itertools.product(range(-_MAX_SHIFT, _MAX_SHIFT + 1), repeat=2):
            here, there = _overlap(expected.shape, down, right), _overlap(expected.shape, -down, -right)
            if not (down or right) or 2 * expected[here].size < expected.size:
                continue
            left = pair.between(expected[there], actual[here])
            # On the overlap alone: leaving out a wrong border is no cure.
            if is_cured(pair.measure, left) and is_cured(pair.between(expected[here], actual[here]), left):
                cures.append((left, down, right, axes))
    if not cures:
        return None
    left, down, right, axes = max(cures, key=lambda cure: closeness(cure[0]))
    remedy = (
        "Look for padding on the other side (SAME against explicit pads, or a Pad merged into a Conv or pool), "
        "or for a Resize with another coordinate mode."
    )
    moves = (
        f"{n:+} pixel{'s' * (abs(n) > 1)} along axis {axis}" for n, axis in zip((down, right), axes, strict=True) if n
    )
    return Explanation("pixel-shift", f"is shifted by {' and '.join(moves)}", remedy, left)


def _overlap(shape: Shape, down: int, right: int) -> tuple[slice, slice]:
    return slice(max(down, 0), shape[0] + min(down, 0)), slice(max(right, 0), shape[1] + min(right, 0))


def _errors(pair: Pair) -> Array:
    if pair.is_indices:
        return np.asarray(pair.expected != pair.actual, np.float64)
    return np.asarray(np.abs(np.subtract(pair.expected, pair.actual, dtype=np.float64)))


def _thresholds(pair: Pair, errors: Array) -> list[float]:
    """What counts as wrong: all beyond the tolerance; or, above noise, what is notable beside the worst."""
    limit = pair.tolerance.max_error
    exact = [limit * float(np.abs(pair.expected, dtype=np.float64).max())] if limit and not pair.is_indices else []
    return [*exact, _NOTABLE * float(errors.max()), max(4 * float(np.median(errors)), _NOTABLE * float(errors.max()))]


def at_the_border(pair: Pair) -> Explanation | None:
    errors = _errors(pair)
    # With fewer axes it is a table, and its first columns are no border.
    axes_pairs = planes(errors.shape) if errors.ndim >= 4 or np.squeeze(errors).ndim >= 3 else []
    for axes, threshold in itertools.product(axes_pairs, _thresholds(pair, errors)):
        wrong = np.moveaxis(errors, axes, (0, 1)).reshape(*(errors.shape[axis] for axis in axes), -1).max(2) > threshold
        height, width = wrong.shape
        if wrong[height // 2, width // 2]:
            continue
        # Measured across the middle, where the bands along the other sides do not reach.
        rows = wrong[:, width // 2 - width // 8 : width // 2 + width // 8 + 1].mean(1) > _MIN_SPREAD
        columns = wrong[height // 2 - height // 8 : height // 2 + height // 8 + 1].mean(0) > _MIN_SPREAD
        bands = [int(np.argmin(line)) for line in (rows, rows[::-1], columns, columns[::-1])]
        used = {axes[side // 2] for side, band in enumerate(bands) if band}
        if not all(used.intersection(other) for other in axes_pairs):
            continue  # In the other layout these are the first or last channels.
        border = np.ones_like(wrong)
        border[bands[0] : height - bands[1], bands[2] : width - bands[3]] = False
        if not 0 < border.mean() <= _MAX_BORDER_SHARE or wrong[border].mean() < _MIN_SPREAD:
            continue
        mask = border.reshape([size if axis in axes else 1 for axis, size in enumerate(errors.shape)])
        if left := pair.cured_by(np.where(mask, pair.expected, pair.actual)):
            sides = ", ".join(f"{s} {n}" for s, n in zip(("top", "bottom", "left", "right"), bands, strict=True) if n)
            remedy = (
                "The two sides pad differently. Look at the pad value and mode, at count_include_pad and ceil_mode "
                "of a pool, and for a mean or BatchNormalization that was folded into a padded Conv."
            )
            claim = f"is wrong only at the border (in pixels: {sides})"
            return Explanation("border-errors", claim, remedy, left, "place")
    return None


def in_some_columns(pair: Pair) -> Explanation | None:
    errors = _errors(pair)
    axes = [axis for axis, size in enumerate(errors.shape) if size > 1 and errors.size // size >= _MIN_ROWS]
    if (channels := pair.measure.channels) is not None:
        wrong = np.isin(np.arange(errors.shape[channels.axis]), channels.indices)
        hint = ""
        if np.abs(pair.expected.compress(wrong, channels.axis)).max() <= 1 < np.abs(pair.expected).max():
            hint = " If they hold scores: one 8-bit scale for them and the coordinates rounds them away."
        return _columns(pair, channels.axis, wrong, hint)
    for threshold, axis in itertools.product(_thresholds(pair, errors), sorted(axes, key=errors.shape.__getitem__)):
        table = np.moveaxis(errors, axis, 0).reshape(errors.shape[axis], -1) > threshold
        wrong = np.asarray(table.any(1))
        is_spread = wrong.any() and not wrong.all() and table[wrong].mean() >= _MIN_SPREAD
        if is_spread and table.sum() >= _MIN_ROWS and (found := _columns(pair, axis, wrong)):
            return found
    return None


def _columns(pair: Pair, axis: int, wrong: Array, hint: str = "") -> Explanation | None:
    mask = wrong.reshape([-1 if at == axis else 1 for at in range(pair.expected.ndim)])
    left = pair.cured_by(np.where(mask, pair.expected, pair.actual))
    # Columns of small numbers have small errors, however wrong they are.
    rest = pair.between(pair.expected.compress(~wrong, axis), pair.actual.compress(~wrong, axis))
    if not left or not (rest.matches or is_cured(pair.measure, rest)):
        return None
    numbers = np.flatnonzero(wrong).tolist()
    if len(numbers) == 4 and numbers[-1] - numbers[0] == 3 and not hint:
        hint = " Four columns are usually a box: check its anchors, strides, variances and the image size."
    remedy = f"Look at what computes those entries alone, such as one input of a Concat.{hint}"
    ranges = Channels(axis, tuple(numbers)).ranges
    claim = f"is wrong only in {len(numbers)} of the {len(wrong)} entries of axis {axis}: {ranges}"
    return Explanation("some-columns", claim, remedy, left, "place")
