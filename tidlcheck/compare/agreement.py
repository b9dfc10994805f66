"""Whether two runs come to the same decisions: the same top class, or the same mask.

Arrays have the frames on their first axis. What an output holds is told from its shape and its values.
"""

from typing import Literal

import msgspec
import numpy as np

from tidlcheck.graph import Array

_MIN_MASK_SIDE = 8
_MAX_MASK_CLASSES = 200
_MIN_LOGITS = 5
"""A shorter vector that does not sum to 1 is as likely a box or a pose."""
_MAX_COMMONEST_SHARE = 0.75
_MASK_THRESHOLD = 0.5


class Agreement(msgspec.Struct, frozen=True):
    """How many of the reference's decisions the candidate shares."""

    kind: Literal["top-1", "mask", "labels", "detections"]
    agreeing: int
    total: int
    """Frames for `top-1`, pixels for `mask`, values for `labels`, and the reference's detections."""
    invented: int = 0
    """Detections that only the candidate has."""
    is_telling: bool = False
    """Whether these decisions are plainly what the output is for, and vary enough for agreement to mean something."""

    @property
    def share(self) -> float:
        return self.agreeing / max(self.total + self.invented, 1)


def top_1_agreement(expected: Array, actual: Array) -> Agreement | None:
    """For an output that is one vector a frame."""
    if sum(size > 1 for size in expected.shape[1:]) != 1:
        return None
    if expected.ndim == 4 and expected.shape[3] == 1:
        # [1, N, 1] is one score for each anchor or step.
        return None
    expected = expected.reshape(len(expected), -1)
    if expected.shape[1] < _MIN_LOGITS and not _are_probabilities(expected):
        return None
    classes = expected.argmax(1)
    agreeing = np.count_nonzero(classes == actual.reshape(expected.shape).argmax(1))
    return Agreement("top-1", int(agreeing), len(classes), is_telling=_vary(classes))


def mask_agreement(expected: Array, actual: Array) -> Agreement | None:
    """For an output that is an image of class scores. A mask of one channel is counted where either run sets it."""
    if expected.ndim != 5:
        return None
    expected = expected.reshape(-1, *expected.shape[2:])
    actual = actual.reshape(expected.shape)
    if expected.shape[3] < min(expected.shape[1:3]):
        expected, actual = np.moveaxis(expected, 3, 1), np.moveaxis(actual, 3, 1)
    channels, *sides = expected.shape[1:]
    if min(sides) < _MIN_MASK_SIDE or channels > _MAX_MASK_CLASSES:
        return None
    if channels == 1:
        wanted, got = expected > _MASK_THRESHOLD, actual > _MASK_THRESHOLD
        if expected.min() < 0 or expected.max() > 1 or not wanted.any():
            return None
        return Agreement("mask", int((wanted & got).sum()), int((wanted | got).sum()))
    classes = expected.argmax(1)
    agreeing = np.count_nonzero(classes == actual.argmax(1))
    # Logits cannot be told from a picture or a feature map, whose largest channel decides nothing.
    is_telling = _are_probabilities(expected) and _vary(classes)
    return Agreement("mask", int(agreeing), classes.size, is_telling=is_telling)


def _are_probabilities(values: Array) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(1), 1, atol=1e-3))


def _vary(classes: Array) -> bool:
    """A network that always gives one class agrees with anything that keeps its bias."""
    return bool(np.bincount(classes.ravel()).max() <= _MAX_COMMONEST_SHARE * classes.size)
