"""Joining and repeating: Concat, Tile and Expand."""

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require


@rewrite(
    "plain-concats",
    cures=["concat-form", "operand-count", "rank-limit", "unknown-shape", "outer-concat"],
    ops=["Concat"],
    priority=20,
)
def plain_concats(match: Match) -> Build:
    """Concatenate along an inner axis, nesting so that each node has few inputs and one constant at most."""
    require_float(match)
    axis = match.attr("axis") % len(fixed_shape(match, match.node.output))
    parts = [name for name in match.node.inputs if 0 not in known(match.type_of(name).shape)]
    require(any(name not in match.graph.constants for name in parts), "all its inputs are constant")
    is_shape_at_fault = match.finding.name == "unknown-shape"
    require(not is_shape_at_fault or len(parts) < len(match.node.inputs), "none of its inputs is empty")
    return lambda b: b.replace(Layout(match, b).join(parts, axis))


@rewrite("tile-as-concat", cures=["unsupported-operator"], ops=["Tile"], priority=10)
def tile_as_concat(match: Match) -> Build:
    """Write Tile as Concats of copies."""
    require(match.constant(1), "its repeats are computed while the model runs")
    require_float(match)
    shape, result = shapes(match)

    def build(b: Builder) -> None:
        layout, x = Layout(match, b), match.node.inputs[0]
        for axis in reversed(range(len(shape))):
            x = layout.repeat(x, axis, result[axis] // shape[axis])
        b.replace(x)

    return build


@rewrite("plain-expand", cures=["rank-limit", "broadcast-shape", "unsupported-operator"], ops=["Expand"], priority=10)
def plain_expand(match: Match) -> Build:
    """Expand at a lower rank."""
    require(match.constant(1), "its shape is computed while the model runs")
    require_float(match)
    _, result = shapes(match)
    return lambda b: b.replace(Layout(match, b).expand(match.node.inputs[0], result))
