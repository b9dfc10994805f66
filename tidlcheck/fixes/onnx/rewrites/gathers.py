"""Gather, Scatter and their relatives."""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, around, fixed_shape, require_float, resized, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph import Array, Shape

_GATHER_FAULTS = ("gather-form", "gather-first-plane", "outer-axis-slice", "rank-limit", "unknown-shape")
_SCATTER_FAULTS = ("scatter-form", "scatter-base", "rank-limit", "unsupported-operator")
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
_COMPUTED = "its indices are computed while the model runs"
_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@rewrite("plain-gather", cures=[*_GATHER_FAULTS, "unsupported-operator"], ops=["Gather"], priority=10)
def plain_gather(match: Match) -> Build:
    """Write Gather as Slices, or bring its axis to the front and flatten its indices."""
    shape, result = shapes(match)
    data, indices = match.node.inputs
    require(match.constant(0) is None, "its data is a constant table")
    axis, count = match.attr("axis", 0) % len(shape), math.prod(fixed_shape(match, indices))
    require(match.constant(1) or match.rank(1), "its index is a computed scalar")

    def build(b: Builder) -> None:
        layout, stored = Layout(match, b), match.value(1)
        if stored is None:
            b.replace(layout.gather(data, axis, layout.view(indices, [count]), result))
        else:
            b.replace(layout.view(layout.take(data, axis, (stored.ravel() % shape[axis]).tolist()), result))

    return build


def _one_hot(match: Match, b: Builder, indices: str, count: int) -> str:
    """Rows of `2 * count` floats: the first half answers negative indices, the second the others."""
    column = Layout(match, b).view(b.op("Cast", indices, to=1), (1, math.prod(b.shape(indices)), 1))
    spread = b.op("MatMul", column, np.ones((1, 2 * count)))
    distance = b.op("Abs", b.op("Sub", spread, np.arange(-count, count, dtype=float)))
    return b.op("HardSigmoid", distance, alpha=-1.0, beta=1.0)


def _require_exact_indices(match: Match, indices: str, count: int) -> None:
    require(indices in match.graph.inputs, "TIDL converts indices to floats only where they enter the model")
    bits = match.profile.target.bits
    require(2 * count <= 2 ** (bits - 1), f"{bits} bits cannot tell its {count} entries apart")


@rewrite("lookup-as-matmul", cures=["gather-form"], ops=["Gather"], priority=20)
def lookup_as_matmul(match: Match) -> Build:
    """Look rows up in a small constant table by multiplying it with one-hot rows."""
    table = known(match.constant(0), "its data is not a constant table")
    require_float(match)
    shape, result = shapes(match)
    outer, count, _ = around(shape, match.attr("axis", 0))
    require(outer == 1, "it does not pick whole rows of its table")
    _require_exact_indices(match, match.node.inputs[1], count)

    def build(b: Builder) -> None:
        rows = np.tile(table.value().reshape(count, -1), (2, 1))
        require(np.isfinite(rows).all(), "its table holds infinities")
        b.replace(Layout(match, b).view(b.op("MatMul", _one_hot(match, b, match.node.inputs[1], count), rows), result))
        b.edit.is_proven = True

    return build


@rewrite("expand-one-hot", cures=["unsupported-operator"], ops=["OneHot"], priority=10)
def expand_one_hot(match: Match) -> Build:
    """Compute OneHot from the distance between each index and each position."""
    require_float(match)
    shape = fixed_shape(match, match.node.inputs[0])
    count = int(known(match.scalar(1), "its depth is computed while the model runs"))
    off, on = known(match.value(2), "its values are computed while the model runs").tolist()
    require(math.isfinite(on - off), "its values are infinite")
    is_recovered = np.float32(on - off) + np.float32(off) == on
    require("int" in known(match.dtype()), "its indices are not integers")
    axis = match.attr("axis", -1) % (len(shape) + 1)
    result = (*shape[:axis], count, *shape[axis:])
    _require_exact_indices(match, match.node.inputs[0], count)

    def build(b: Builder) -> None:
        rows = np.eye(count) * (on - off)
        wrapped = np.concatenate([rows * (match.graph.opset >= 11), rows])
        hot = b.op("MatMul", _one_hot(match, b, match.node.inputs[0], count), wrapped)
        folded = (math.prod(shape[:axis]), math.prod(shape[axis:]), count)
        b.replace(Layout(match, b).permute(b.op("Add", hot, off) if off else hot, folded, (0, 2, 1), result))
        b.edit.is_proven = True

    return exact_unless(None if is_recovered else "its value for off would round away its value for on", build)


def _addressed(match: Match, shape: Shape) -> Array:
    """For each element that the indices address, its flat position in the data."""
    indices = known(match.value(1))
    if match.node.op.endswith("ND"):
        batches = np.indices(indices.shape[:-1])[: match.attr("batch_dims", 0)]
        coordinates = [*batches, *np.moveaxis(indices, -1, 0)]
    else:
        coordinates = list(np.indices(indices.shape))
        axis = match.attr("axis", 0)
        require(-len(coordinates) <= axis < len(coordinates), "its axis is out of range")
        coordinates[axis] = indices
    require(indices.size and len(coordinates) <= len(shape), "its indices do not fit its data")
    for along_axis, size in zip(coordinates, shape, strict=False):
        require(-size <= along_axis.min() and along_axis.max() < size, "an index is out of range")
    positions = np.arange(math.prod(shape)).reshape(shape)
    return np.asarray(positions[tuple(coordinates)])


def _reduction(match: Match) -> str:
    reduction: str = match.attr("reduction", "none")
    require(reduction == "none" or reduction in _REDUCTIONS, "ONNX has no such reduction")
    return reduction


def _require_few_moves(match: Match, shape: Shape) -> None:
    """`shape` is that of the result, whose rows are moved one by one."""
    indices = known(match.constant(1), _COMPUTED)
    data = fixed_shape(match, match.node.inputs[0])
    row = math.prod(data[match.attr("batch_dims", 0) + indices.shape[-1] :]) if match.node.op.endswith("ND") else 1
    most = match.profile.release.limits.side
    require(max(math.prod(data), math.prod(shape)) // row <= most, f"it would move more than {most} separate pieces")


@rewrite("constant-gather", cures=["unsupported-operator"], ops=["GatherElements", "GatherND"], priority=10)
def constant_gather(match: Match) -> Build:
    """Write GatherElements and GatherND with constant indices as Slices or a Gather."""
    shape, result = shapes(match)
    _require_few_moves(match, result)
    return lambda b: b.replace(Layout(match, b).pick(match.node.inputs[0], _addressed(match, shape)))


@rewrite("slice-assignment", cures=_SCATTER_FAULTS, ops=_SCATTERS, priority=10)
def slice_assignment(match: Match) -> Build:
    """Write a Scatter that stands for an assignment to a slice as Slices and Concats."""
    require_float(match)
    require(match.constant(1), _COMPUTED)
    (data, _, updates), (shape, _) = match.node.inputs, shapes(match)
    targets = _addressed(match, shape).ravel()
    first, last = np.transpose(np.unravel_index(targets[[0, -1]], shape)).tolist()
    box = np.arange(math.prod(shape)).reshape(shape)[tuple(map(slice, first, np.add(last, 1)))]
    require(np.array_equal(box.ravel(), targets), "its indices do not cover one block in order")
    reduction = _REDUCTIONS.get(_reduction(match))

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        part = layout.view(updates, box.shape)
        part = b.op(reduction, part, layout.box(data, first, box.shape)) if reduction else part
        b.replace(layout.overwrite(data, first, part))

    return build


@rewrite("constant-scatter", cures=_SCATTER_FAULTS, ops=_SCATTERS, priority=20)
def constant_scatter(match: Match) -> Build:
    """Write a Scatter with constant indices as a selection from its data and updates."""
    require_float(match)
    shape, _ = shapes(match)
    _require_few_moves(match, shape)
    data, _, updates = match.node.inputs
    size, count = math.prod(shape), math.prod(fixed_shape(match, updates))
    reduction = _reduction(match)

    def build(b: Builder) -> None:
        layout, targets = Layout(match, b), _addressed(match, shape).ravel()
        # What stands in for an update where there is none.
        neutral = {"add": 0.0, "mul": 1.0}.get(reduction)
        idle = data if neutral is None else b.constant(np.full(shape, neutral))
        pool = layout.join([layout.view(idle, (1, size)), layout.view(updates, (1, count))], 1)
        result, waiting = data, np.arange(count)
        # Each pass applies at most one update to an element.
        while waiting.size:
            now = waiting if reduction == "none" else waiting[np.unique(targets[waiting], return_index=True)[1]]
            positions = np.arange(size)
            positions[targets[now]] = size + now
            picked = layout.pick(pool, positions.reshape(shape))
            result = picked if reduction == "none" else b.op(_REDUCTIONS[reduction], picked, result)
            waiting = np.setdiff1d(waiting, now)
        b.replace(result)

    return build


@rewrite("scatter-into-zeros", cures=["scatter-base", "scatter-form"], ops=["ScatterND"], priority=30)
def scatter_into_zeros(match: Match) -> Build:
    """Scatter a sum into zeros, and add the data afterwards."""
    require_float(match)
    require(match.attr("reduction") == "add", "its reduction is not a sum")
    shape, _ = shapes(match)
    data, indices, updates = match.node.inputs

    def build(b: Builder) -> None:
        stored = match.value(0)
        require(stored is None or stored.any(), "its data is all zeros already")
        b.replace(b.op("Add", b.op("ScatterND", np.zeros(shape), indices, updates, reduction="add"), data))

    return build


@rewrite("scatter-on-last-axis", cures=["scatter-form", "rank-limit"], ops=["ScatterElements"], priority=30)
def scatter_on_last_axis(match: Match) -> Build:
    """Transpose so that ScatterElements works along the last axis, at a low rank."""
    require(match.attr("reduction", "none") == "none", "TIDL has no ScatterElements with a reduction")
    shape, _ = shapes(match)
    axis = match.attr("axis", 0) % len(shape)
    data, indices, updates = match.node.inputs
    reached = resized(fixed_shape(match, indices), axis, shape[axis])
    outer, size, inner = around(reached, axis)

    def build(b: Builder) -> None:
        # The indices may reach only a corner of the data.
        layout, origin = Layout(match, b), [0] * len(shape)
        rows = [
            layout.permute(name, around(b.shape(name), axis), (0, 2, 1), (1, outer * inner, b.shape(name)[axis]))
            for name in (layout.box(data, origin, reached), indices, updates)
        ]
        corner = layout.permute(b.op("ScatterElements", *rows, axis=2), (outer, inner, size), (0, 2, 1), reached)
        b.replace(layout.overwrite(data, origin, corner))

    return build
