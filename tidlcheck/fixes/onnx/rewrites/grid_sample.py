"""GridSample's padding modes."""

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import may_be_non_finite
from tidlcheck.fixes.onnx.layout import require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, require


@rewrite("clamp-grid", cures=["attribute-value"], ops=["GridSample"], priority=10)
def clamp_grid(match: Match) -> Build:
    """Clamp or fold the grid into the image, so that zero padding does for border and reflection."""
    require_float(match)
    shape, _ = shapes(match)
    padding = match.attr("padding_mode", "zeros")
    require(padding != "zeros", "it pads with zeros already")
    require("cubic" not in match.attr("mode", ""), "cubic sampling reaches beyond the pixels next to a position")
    require(len(shape) == 4, "it does not sample a plane")
    # The positions of the outermost pixels' centres, x first.
    edge = np.ones(2) if match.attr("align_corners") else 1 - 1 / np.array(shape[:1:-1])

    def build(b: Builder) -> None:
        data, grid = match.node.inputs
        if padding == "reflection":
            # A triangle wave of period 4 that is the identity from -1 to 1.
            turns = b.op("Floor", b.op("Mul", b.op("Add", grid, 1.0), 0.25))
            grid = b.op("Sub", 1.0, b.op("Abs", b.op("Sub", b.op("Sub", grid, 1.0), b.op("Mul", turns, 4.0))))
        b.update(match.node, [data, b.op("Min", b.op("Max", grid, -edge), edge)], padding_mode="zeros")

    doubt = None
    if match.attr("mode") != "nearest" and may_be_non_finite(match.graph, match.node.inputs[0]):
        doubt = "its image may hold infinities or NaN, which a clamped position would take from a neighbour"
    elif match.attr("mode") == "nearest" and padding == "reflection":
        doubt = "folding the grid rounds it, which can pick the other pixel at a tie"
    return exact_unless(doubt, build)
