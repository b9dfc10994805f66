"""A tensor inside a larger buffer: where it starts, and how far its rows and planes lie apart."""

import itertools
from collections.abc import Iterator

import numpy as np

from tidlcheck.graph import Array, format_shape
from tidlcheck.verification.diagnoses.explanation import Explanation
from tidlcheck.verification.reshaping import long_dims

_MAX_ROW = 256
_MIN_ROW = 3
_TRIES = 3


def paddings(expected: Array, actual: Array) -> Iterator[tuple[Explanation, Array]]:
    """Hypotheses, each with the values that it picks from the buffer."""
    wanted, flat = expected.squeeze().astype(np.float64), np.ascontiguousarray(actual).ravel()
    if wanted.size < 2:
        return
    for start, pitches in dict.fromkeys([*_by_shape(wanted, actual.squeeze()), *_by_search(wanted, flat)]):
        last = start + sum((size - 1) * pitch for size, pitch in zip(wanted.shape, pitches, strict=True))
        if start < 0 or min(pitches) < 1 or last >= flat.size:
            continue
        strides = [pitch * flat.itemsize for pitch in pitches]
        picked = np.lib.stride_tricks.as_strided(flat[start:], wanted.shape, strides, writeable=False)
        claim = (
            f"lies inside a padded buffer of {format_shape(actual.shape)}: its "
            f"{format_shape(long_dims(expected.shape))} values start at element {start}, "
            f"with pitches of {format_shape(pitches)}"
        )
        remedy = (
            "Step through the buffer by those pitches. TIDL gives the pads and the channel pitch of each output "
            "in its I/O descriptor."
        )
        yield Explanation("padded-buffer", claim, remedy), picked.reshape(expected.shape)


def _by_shape(wanted: Array, buffer: Array) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Padding at the ends, on both sides alike, or at the starts."""
    if buffer.ndim == wanted.ndim:
        pitches = tuple(int(np.prod(buffer.shape[axis + 1 :])) for axis in range(buffer.ndim))
        spare = np.subtract(buffer.shape, wanted.shape)
        for before in (spare * 0, spare // 2, spare) if spare.min() >= 0 else ():
            yield int(before @ pitches), pitches


def _by_search(wanted: Array, flat: Array) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Finds one row in the buffer, and then its neighbour along each axis. ReLU leaves many rows blank."""
    rows = wanted[..., :_MAX_ROW]
    if rows.shape[-1] < _MIN_ROW:
        return
    spread = rows.std(-1) / (np.abs(rows).max(-1) + 1e-30) * (np.count_nonzero(rows, -1))
    steps = [np.where(np.arange(size) + 1 < size, 1, -1) for size in spread.shape]
    worst = spread
    for axis, step in enumerate(steps):
        worst = np.minimum(worst, spread.take(np.arange(len(step)) + step, axis))
    anchor = np.array(np.unravel_index(int(np.argmax(worst)), spread.shape), int)
    values = flat.astype(np.float64)
    values = np.where(np.abs(values) < 1e30, values, 0)  # Pads may hold anything.
    moves = [np.eye(len(anchor), dtype=int)[axis] * step[anchor[axis]] for axis, step in enumerate(steps)]
    places = [_places(rows[tuple(anchor + move)], values) for move in (0, *moves)]
    for here, *neighbours in itertools.product(*places):
        pitches = [int((there - here) * move.sum()) for there, move in zip(neighbours, moves, strict=True)]
        if all(
            outer >= inner * n for outer, inner, n in zip(pitches, [*pitches, 1][1:], wanted.shape[1:], strict=True)
        ):
            yield here - int(anchor @ np.array(pitches, int)), (*pitches, 1)


def _places(row: Array, values: Array) -> list[int]:
    """By correlation, so that a row is found in quantised values too."""
    ones = np.ones(len(row))
    spread = np.correlate(values * values, ones) - np.correlate(values, ones) ** 2 / len(row)
    scores = np.correlate(values, row - row.mean()) / np.sqrt(np.where(spread > 1e-20, spread, np.inf))
    return [int(place) for place in np.argsort(-scores, kind="stable")[:_TRIES]]
