"""A decoding for heads that leave the graph raw, from their shapes and from what the user says."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from tidlcheck.analysis.detectors.decoding import Coding, Decoding, Pair, grid_level
from tidlcheck.analysis.detectors.find import Detector, layouts
from tidlcheck.analysis.detectors.fit import codings_for
from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.keywords import DetectorFamily

_CODINGS: dict[str, Coding] = {
    "yolov3": "yolov3",
    "yolov5": "yolov5",
    "yolov7": "yolov5",
    "yolox": "yolox",
    "yolov8": "distances",
    "ssd": "offsets",
    "retinanet": "offsets",
}
_MOST_DETECTIONS = 2**16 - 1
_LARGEST_ANCHOR = 1e6
_SSD_VARIANCES = (0.1, 0.1, 0.2, 0.2)


@dataclass(frozen=True)
class DetectorOptions:
    """What a graph may not hold. The thresholds and the background also override one that does."""

    detector: DetectorFamily | None = None
    anchors: Sequence[Sequence[Pair]] = ()
    """Widths and heights in pixels, for each level from the largest."""
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_detections: int | None = None
    background: int | None = None

    def __post_init__(self) -> None:
        if self.detector is not None and self.detector not in get_args(DetectorFamily):
            raise unknown_name("detector", str(self.detector), get_args(DetectorFamily))
        for name, threshold in (("score_threshold", self.score_threshold), ("iou_threshold", self.iou_threshold)):
            if threshold is not None and not 0 <= threshold <= 1:
                raise SettingsError(f"{name} is {threshold}; it must be from 0 to 1")
        if self.max_detections is not None and not 1 <= self.max_detections <= _MOST_DETECTIONS:
            raise SettingsError(f"max_detections is {self.max_detections}; it must be from 1 to {_MOST_DETECTIONS}")
        for level in self.anchors:
            if not all(len(size) == 2 and 0 < min(size) <= max(size) < _LARGEST_ANCHOR for size in level):
                raise SettingsError("each anchor must be a width and a height in pixels, above 0")


def family_by_shape(detector: Detector) -> DetectorFamily | None:
    """The two families that have no anchors are told by their heads."""
    for layout in layouts(detector.levels) if detector.levels else ():
        if len(layout.levels[0]) == 3:
            return "yolox"
        if layout.box_channels != 4:
            return "yolov8"
    return None


def assumed(detector: Detector, family: DetectorFamily, anchors: Sequence[Sequence[Pair]]) -> Decoding:
    coding = _CODINGS[family]
    is_anchored = family not in ("yolox", "yolov8")
    if is_anchored and not anchors:
        raise SettingsError('the graph holds no anchors; give them for each level, as --anchors "10,13 16,30; 30,61"')
    counts = [len(level) for level in anchors] if is_anchored else [1] * len(detector.levels)
    fitting = (found for found in layouts(detector.levels) if coding in codings_for(found) and found.anchors == counts)
    if not detector.levels or (layout := next(fitting, None)) is None:
        seen = "; ".join("+".join(str(head.channels) for head in level) for level in detector.levels)
        raise SettingsError(f"the heads are not those of {family} with {counts} anchors: their channels are {seen}")
    offset = 0.5 if family in ("ssd", "yolov8") else 0
    levels = tuple(
        grid_level(
            tuple(head.tensor for head in heads),
            (heads[0].shape[3], heads[0].shape[2]),
            detector.image,
            offset,
            tuple(anchors[at]) if is_anchored else (),
        )
        for at, heads in enumerate(layout.levels)
    )
    decoding = Decoding(coding, detector.image, levels, layout.classes)
    return dataclasses.replace(decoding, scores="softmax", variances=_SSD_VARIANCES) if family == "ssd" else decoding
