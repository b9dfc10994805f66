"""A decoding in the terms of the file. Each form is read back as TIDL would, and the closest is taken."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tidlcheck.analysis.detectors.decoding import Decoding, Level, Pair, disagreement
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.read import Block, decoding_of, file_class

EXACT, CLOSE = 1e-3, 0.06
"""Shares of a box's size. Anchors that were rounded to whole pixels, as torchvision's, are close."""
_FINER = 1000
"""A prior's own image is so much larger, where whole numbers would be too coarse."""
_SAME = 1e-3


class Expression(NamedTuple):
    """A block for a decoding. The errors are shares of a box's size."""

    block: Block
    read_back: Decoding | None
    """What TIDL makes of the block."""
    error: float
    error_with_its_anchors: float
    """What remains if the heads are rescaled to the block's anchors."""


def express(decoding: Decoding) -> list[Expression]:
    """The blocks that may stand for the decoding, with their heads, sizes and anchors. The closest comes first."""
    cells = {level.heads[0]: level.cells for level in decoding.levels}
    facts = meta_arch_facts()
    code_type = facts.codings["distances" if decoding.coding == "sides" else decoding.coding]
    expressions = []
    for block in _forms(decoding):
        fields = block.fields
        fields.in_width, fields.in_height = decoding.image
        # By number, as TI's protobuf takes no names here.
        fields.detection_output_param.code_type = facts.enums["Coding"][code_type]
        fields.detection_output_param.num_classes = decoding.classes
        if block.kind != "tidl_yolo":
            fields.box_input.extend(level.heads[0] for level in decoding.levels)
            fields.class_input.extend(level.heads[1] for level in decoding.levels)
            fields.score_converter = facts.enums["Scores"][decoding.scores.upper()]
        read_back = decoding_of(block, cells)
        error = math.inf if read_back is None else disagreement(decoding, read_back)
        remainder = error
        if read_back is not None and error < math.inf and decoding.coding.startswith("offsets"):
            remainder = disagreement(_with_anchors(decoding, [level.anchors for level in read_back.levels]), read_back)
        expressions.append(Expression(block, read_back, error, remainder))
    return sorted(expressions, key=lambda expression: max(expression.error, EXACT))


def _with_anchors(decoding: Decoding, anchors: Sequence[tuple[Pair, ...]]) -> Decoding:
    levels = (dataclasses.replace(level, anchors=sizes) for level, sizes in zip(decoding.levels, anchors, strict=True))
    return dataclasses.replace(decoding, levels=tuple(levels))


def _with_square_anchors(decoding: Decoding) -> Decoding:
    """Any number of squares can be written as priors."""
    sides = [[math.sqrt(width * height) for width, height in level.anchors] for level in decoding.levels]
    return _with_anchors(decoding, [tuple((side, side) for side in of_level) for of_level in sides])


def _new(kind: str) -> Block:
    return Block(kind, getattr(file_class()(), kind).add())


def _tidy(value: float) -> float:
    """Without the noise of float32."""
    return float(f"{round(value, 5):.5g}") + 0.0


def _forms(decoding: Decoding) -> Iterator[Block]:
    if decoding.coding == "distances":
        yield _new("caffe_ssd")
    elif decoding.coding == "sides":
        yield _priors(decoding, list(decoding.variances), 1)
    elif decoding.coding.startswith("yolo"):
        block = _new("tidl_yolo")
        for level in decoding.levels:
            head = block.fields.yolo_param.add(input=level.heads[0])
            for sizes, axis in ((head.anchor_width, 0), (head.anchor_height, 1)):
                shares = (size[axis] / (1 if size[axis] > 1 else decoding.image[axis]) for size in level.anchors)
                sizes.extend(map(_tidy, shares))
        yield block
    else:
        x, y, width, height = decoding.variances
        variances = [
            _tidy(value) for value in ((y, x, height, width) if "yx" in decoding.coding else (x, y, width, height))
        ]
        count = len(decoding.levels[0].anchors)
        octaves = [(order, scales) for order in (0, 1) for scales in range(count, 0, -1) if count % scales == 0]
        retina = [_octaves(decoding, variances, *form) for form in octaves] if min(variances) > 0 else []
        ssd = [_priors(decoding, variances, finer) for finer in (1, _FINER)]
        yield from (*ssd, *retina) if decoding.scores == "softmax" else (*retina, *ssd)
        yield _priors(_with_square_anchors(decoding), variances, 1)


def _octaves(decoding: Decoding, variances: list[float], order: int, scales: int) -> Block:
    block = _new("tidl_retinanet")
    fields = block.fields
    fields.x_scale, fields.y_scale, fields.width_scale, fields.height_scale = (_tidy(1 / value) for value in variances)
    first = decoding.levels[0]
    fields.x_offset, fields.y_offset = (_tidy(first.origin[axis] / first.step[axis]) for axis in (0, 1))
    fields.anchorbox_order = order
    # Rounding shows least on the largest anchors, so the last level whose cells share the image evenly is read.
    even = [level for level in decoding.levels if not any(decoding.image[a] % level.cells[a] for a in (0, 1))]
    level = (even or [first])[-1]
    strides = [max(decoding.image[axis] // level.cells[axis], 1) for axis in (0, 1)]
    shapes = [(width / strides[0], height / strides[1]) for width, height in level.anchors]
    by_ratio = np.reshape(shapes, (scales, -1, 2)).swapaxes(0, 1) if order else np.reshape(shapes, (-1, scales, 2))
    ratios = by_ratio[..., 0] / by_ratio[..., 1] if order else by_ratio[..., 1] / by_ratio[..., 0]
    fields.anchor_param.aspect_ratio.extend(map(_tidy, ratios.mean(1).tolist()))
    bases = np.sqrt(by_ratio.prod(2)) / 2 ** (np.arange(scales) / scales)
    fields.anchor_param.octave_base_scale = _tidy(float(bases.mean()))
    fields.anchor_param.scales_per_octave = scales
    return block


def _priors(decoding: Decoding, variances: list[float], finer: int) -> Block:
    block = _new("caffe_ssd")
    for level in decoding.levels:
        # A prior starts with a square. In an image of the right shape, the level's first anchor is one.
        width, height = level.anchors[0]
        own = (decoding.image[0] * finer, max(round(decoding.image[1] * finer * width / height), 1))
        x, y = (own[axis] / decoding.image[axis] for axis in (0, 1))
        prior = block.fields.prior_box_param.add(img_w=own[0], img_h=own[1], variance=variances, flip=False, clip=False)
        _add_sizes(prior, [(w * x, h * y) for w, h in level.anchors])
        offset = _offset(level)
        steps = (level.step[a] if level.cells[a] > 1 or not offset else level.origin[a] / offset for a in (0, 1))
        prior.step_w, prior.step_h = (_tidy(step * factor) for step, factor in zip(steps, (x, y), strict=True))
        prior.offset = offset
    return block


def _offset(level: Level) -> float:
    shown = (level.origin[axis] / level.step[axis] for axis in (0, 1) if level.cells[axis] > 1 and level.step[axis])
    return _tidy(next(shown, 0.5 if any(level.origin) else 0))


def _add_sizes(prior: Any, sizes: list[tuple[float, float]]) -> None:
    """Each smallest size has as many anchors: one or two squares, and then the other ratios."""
    is_square = [abs(w / h - 1) < _SAME for w, h in sizes]
    starts = [at for at in range(len(sizes)) if all(is_square) or at == 0 or (is_square[at] and not is_square[at - 1])]
    first = range(starts[1] if len(starts) > 1 else len(sizes))
    prior.min_size.extend(_tidy(sizes[at][0]) for at in starts)
    if len(first) > 1 and is_square[1]:
        seconds = (at for at in starts if at + 1 < len(sizes))
        prior.max_size.extend(round(sizes[at + 1][0] ** 2 / sizes[at][0]) for at in seconds)
    # The importer makes room for the ratios that are listed, and needs room for its own 1.
    prior.aspect_ratio.extend([_tidy(sizes[at][0] / sizes[at][1]) for at in first if not is_square[at]] or [1])
