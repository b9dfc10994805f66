"""Rows picked by a TopK, as DETRs pick their queries. TIDL has one form for it: a Gather by the indices as they are.

Only layers that move data keep the 32 bits of an index, so a selection whose indices are computed in any other way
is left alone.
"""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import RESHAPES, Layout, around, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, known, require
from tidlcheck.graph import Node, Shape

_REPEATS = frozenset({"Tile", "Expand"})
_NOT_FROM_TOP_K = "its indices are computed while the model runs, and are not a TopK's as they are"


@rewrite("select-rows", cures=["unsupported-operator"], ops=["GatherElements", "GatherND"], priority=20)
def select_rows(match: Match) -> Build:
    """Write GatherElements and GatherND that pick whole rows by a TopK's indices as a Gather."""
    require_float(match)
    axis, indices = _rows_of_elements(match) if match.node.op == "GatherElements" else _rows_of_tuples(match)
    return _gather(match, axis, indices)


@rewrite("select-from-table", cures=["gather-form"], ops=["Gather"], priority=30)
def select_from_table(match: Match) -> Build:
    """Let a TopK's indices pick from a constant table, by joining it with a computed row that is never picked."""
    require_float(match)
    require(match.constant(0), "its data is not a constant table")
    return _gather(match, match.attr("axis", 0), match.node.inputs[1])


@rewrite("own-layer-for-top-k", ops=["TopK"], priority=20)
def own_layer_for_top_k(match: Match) -> Build:
    """Put Max(x, x) ahead of a TopK over one plane, so that TIDL narrows the range of that layer alone."""
    require_float(match)
    node, (shape, result) = match.node, shapes(match)
    scores, *rest = node.inputs
    is_one_plane = math.prod(shape[:-2]) == 1
    rows, size, inner = around(shape, match.attr("axis", -1))
    require(is_one_plane or inner == 1, "it runs down the columns of several planes")

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        if is_one_plane:
            b.update(node, [b.op("Max", scores, scores), *rest])
            return
        plane = b.reshape(scores, (rows, size))
        chosen = b.multi("TopK", b.op("Max", plane, plane), *rest, count=2, **{**node.attrs, "axis": 1})
        b.replace(*(b.reshape(part, result) for part in chosen))

    return build


def _producer(match: Match, tensor: str) -> Node | None:
    node = match.graph.producers.get(tensor)
    return node if node is not None and not node.domain and ("", node.op) not in match.graph.functions else None


def _rows_of_elements(match: Match) -> tuple[int, str]:
    """The axis of a GatherElements, and the list of indices that it repeats along all other axes."""
    shape, result = shapes(match)
    axis = match.attr("axis", 0)
    require(-len(shape) <= axis < len(shape), "its axis is out of range")
    axis %= len(shape)
    is_whole = result[:axis] == shape[:axis] and result[axis + 1 :] == shape[axis + 1 :]
    require(is_whole, "it picks from a part of its data only")
    indices = match.node.inputs[1]
    while (node := _producer(match, indices)) is not None and (node.op in _REPEATS or _wraps_nothing(match, node)):
        indices = node.inputs[0]
    listed = fixed_shape(match, indices)
    listed = (1,) * (len(shape) - len(listed)) + listed
    require(around(listed, axis) == (1, result[axis], 1), "it does not pick the same entries in every row")
    return axis, indices


def _rows_of_tuples(match: Match) -> tuple[int, str]:
    """The one axis along which a GatherND picks, and its indices. All axes before it must have one entry."""
    shape, _ = shapes(match)
    indices = match.node.inputs[1]
    tuples = fixed_shape(match, indices)
    axis = match.attr("batch_dims", 0) + tuples[-1] - 1
    require(math.prod(shape[:axis]) == 1, "it picks along several axes")
    if tuples[-1] == 1:
        return axis, indices
    joined = _producer(match, indices)
    if joined is None or joined.op != "Concat" or joined.attrs["axis"] % len(tuples) != len(tuples) - 1:
        raise Declined(_NOT_FROM_TOP_K)
    # The earlier coordinates can only address the one entry that there is.
    require(fixed_shape(match, joined.inputs[-1])[-1] == 1, _NOT_FROM_TOP_K)
    return axis, joined.inputs[-1]


def _wraps_nothing(match: Match, node: Node) -> bool:
    """For the Mod that PyTorch puts on indices to make negative ones positive."""
    if node.op != "Mod":
        return False
    modulus = match.at(node).scalar(1)
    top = _top_k(match, node.inputs[0], through=RESHAPES | _REPEATS)
    return top is not None and modulus is not None and modulus >= _candidates(match, top)


def _top_k(match: Match, indices: str, through: frozenset[str] = RESHAPES) -> Node | None:
    """The TopK whose indices these are, in the same order."""
    while (node := _producer(match, indices)) is not None:
        if node.op == "TopK":
            return node if node.outputs[1] == indices else None
        if node.op not in through and not _wraps_nothing(match, node):
            break
        indices = node.inputs[0]
    return None


def _candidates(match: Match, top: Node) -> int:
    """How many entries a TopK chooses from."""
    return around(fixed_shape(match, top.inputs[0]), top.attrs.get("axis", -1))[1]


def _gather(match: Match, axis: int, indices: str) -> Build:
    top = known(_top_k(match, indices), _NOT_FROM_TOP_K)
    shape, result = shapes(match)
    outer, size, inner = around(shape, axis)
    count = math.prod(fixed_shape(match, indices))
    table = match.constant(0)
    if table is not None:
        require(outer == 1, "it does not pick whole rows of its table")
        require(_candidates(match, top) <= size, "its table has fewer rows than the TopK chooses from")
        require(np.isfinite(table.value()).all(), "fixed point cannot hold the infinities of its table")

    def build(b: Builder) -> None:
        # Values are only moved: what is computed for a table's extra row reaches no result.
        b.edit.is_proven = True
        layout, data = Layout(match, b), match.node.inputs[0]
        picked = layout.view(top.outputs[1], [count])
        if table is None:
            b.replace(layout.gather(data, axis, picked, result))
            return
        largest = float(np.abs(table.value()).max())
        extra = _computed_row(layout, b, top.inputs[0], (1, inner), largest)
        rows = layout.join([layout.view(data, (size, inner)), extra], 0)
        b.replace(layout.gather(rows, 0, picked, result))

    return build


def _computed_row(layout: Layout, b: Builder, source: str, shape: Shape, largest: float) -> str:
    """Any values that depend on `source`, no larger than `largest`, so that the table keeps its scale."""
    available, wanted = math.prod(b.shape(source)), math.prod(shape)
    row = layout.repeat(layout.view(source, (1, available)), 1, math.ceil(wanted / available))
    return b.scale(b.op("Tanh", layout.cut(row, 1, 0, wanted)), largest)
