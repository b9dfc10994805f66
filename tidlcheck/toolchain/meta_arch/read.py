"""The file, parsed by protobuf under a schema of our own, and the decoding that TIDL makes of its numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from google.protobuf import text_format

from tidlcheck.analysis.detectors.decoding import Coding, Decoding, Level, Pair, grid_level
from tidlcheck.formats.messages import declare
from tidlcheck.toolchain.facts import meta_arch_facts

Cells = Mapping[str, tuple[int, int]]
"""Columns and rows, by head."""
PLANAR_BLOCKS = ("caffe_ssd", "tidl_yolo", "tidl_retinanet")


class Unparsable(Exception):
    pass


@cache
def file_class() -> Any:
    return declare("tidlcheck.meta_arch", meta_arch_facts().messages, meta_arch_facts().enums)["File"]


@dataclass(frozen=True)
class Block:
    kind: str
    fields: Any

    @property
    def levels(self) -> list[tuple[str, ...]]:
        if self.kind == "tidl_yolo":
            return [(head.input,) for head in self.fields.yolo_param]
        return list(zip(self.fields.box_input, self.fields.class_input, strict=False))

    @property
    def heads(self) -> list[str]:
        if self.kind == "tidl_yolo":
            return [name for (name,) in self.levels]
        lists = (getattr(self.fields, f"{role}_input", ()) for role in ("box", "class", "reg", "dir"))
        return [getattr(entry, "name", entry) for entries in lists for entry in entries]

    @property
    def coding(self) -> Coding | None:
        by_number = {meta_arch_facts().enums["Coding"][word]: name for name, word in meta_arch_facts().codings.items()}
        coding = by_number.get(self.fields.detection_output_param.code_type)
        if coding == "distances" and getattr(self.fields, "prior_box_param", None):
            # Priors make it an SSD, and only YOLOv8's type takes the mean of a distribution first.
            return "sides"
        return cast(Coding | None, coding)

    @property
    def scores(self) -> str:
        number = getattr(self.fields, "score_converter", meta_arch_facts().enums["Scores"]["SIGMOID"])
        return next(word.lower() for word, value in meta_arch_facts().enums["Scores"].items() if value == number)


def parse(data: bytes) -> list[Block]:
    """Raises Unparsable where TI's reader would stop."""
    if b"\0" in data:
        raise Unparsable("it is not plain text (UTF-16?); save it as UTF-8")
    if data.startswith(b"\xef\xbb\xbf"):
        raise Unparsable("it starts with a byte order mark, on which TI's reader stops; save it without one")
    try:
        root = text_format.Parse(data.decode(errors="replace"), file_class()())
    except (text_format.ParseError, RecursionError) as error:
        raise Unparsable("line " + re.sub(r'Message type "[\w.]+"', "the block", str(error))[:300]) from error
    if missing := root.FindInitializationErrors():
        raise Unparsable(f"it lacks {', '.join(missing)}")
    return blocks_of(root)


def blocks_of(root: Any) -> list[Block]:
    return [
        Block(field.name, entry) for field, entries in root.ListFields() if field.name != "name" for entry in entries
    ]


def decoding_of(block: Block, cells: Cells) -> Decoding | None:
    """None for a coding that we do not model. The block's counts must be in order."""
    fields, coding = block.fields, block.coding
    if coding is None:
        return None
    image, variances = (fields.in_width, fields.in_height), (1.0, 1.0, 1.0, 1.0)
    places = [(heads, cells[heads[0]]) for heads in block.levels]
    if block.kind == "tidl_yolo":
        anchors = [_yolo_anchors(head, image) for head in fields.yolo_param]
        levels = [grid_level(*place, image, 0, sizes) for place, sizes in zip(places, anchors, strict=True)]
    elif block.kind == "tidl_retinanet":
        levels = [_octave_level(fields, *place, image) for place in places]
        variances = (1 / fields.x_scale, 1 / fields.y_scale, 1 / fields.width_scale, 1 / fields.height_scale)
    elif coding == "distances":
        levels = [grid_level(*place, image, 0.5) for place in places]
    else:
        levels = [
            _prior_level(prior, *place, image) for place, prior in zip(places, fields.prior_box_param, strict=False)
        ]
        variances = tuple(fields.prior_box_param[0].variance[:4]) or variances
    if coding == "offsets-yx":
        variances = (variances[1], variances[0], variances[3], variances[2])
    return Decoding(coding, image, tuple(levels), fields.detection_output_param.num_classes, variances=variances)


def _yolo_anchors(head: Any, image: tuple[int, int]) -> tuple[Pair, ...]:
    """A size up to 1 is a share of the image."""
    sizes = zip(head.anchor_width, head.anchor_height, strict=True)
    return tuple((w if w > 1 else w * image[0], h if h > 1 else h * image[1]) for w, h in sizes)


def _octave_level(fields: Any, heads: tuple[str, ...], cells: tuple[int, int], image: tuple[int, int]) -> Level:
    octaves = fields.anchor_param
    sides = [
        octaves.octave_base_scale * 2 ** (at / octaves.scales_per_octave) for at in range(octaves.scales_per_octave)
    ]
    roots = [math.sqrt(ratio) for ratio in octaves.aspect_ratio]
    # The second order also turns the ratio from height over width into its inverse.
    if fields.anchorbox_order:
        shapes = [(side * root, side / root) for side in sides for root in roots]
    else:
        shapes = [(side / root, side * root) for root in roots for side in sides]
    anchors = tuple((w * (image[0] // cells[0]), h * (image[1] // cells[1])) for w, h in shapes)
    step = (image[0] / cells[0], image[1] / cells[1])
    return Level(heads, cells, step, (fields.x_offset * step[0], fields.y_offset * step[1]), anchors)


def prior_sizes(prior: Any) -> list[Pair]:
    """For each smallest size: its square, the square between it and the largest, and then each other ratio."""
    ratios: list[float] = []
    for ratio in prior.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if prior.flip else [ratio]
    sizes: list[Pair] = []
    for at, side in enumerate(prior.min_size):
        # The importer drops the largest size's fraction.
        squares: Sequence[float] = [side, *(math.sqrt(side * int(most)) for most in prior.max_size[at : at + 1])]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
    return sizes


def _prior_level(prior: Any, heads: tuple[str, ...], cells: tuple[int, int], image: tuple[int, int]) -> Level:
    """A prior's sizes count in an image of its own, if it names one."""
    own = (prior.img_w or prior.img_size or image[0], prior.img_h or prior.img_size or image[1])
    x, y = image[0] / own[0], image[1] / own[1]
    step = ((prior.step_w or prior.step) * x, (prior.step_h or prior.step) * y)
    anchors = tuple((w * x, h * y) for w, h in prior_sizes(prior))
    return Level(heads, cells, step, (prior.offset * step[0], prior.offset * step[1]), anchors)
