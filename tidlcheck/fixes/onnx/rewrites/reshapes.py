"""Changes of shape and order, and ranks that TIDL does not take."""

import math
import operator
from contextlib import suppress
from functools import partial

import msgspec

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.onnx.layout import IMAGE_RANK, RESHAPES, Layout, fewest_dims, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import CATALOGUE, rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, known, require
from tidlcheck.graph import Node, Shape
from tidlcheck.graph.operators import BROADCASTING, POINTWISE
from tidlcheck.graph.views import permutation


def _is_awkward(match: Match, shape: Shape) -> bool:
    """Rank 0 counts as an unknown shape to TIDL."""
    return not 0 < len(shape) <= match.profile.release.limits.rank


def _maker(match: Match, tensor: str, ops: frozenset[str]) -> Node | None:
    producer = match.graph.producers.get(tensor)
    return producer if producer is not None and producer.op in ops and not producer.domain else None


@rewrite(
    "one-reshape",
    cures=["reshape-form", "rank-limit", "unknown-shape", "unsupported-operator", "ignored-attribute"],
    ops=RESHAPES,
    priority=20,
)
def one_reshape(match: Match) -> Build:
    """Write Squeeze, Unsqueeze, Flatten, or several in a row, as one Reshape with its shape spelt out."""
    node = match.node
    if node.op == "Squeeze" and not node.input(1) and "axes" not in node.attrs:
        # `onnx` 1.14 infers no shape for this.
        result = tuple(size for size in fixed_shape(match, node.inputs[0]) if size > 1)
    else:
        _, result = shapes(match)
    require(not node.input(1) or match.constant(1), "its shape is computed while the model runs")
    rank = match.profile.release.limits.rank
    is_chained = _maker(match, node.inputs[0], RESHAPES) is not None
    is_rank_at_fault = match.finding.name in ("rank-limit", "unknown-shape") and match.out_shape() is not None
    is_plain = is_rank_at_fault or (node.op == "Reshape" and match.ints(1) == result and not match.attr("allowzero"))
    require(is_chained or not is_plain, "it is a single Reshape already")
    require(len(result) <= rank, f"its result has more than {rank} dims")

    def build(b: Builder) -> None:
        b.replace(b.reshape(Layout(match, b).source(node.inputs[0]), result))

    return build


@rewrite("unsqueeze-to-rank", cures=["rank-limit"], ops=["Reshape"], priority=40)
def unsqueeze_to_rank(match: Match) -> Build:
    """Add an output's leading dims of 1 with Unsqueeze, which the stand-alone importer takes at any rank."""
    _, result = shapes(match)
    extra = len(result) - match.profile.release.limits.rank
    require(match.constant(1), "its shape is computed while the model runs")
    require(not match.profile.is_osrt and not match.graph.readers(match.node.output), "it does not end the network")
    require(extra > 0 and math.prod(result[:extra]) == 1, "its result has too many dims above 1")

    def build(b: Builder) -> None:
        x, axes = Layout(match, b).view(match.node.inputs[0], result[extra:]), list(range(extra))
        b.replace(b.op("Unsqueeze", x, axes=axes) if b.opset < 13 else b.op("Unsqueeze", x, b.ints(axes)))

    return build


@rewrite("clear-batch-slot", ops=RESHAPES, priority=10)
def clear_batch_slot(match: Match) -> Build:
    """Reshape to the highest rank with leading 1s first, so that TIDL keeps no batch."""
    require_float(match)
    _, result = shapes(match)
    padded = (1,) * (match.profile.release.limits.rank - len(result)) + result

    def build(b: Builder) -> None:
        # Without the barrier, TIDL joins the two Reshapes again.
        b.replace(b.reshape(b.barrier(b.reshape(match.node.inputs[0], padded)), result))

    return build


@rewrite("lower-rank", cures=["rank-limit", "unknown-shape"], ops=POINTWISE | BROADCASTING, priority=10)
def lower_rank(match: Match) -> Build:
    """Run an element-wise operator with its dims joined, or on a vector in place of a scalar."""
    node = match.node
    count = len(node.inputs) if node.op in BROADCASTING else 1
    operands = node.inputs[:count]
    given = [fixed_shape(match, name) for name in operands]
    result = fixed_shape(match, node.output)
    awkward = [
        name
        for name, shape in zip(operands, given, strict=True)
        if _is_awkward(match, shape) and (shape or name not in match.graph.constants)
    ]
    require(awkward, "its ranks are not at fault")
    is_fed = any(name in match.graph.inputs and not fixed_shape(match, name) for name in awkward)
    require(not is_fed, "a graph input has rank 0, which TIDL takes for an unknown shape")
    lowered = fewest_dims(given) if _is_awkward(match, result) else [shape or (1,) for shape in given]
    if len(lowered[0]) == 1 and math.prod(result) > 1 and _is_awkward(match, result):
        # One long axis could overrun TIDL's 16-bit sizes.
        plane = (math.prod(result[:-2]), *result[-2:])
        lowered = [plane if shape != (1,) else shape for shape in lowered]
    require(not _is_awkward(match, max(lowered, key=len)), "it broadcasts along too many separate axes")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        inputs = [
            layout.view(name, shape) if before or name in awkward else name
            for name, before, shape in zip(operands, given, lowered, strict=True)
        ]
        b.replace(layout.view(b.op(node.op, *inputs, *node.inputs[count:], **node.attrs), result))

    return build


@rewrite("lower-neighbour", cures=["rank-limit", "unknown-shape"], ops=RESHAPES, priority=30)
def lower_neighbour(match: Match) -> Build:
    """Change the rank of the node next to a refused Reshape, so that the Reshape is no longer needed."""
    graph, node, (before, after) = match.graph, match.node, shapes(match)
    neighbours = list(graph.readers(node.output)) if _is_awkward(match, after) else []
    if _is_awkward(match, before) and node.inputs[0] in graph.producers:
        neighbours.append(graph.producers[node.inputs[0]])
    for neighbour in neighbours:
        finding = msgspec.structs.replace(match.finding, op=neighbour.op, output=neighbour.output)
        for entry in CATALOGUE.rewrites:
            if entry.answers(finding) and entry.safety == "exact" and entry is not lower_neighbour:
                with suppress(Declined):
                    build = entry.plan(Match(graph, neighbour, match.types, finding, match.profile))
                    return partial(_build_at, neighbour, build)
    raise Declined("no node next to it can work at another rank")


def _build_at(node: Node, build: Build, b: Builder) -> None:
    b.edit.anchor = node
    build(b)


@rewrite("plain-transposes", cures=["transpose-order", "rank-limit"], ops=["Transpose"], priority=10)
def plain_transposes(match: Match) -> Build:
    """Compose Transposes in a row, and do the rest at a low rank, in steps if need be."""
    x, perm = match.node.inputs[0], known(permutation(match))
    while (before := _maker(match, x, frozenset({"Transpose"}))) is not None:
        earlier = known(permutation(match.at(before)))
        x, perm = before.inputs[0], tuple(earlier[axis] for axis in perm)
    shape = fixed_shape(match, x)
    is_limited = len(shape) > IMAGE_RANK or has_check(match.profile, "Transpose", "batch-stays")
    require(x != match.node.inputs[0] or is_limited, "it is a single Transpose already")
    return lambda b: b.replace(Layout(match, b).permute(x, shape, perm))


@rewrite(
    "blocks-as-transpose",
    cures=["unsupported-operator", "attribute-value", "ignored-attribute"],
    ops=["DepthToSpace", "SpaceToDepth"],
    priority=20,
)
def blocks_as_transpose(match: Match) -> Build:
    """Write DepthToSpace and SpaceToDepth as Reshape, Transpose, Reshape."""
    require_float(match)
    (batch, channels, height, width), result = shapes(match)
    side = match.attr("blocksize")
    if match.node.op == "SpaceToDepth":
        shape, perm = (batch, channels, height // side, side, width // side, side), (0, 3, 5, 1, 2, 4)
    elif match.attr("mode") == "CRD":
        shape, perm = (batch, result[1], side, side, height, width), (0, 1, 4, 2, 5, 3)
    else:
        shape, perm = (batch, side, side, result[1], height, width), (0, 3, 4, 1, 5, 2)
    return lambda b: b.replace(Layout(match, b).permute(match.node.inputs[0], shape, perm, result))


@rewrite("fold-as-transpose", cures=["unsupported-operator"], ops=["Col2Im"], priority=10)
def fold_as_transpose(match: Match) -> Build:
    """Write a Col2Im whose blocks tile the image, as PyTorch's `fold` often is, as Reshape, Transpose, Reshape."""
    require_float(match)
    _, result = shapes(match)
    block, image = known(match.ints(2)), result[2:]
    strides = match.attr("strides", (1,) * len(block))
    is_plain = strides == block and not any(match.attr("pads", ())) and set(match.attr("dilations", (1,))) == {1}
    require(is_plain and not any(map(operator.mod, image, block)), "its blocks overlap, or leave gaps")
    count = len(block)
    shape = (math.prod(result[:2]), *block, *map(operator.floordiv, image, block))
    perm = [0, *(axis for at in range(1, count + 1) for axis in (count + at, at))]
    return lambda b: b.replace(Layout(match, b).permute(match.node.inputs[0], shape, perm, result))
