"""What kind of detector a graph is, and the numbers of its decoding and its suppression."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, takewhile

from tidlcheck.analysis.detectors.decoding import BINS, Decoding
from tidlcheck.analysis.detectors.fit import fit
from tidlcheck.analysis.detectors.heads import Head, find_heads, levels_of
from tidlcheck.analysis.detectors.probe import HeadLayout, Probe
from tidlcheck.analysis.detectors.suppression import Suppression, suppression_of
from tidlcheck.analysis.detectors.tail import Tail
from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.graph import UNKNOWN, Graph

_MAX_ANCHORS = 16
_MAX_HEAD_VALUES = 2**26
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Exp", "Pow", "Conv", "MatMul"})


@dataclass(frozen=True)
class Detector:
    image: tuple[int, int]
    levels: Sequence[Sequence[Head]]
    """Empty where the heads form no pyramid of like levels, as with YOLO's masks."""
    computes: bool
    """Whether the tail does arithmetic on the heads. If not, they leave the graph raw."""
    decoding: Decoding | None
    """None unless it was seen to give the graph's own boxes."""
    suppression: Suppression


def image_size(graph: Graph, inferred: InferredShapes) -> tuple[int, int] | None:
    """Width and height of the first input that is an image. A converter to ONNX may have left it as NHWC."""
    for shape in (inferred.types.get(name, UNKNOWN).shape or () for name in graph.inputs):
        if len(shape) == 4:
            return (shape[2], shape[1]) if graph.format != "onnx" or shape[3] <= 4 < shape[1] else (shape[3], shape[2])
    return None


def find_detector(graph: Graph, inferred: InferredShapes, cut_off: Graph | None = None) -> Detector | None:
    """None for a graph that shows no sign of being one. `cut_off` is its post-processing, if that is a second model."""
    image = image_size(graph, inferred)
    heads = find_heads(graph, inferred) if graph.format == "onnx" else []
    if image is None or not heads or any(len(head.shape) != 4 or 0 in head.shape for head in heads):
        return None
    levels = levels_of(heads)
    tensors = [head.tensor for head in heads]
    decoder, decoder_shapes = graph, inferred
    if cut_off is not None and set(cut_off.inputs).issuperset(tensors):
        decoder, decoder_shapes = cut_off, infer_shapes(cut_off)
    tail = Tail(decoder, decoder_shapes, tensors)
    computes = any(node.op in _ARITHMETIC for node in tail.nodes)
    is_small = sum(math.prod(head.shape) for head in heads) <= _MAX_HEAD_VALUES
    decoding = _decoding(tail, levels, image, decoder_shapes) if levels and computes and is_small else None
    if decoding is None and len({head.shape[2:] for head in heads}) < 2:
        return None
    if decoding is not None and _is_of_resized_image(graph, decoding, inferred):
        decoding = None
    return Detector(image, levels, computes, decoding, suppression_of(decoder, tail.nodes, decoder_shapes))


def _is_of_resized_image(graph: Graph, decoding: Decoding, inferred: InferredShapes) -> bool:
    """Whether the graph resizes its input first, as torchvision's can, and counts its anchors in the new pixels."""
    level = decoding.levels[0]
    extent = [step * cells for step, cells in zip(level.step, level.cells, strict=True)]
    for node in takewhile(lambda node: node.op != "Conv", graph.live_nodes):
        shape = inferred.types.get(node.output, UNKNOWN).shape or ()
        if node.op in ("Resize", "Upsample") and len(shape) == 4:
            return math.dist(extent, (shape[3], shape[2])) < math.dist(extent, decoding.image)
    return False


def _decoding(
    tail: Tail, levels: Sequence[Sequence[Head]], image: tuple[int, int], inferred: InferredShapes
) -> Decoding | None:
    sizes = {size for node in tail.nodes for size in inferred.types.get(node.output, UNKNOWN).dims or ()}
    for layout in layouts(levels):
        # Each anchor's channels are set apart somewhere in the tail, so their number shows in a shape.
        if len(levels[0]) == 1 and layout.anchors[0] > 1 and not sizes & {layout.classes + 5, layout.classes}:
            continue
        probe = Probe(tail, layout)
        if decoding := next(filter(None, (fit(seen, layout, image) for seen in probe.sightings())), None):
            scores, background = probe.scores()
            if scores == "sigmoid" or (scores and not layout.has_objectness):
                return dataclasses.replace(decoding, scores=scores, background=background)
    return None


def layouts(levels: Sequence[Sequence[Head]]) -> Iterator[HeadLayout]:
    """Every meaning that the numbers of channels allow."""
    if len(levels[0]) > 3:
        return
    for order in permutations(range(len(levels[0]))):
        ordered = [[level[at] for at in order] for level in levels]
        channels = [tuple(head.channels for head in level) for level in ordered]
        first, alike = channels[0], len(set(channels)) == 1
        if len(first) == 1:
            for count in sorted(range(1, _MAX_ANCHORS + 1), key=lambda count: count != 3):
                each = first[0] // count
                if each > 5 and all(total % each == 0 for (total,) in channels) and first[0] == each * count:
                    yield HeadLayout(ordered, [total // each for (total,) in channels], 4, each - 5)
        elif len(first) == 3:
            if alike and first[:2] == (4, 1):
                yield HeadLayout(ordered, [1] * len(levels), 4, first[2])
        else:
            if alike and first[0] == 4 * BINS:
                yield HeadLayout(ordered, [1] * len(levels), 4 * BINS, first[1])
            classes = 4 * first[1] // first[0]
            if all(boxes % 4 == 0 and scores == boxes // 4 * classes for boxes, scores in channels):
                counts = [boxes // 4 for boxes, _ in channels]
                if max(counts) <= _MAX_ANCHORS:
                    yield HeadLayout(ordered, counts, 4, classes)
