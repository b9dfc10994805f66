"""A scatter into an empty canvas, as lidar networks place their pillars."""

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float, resized, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require

_MARKER = 2.0**-10
"""Its scale is finer than that of any updates but the very smallest, so the scatter takes theirs."""


@rewrite("canvas-with-scale", ops=["ScatterND"], priority=40)
def canvas_with_scale(match: Match) -> Build:
    """Give a ScatterND's constant of zeros a spare column that is not zero, so that the updates keep their scale."""
    require_float(match)
    canvas = known(match.constant(0), "its data is computed while the model runs")
    require(match.attr("reduction", "none") == "none", "with a reduction, TIDL takes only a constant of zeros")
    shape, _ = shapes(match)
    _, indices, updates = match.node.inputs
    require(updates not in match.graph.constants, "its updates are constant")
    require(fixed_shape(match, indices)[-1] < len(shape), "it places single elements, not rows")
    require(not canvas.value().any(), "its data is not a constant of zeros")
    last, width = len(shape) - 1, shape[-1]

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        layout = Layout(match, b)
        wider = np.zeros(resized(shape, last, width + 1))
        wider[..., width] = _MARKER
        # TIDL makes this scatter's output signed, and would misread unsigned updates.
        signed = b.barrier(updates)
        axis = len(b.shape(updates)) - 1
        rows = layout.join([signed, layout.cut(signed, axis, 0, 1)], axis)
        b.replace(layout.cut(b.op("ScatterND", wider, indices, rows), last, 0, width))

    return build
