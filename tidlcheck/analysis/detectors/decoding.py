"""The ways in which a detector turns its heads into boxes. All sizes are in pixels of the input, x before y."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tidlcheck.graph import Array

Coding: TypeAlias = Literal["yolov3", "yolov5", "yolox", "distances", "sides", "offsets", "offsets-yx"]
"""`distances` is the distribution of YOLOv8, v9 and v11, and `sides` are YOLO26's four distances as plain numbers.
`offsets` from an anchor are SSD's and RetinaNet's."""
Scores: TypeAlias = Literal["sigmoid", "softmax"]
Pair: TypeAlias = tuple[float, float]
BINS = 16
"""Of each side's distribution."""


@dataclass(frozen=True)
class Level:
    heads: tuple[str, ...]
    """One tensor that holds all; or boxes and classes; or boxes, objectness and classes."""
    cells: tuple[int, int]
    step: Pair
    origin: Pair
    """Where the first cell's box is measured from."""
    anchors: tuple[Pair, ...]
    """Where a coding has none, one of the step's size."""


@dataclass(frozen=True)
class Decoding:
    coding: Coding
    image: tuple[int, int]
    levels: tuple[Level, ...]
    classes: int
    scores: Scores = "sigmoid"
    variances: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    """The factors on the offsets of x, y, width and height."""
    background: int | None = None
    """The class that is none. Only a softmax has one, and the graph may not say which."""


def grid_level(
    heads: tuple[str, ...],
    cells: tuple[int, int],
    image: tuple[int, int],
    offset: float,
    anchors: tuple[Pair, ...] = (),
) -> Level:
    """A level whose cells share the image evenly."""
    step = (image[0] / cells[0], image[1] / cells[1])
    return Level(heads, cells, step, (offset * step[0], offset * step[1]), anchors or (step,))


def box_channels(coding: Coding) -> int:
    return 4 * BINS if coding == "distances" else 4


def decode(decoding: Decoding, level: Level, anchors: Array, cells: Array, raw: Array) -> Array:
    """Rows of centre x, centre y, width and height, for rows of anchor numbers, cells and raw values."""
    step, sizes = np.array(level.step), np.array(level.anchors)[anchors]
    base = cells * step + level.origin
    if decoding.coding in ("distances", "sides"):
        sides = raw
        if decoding.coding == "distances":
            weights = np.exp(raw.reshape(-1, 4, BINS))
            sides = weights @ np.arange(BINS) / weights.sum(-1)
        return np.hstack([base + (sides[:, 2:] - sides[:, :2]) / 2 * step, (sides[:, 2:] + sides[:, :2]) * step])
    squashed = 1 / (1 + np.exp(-raw))
    if decoding.coding == "yolov3":
        return np.hstack([base + squashed[:, :2] * step, np.exp(raw[:, 2:]) * sizes])
    if decoding.coding == "yolov5":
        return np.hstack([base + (2 * squashed[:, :2] - 0.5) * step, (2 * squashed[:, 2:]) ** 2 * sizes])
    if decoding.coding == "yolox":
        return np.hstack([base + raw[:, :2] * step, np.exp(raw[:, 2:]) * sizes])
    offsets = (raw[:, [1, 0, 3, 2]] if decoding.coding == "offsets-yx" else raw) * decoding.variances
    return np.hstack([base + offsets[:, :2] * sizes, np.exp(offsets[:, 2:]) * sizes])


def box_error(expected: Array, actual: Array) -> float:
    """The largest difference, as a share of the box's own size."""
    with np.errstate(all="ignore"):
        errors = np.abs(expected - actual) / np.tile(np.maximum(np.abs(expected[:, 2:]), 1), 2)
    return float(np.nan_to_num(errors, nan=np.inf).max(initial=0))


def disagreement(one: Decoding, other: Decoding) -> float:
    """How far two decodings of the same heads put a box apart, as a share of its size."""
    others = {level.heads: level for level in other.levels}
    if set(others) != {level.heads for level in one.levels} or box_channels(one.coding) != box_channels(other.coding):
        return np.inf
    worst, rng = 0.0, np.random.default_rng(0)
    for level in one.levels:
        if len(level.anchors) != len(others[level.heads].anchors):
            return np.inf
        anchors = np.repeat(np.arange(len(level.anchors)), 4)
        cells = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (len(level.anchors), 1)) * (np.array(level.cells) - 1)
        raw = rng.uniform(-0.5, 0.5, (len(anchors), box_channels(one.coding)))
        with np.errstate(all="ignore"):
            boxes = decode(one, level, anchors, cells, raw), decode(other, others[level.heads], anchors, cells, raw)
        worst = max(worst, box_error(*boxes))
    return worst
