"""Whether the boxes of TIDL's detection layer are those that a detector's heads hold."""

from dataclasses import dataclass

import numpy as np

from tidlcheck.analysis.detectors.decoding import Decoding, Level, box_channels, decode
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.read import Block, decoding_of

_BEST_BOXES = 20
"""Of each frame."""
_SAME_OVERLAP = 0.7
_SAME_SCORE = 0.1


@dataclass(frozen=True)
class Matches:
    matched: int
    total: int


def count_matches(block: Block, heads: Frame, outputs: Frame) -> Matches | None:
    """Each of TIDL's best boxes must be among the decoded ones, and the best of those must not be missing.

    Which of two near boxes survives suppression is chance, so that is not compared. None for a form that is not known.
    """
    cells = {name: (values.shape[-1], values.shape[-2]) for name, values in heads.items()}
    decoding = decoding_of(block, cells)
    rows = _rows(list(outputs.values()))
    if decoding is None or rows is None or any(values.shape[0] != 1 for values in heads.values()):
        return None
    with np.errstate(all="ignore"):
        levels = [_candidates(block, decoding, level, heads) for level in decoding.levels]
    boxes = np.concatenate([boxes for boxes, _ in levels])
    scores = np.concatenate([scores for _, scores in levels])
    after = block.fields.detection_output_param
    if after.background_label_id >= 0:
        scores[:, after.background_label_id] = 0

    rows = rows[rows[:, 4] > 0]
    rows = rows[np.argsort(-rows[:, 4])][:_BEST_BOXES]
    matched = 0
    for *box, score, label in rows:
        if 0 <= label < decoding.classes:
            is_as_likely = np.abs(scores[:, int(label)] - score) <= _SAME_SCORE
            matched += bool(np.any(_overlaps(boxes[is_as_likely], np.array(box), decoding.image) >= _SAME_OVERLAP))
    best_found = rows[:, 4].max(initial=after.confidence_threshold)
    if scores.max() > best_found + _SAME_SCORE:
        return Matches(0, max(len(rows), 1))
    return Matches(matched, len(rows))


def _rows(outputs: list[Array]) -> Array | None:
    """Left, top, right, bottom, score and label, from one output or from TIDL's two."""
    if len(outputs) == 1 and outputs[0].shape[-1] == 6:
        return outputs[0].reshape(-1, 6)
    if len(outputs) == 2 and outputs[0].size == 5 * outputs[1].size:
        return np.column_stack([outputs[0].reshape(-1, 5), outputs[1].ravel()])
    return None


def _candidates(block: Block, decoding: Decoding, level: Level, heads: Frame) -> tuple[Array, Array]:
    """For each anchor of each cell: the box's corners, and each class's score."""
    columns, rows = level.cells
    count = len(level.anchors)
    values = np.hstack([_by_anchor(heads[name], count) for name in level.heads]).astype(np.float64)
    anchors, y, x = np.indices((count, rows, columns)).reshape(3, -1)
    width = box_channels(decoding.coding)
    centred = decode(decoding, level, anchors, np.column_stack([x, y]), values[:, :width])
    corners = np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])
    logits = values[:, width:]
    if block.kind == "tidl_yolo":
        return corners, _sigmoid(logits[:, :1]) * _sigmoid(logits[:, 1 : 1 + decoding.classes])
    if block.fields.score_converter == meta_arch_facts().enums["Scores"]["SOFTMAX"]:
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return corners, weights / weights.sum(axis=1, keepdims=True)
    return corners, _sigmoid(logits)


def _by_anchor(head: Array, anchors: int) -> Array:
    """A row for each anchor of each cell."""
    values = head.reshape(anchors, -1, head.shape[-2] * head.shape[-1])
    return values.transpose(0, 2, 1).reshape(-1, values.shape[1])


def _sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def _overlaps(boxes: Array, box: Array, image: tuple[int, int]) -> Array:
    """Intersection over union, of the parts inside the image, since TIDL may clip."""
    boxes = np.clip(boxes, 0, image * 2)
    box = np.clip(box, 0, image * 2)
    shared = np.clip(np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]), 0, None).prod(axis=1)
    union = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod() - shared
    return np.asarray(shared / np.maximum(union, np.finfo(np.float32).tiny))
