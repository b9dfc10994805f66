"""The decoding that explains the boxes which a tail was seen to make."""

from collections.abc import Iterator

import numpy as np

from tidlcheck.analysis.detectors.decoding import Coding, Decoding, Level, box_error, decode, grid_level
from tidlcheck.analysis.detectors.probe import HeadLayout, Sighting
from tidlcheck.graph import Array

_TOLERANCE = 2e-3
_NORMALISED = 1.5
"""No centre lies beyond this where boxes are shares of the image."""


def fit(seen: Sighting, layout: HeadLayout, image: tuple[int, int]) -> Decoding | None:
    for at_rest, moved in zip(_readings(seen.at_rest), _readings(seen.moved), strict=True):
        if not np.isfinite(moved).all():
            continue
        has_sizes = (at_rest[:, 2:] > 0).all() and (moved[:, 2:] > 0).all()
        unit = np.tile(image, 2) if np.abs(at_rest[:, :2]).max() <= _NORMALISED else 1
        boxes = Sighting(seen.levels, seen.anchors, seen.cells, seen.raw, at_rest * unit, moved * unit)
        for coding in codings_for(layout):
            # Plain distances of zero make a box without size, and negative ones turn it inside out.
            if coding != "sides" and not has_sizes:
                continue
            if _explains(decoding := _decoding(coding, boxes, layout, image), boxes):
                return decoding
    return None


def codings_for(layout: HeadLayout) -> tuple[Coding, ...]:
    if layout.has_objectness:
        return "yolov5", "yolov3", "yolox"
    if layout.box_channels != 4:
        return ("distances",)
    if set(layout.anchors) == {1}:
        return "offsets", "offsets-yx", "sides"
    return "offsets", "offsets-yx"


def _readings(boxes: Array) -> Iterator[Array]:
    """As centre and size, if the four numbers are those, or two corners; with x first, or y."""
    for ordered in (boxes, boxes[:, [1, 0, 3, 2]]):
        yield ordered
        yield np.hstack([(ordered[:, :2] + ordered[:, 2:]) / 2, ordered[:, 2:] - ordered[:, :2]])


def _decoding(coding: Coding, seen: Sighting, layout: HeadLayout, image: tuple[int, int]) -> Decoding:
    levels = []
    for index, heads in enumerate(layout.levels):
        names, cells = tuple(head.tensor for head in heads), (heads[0].shape[3], heads[0].shape[2])
        here = seen.levels == index
        sizes = (seen.at_rest[here & (seen.anchors == at), 2:].mean(0) for at in range(layout.anchors[index]))
        anchors = tuple((float(width), float(height)) for width, height in sizes)
        if coding in ("distances", "sides"):
            levels.append(grid_level(names, cells, image, 0.5))
        elif layout.has_objectness:
            levels.append(grid_level(names, cells, image, 0, anchors))
        else:
            x, y = (_line(seen.cells[here, axis], seen.at_rest[here, axis], image[axis]) for axis in (0, 1))
            levels.append(Level(names, cells, (x[0], y[0]), (x[1], y[1]), anchors))
    if not coding.startswith("offsets"):
        return Decoding(coding, image, tuple(levels), layout.classes)
    sizes_at_rest = seen.at_rest[:, 2:]
    moves = np.hstack([(seen.moved - seen.at_rest)[:, :2] / sizes_at_rest, np.log(seen.moved[:, 2:] / sizes_at_rest)])
    variances = np.median(moves / (seen.raw[:, [1, 0, 3, 2]] if coding == "offsets-yx" else seen.raw), axis=0)
    return Decoding(coding, image, tuple(levels), layout.classes, variances=tuple(map(float, variances)))


def _line(cells: Array, centres: Array, length: int) -> tuple[float, float]:
    """Step and origin. One cell does not show a step, and needs none."""
    if np.ptp(cells) == 0:
        return float(length), float(centres.mean() - cells[0] * length)
    step, origin = np.polyfit(cells, centres, 1)
    return float(step), float(origin)


def _explains(decoding: Decoding, seen: Sighting) -> bool:
    for index, level in enumerate(decoding.levels):
        here = seen.levels == index
        for raw, boxes in ((seen.raw * 0, seen.at_rest), (seen.raw, seen.moved)):
            expected = decode(decoding, level, seen.anchors[here], seen.cells[here], raw[here])
            if box_error(expected, boxes[here]) > _TOLERANCE:
                return False
    return True
