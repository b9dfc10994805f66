"""Telling a detector's post-processing by the graph's structure alone, without running any of it."""

from collections.abc import Sequence

from tidlcheck.analysis.detectors.heads import Head, find_heads
from tidlcheck.analysis.detectors.suppression import with_nested
from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import UNKNOWN, Graph, Node

_DENSE = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "GridSample", "Resize", "Upsample"})
"""What a classifier, or a network for segmentation or flow, does with heads of several sizes."""
_BOX_WIDTHS = range(4, 8)
"""The length of a detection's row: its box, and perhaps a score, a label and an angle."""


def find_postprocessing(graph: Graph, inferred: InferredShapes) -> list[Node]:
    """The nodes that only turn a detector's heads into its detections. Empty if the graph is no detector."""
    heads = find_heads(graph, inferred)
    if not heads:
        return []
    backbone = set(region(graph, graph.inputs, [head.tensor for head in heads], inferred.types).nodes)
    nodes = [node for node in graph.live_nodes if node not in backbone and node.op != "Constant"]
    operators = {node.op for node in with_nested(nodes)}
    if "NonMaxSuppression" in operators:
        return nodes
    if "TopK" in operators and _picks_boxes(graph, heads, inferred):
        return nodes
    is_flattened = "Concat" in operators and not operators.isdisjoint(("Reshape", "Flatten"))
    if is_flattened and operators.isdisjoint(_DENSE) and _is_pyramid(heads, inferred):
        return nodes
    return []


def _picks_boxes(graph: Graph, heads: Sequence[Head], inferred: InferredShapes) -> bool:
    """A classifier's TopK follows one head, and gives no rows of boxes."""
    shapes = [inferred.types.get(name, UNKNOWN).dims or () for name in graph.outputs]
    return len(heads) > 1 and any(len(dims) > 1 and dims[-1] in _BOX_WIDTHS and dims[-2] != 1 for dims in shapes)


def _is_pyramid(heads: Sequence[Head], inferred: InferredShapes) -> bool:
    """Whether the heads are feature maps of several sizes. Dynamic sizes show only in the heads' depths."""
    shapes = [inferred.types.get(head.tensor, UNKNOWN).dims or () for head in heads]
    if any(len(dims) != 4 for dims in shapes):
        return False
    if all(isinstance(size, int) for dims in shapes for size in dims[2:]):
        return len({dims[2:] for dims in shapes}) > 1
    return len({head.depth for head in heads}) > 1
