"""What TFLite's rewrites ask of a node."""

from tidlcheck.fixes.rewrite import Match, known, require
from tidlcheck.graph import Shape
from tidlcheck.graph.tflite import quantization


def require_float(match: Match, instead: str) -> None:
    """`instead` is what to do to a quantised model, where other nodes would round differently."""
    for name in match.node.reads + match.node.outputs:
        reason = f"it is quantised, and no rewrite would keep its bits; {instead} before converting"
        require(quantization(match.graph, name) is None, reason)
    require(match.type_of(match.node.output).dtype == "float32", "it does not compute in float32")
    known(match.out_shape())


def image_shape(match: Match, index: int = 0) -> Shape:
    shape = known(match.shape(index))
    require(len(shape) == 4, "its input does not have 4 dims")
    return shape
