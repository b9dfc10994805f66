"""How many of the reference's detections the candidate keeps.

A detector's output is a table with a box in its first four columns and scores behind it, or one table of each.
Arrays have the frames on their first axis.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tidlcheck.compare.agreement import Agreement
from tidlcheck.graph import Array

MIN_SCORE = 0.25
_MIN_PARTNER_SCORE = MIN_SCORE / 2
"""A detection just above the threshold is not lost by falling just below it."""
_MIN_OVERLAP = 0.5
_MOST_PER_FRAME = 300
_BOX = 4
_MIN_BOX_PIXELS = 8


class _Detections(NamedTuple):
    corners: Array
    scores: Array
    classes: Array
    class_scores: Array
    """Of every class, where the table has them. Otherwise it has no columns."""

    def take(self, rows: Array) -> "_Detections":
        return _Detections(self.corners[rows], self.scores[rows], self.classes[rows], self.class_scores[rows])


def detections_kept(expected: Array, actual: Array, others: Iterable[tuple[Array, Array]] = ()) -> Agreement | None:
    """`others` are the model's other outputs, among which a table of scores may find its boxes.

    None unless this looks like a detector's output, in which the reference finds something.
    """
    wanted, got = _table(expected), _table(actual)
    if wanted is None or got is None:
        return None
    has_objectness = expected.shape[-1] == wanted.shape[2]
    if wanted.min() >= 0 and wanted.max() <= 1:
        for pair in others:
            boxes, got_boxes = map(_table, pair)
            if boxes is not None and got_boxes is not None and boxes.shape == (*wanted.shape[:2], _BOX):
                return _of_separate_tables(np.dstack([boxes, wanted]), np.dstack([got_boxes, got]))
        return None
    if wanted.shape[2] <= _BOX or wanted[..., :_BOX].max() < _MIN_BOX_PIXELS:
        return None
    is_score = (wanted.min((0, 1)) >= 0) & (wanted.max((0, 1)) <= 1)
    score_count = int(np.argmin(np.append(is_score[_BOX:], False)))
    if not score_count:
        return None
    is_sorted = bool((np.diff(wanted[..., _BOX], axis=1) <= 0).all())
    if is_sorted and wanted.shape[2] > _BOX + 1:
        return _count(wanted, got, slice(_BOX, _BOX + 1), class_column=_BOX + 1)
    if has_objectness and score_count > 1:
        # YOLOv5 and its like have a row for each anchor, and multiply the class scores by the first score.
        wanted, got = wanted.copy(), got.copy()
        for table in (wanted, got):
            table[..., _BOX + 1 :] *= table[..., _BOX : _BOX + 1]
        return _count(wanted, got, slice(_BOX + 1, _BOX + score_count))
    return _count(wanted, got, slice(_BOX, _BOX + score_count))


def _of_separate_tables(wanted: Array, got: Array) -> Agreement | None:
    # After a Softmax, as in SSD, the first class is the background.
    has_background = np.allclose(wanted[..., _BOX:].sum(2), 1, atol=1e-3)
    return _count(wanted, got, slice(_BOX + 1 if has_background else _BOX, None))


def _table(values: Array) -> Array | None:
    """As frames, rows and columns. The longer axis holds the rows."""
    sizes = [size for size in values.shape[1:] if size > 1]
    if len(sizes) != 2 or values.dtype.kind != "f" or not values.size:
        return None
    table = values.reshape(len(values), *sizes)
    return table if sizes[0] >= sizes[1] else table.swapaxes(1, 2)


def _count(wanted: Array, got: Array, scores: slice, class_column: int | None = None) -> Agreement | None:
    has_corners = bool((wanted[..., 2:_BOX] >= wanted[..., :2]).mean() > 0.99)

    def read(table: Array) -> _Detections:
        boxes = table[:, :_BOX]
        if not has_corners:
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        class_scores = table[:, scores]
        if class_column is None:
            return _Detections(boxes, class_scores.max(1), class_scores.argmax(1), class_scores)
        return _Detections(boxes, class_scores.max(1), np.rint(table[:, class_column]), table[:, :0])

    kept = total = invented = 0
    for reference, candidate in zip(map(read, wanted), map(read, got), strict=True):
        has_partner = _have_partners(reference, candidate)
        kept += int(has_partner.sum())
        total += len(has_partner)
        invented += int((~_have_partners(candidate, reference)).sum())
    # The rows of a ranked table change places on the least noise, so that an SNR says nothing of it.
    return Agreement("detections", kept, total, invented, is_telling=class_column is not None) if total else None


def _have_partners(detections: _Detections, others: _Detections) -> Array:
    """For each of the best detections: whether the other run has one of its class in about its place."""
    best = np.argsort(-detections.scores, kind="stable")[:_MOST_PER_FRAME]
    detections = detections.take(best[detections.scores[best] >= MIN_SCORE])
    others = others.take(others.scores >= _MIN_PARTNER_SCORE)
    a, b = detections.corners[:, None], others.corners[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    union = (a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - shared
    if others.class_scores.shape[1]:
        # Of two classes that all but tie, either may come first.
        is_same_class = others.class_scores[:, detections.classes].T >= _MIN_PARTNER_SCORE
    else:
        is_same_class = detections.classes[:, None] == others.classes[None]
    return np.asarray(((shared >= _MIN_OVERLAP * union) & is_same_class).any(1))
