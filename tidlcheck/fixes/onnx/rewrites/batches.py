"""Batches that TIDL gets wrong."""

import math

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import IMAGE_RANK, Layout, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph.views import resize_operands
from tidlcheck.importer.layers.passes.batches import LARGEST_BATCH

_MAX_PARTS = 64
"""Each part costs four layers, of which a network holds few more than a thousand."""


@rewrite("batch-as-channels", ops=["AveragePool", "MaxPool", "GlobalAveragePool", "Resize", "Upsample"], priority=10)
def batch_as_channels(match: Match) -> Build:
    """Pool or resize the images of a large batch as channels of one image."""
    node = match.node
    require_float(match)
    before, after = shapes(match)
    require(len(before) == IMAGE_RANK and before[:2] == after[:2], "it does not work on planes alone")
    require(not any(node.outputs[1:]), "it has an Indices output")
    planes = (1, before[0] * before[1])
    sizes_at = resize_operands(match)[1] if node.op == "Resize" else None

    def build(b: Builder) -> None:
        layout, inputs = Layout(match, b), list(node.inputs)
        inputs[0] = layout.view(inputs[0], planes + before[2:])
        if sizes_at is not None and match.ints(sizes_at):
            sizes = planes + after[2:]
            inputs[sizes_at] = b.ints([sizes[axis] for axis in match.attr("axes", range(IMAGE_RANK))])
        b.replace(layout.view(b.op(node.op, *inputs, **node.attrs), after))

    return build


@rewrite("batch-in-parts", ops=["Conv", "ConvTranspose"], priority=10)
def batch_in_parts(match: Match) -> Build:
    """Convolve a large batch in parts, and join the results."""
    node = match.node
    require_float(match)
    before, _ = shapes(match)
    require(len(before) == IMAGE_RANK, "it is not 2-dimensional")
    batch = before[0]
    count = math.ceil(batch / LARGEST_BATCH)
    require(count <= _MAX_PARTS, f"its batch of {batch} would fall into {count} parts")
    size = math.ceil(batch / count)

    def build(b: Builder) -> None:
        # Each image is convolved as before.
        b.edit.is_proven = True
        layout, results = Layout(match, b), []
        for start in range(0, batch, size):
            part = layout.cut(node.inputs[0], 0, start, min(start + size, batch))
            results.append(b.op(node.op, part, *node.inputs[1:], **node.attrs))
        b.replace(layout.join(results, 0))

    return build


@rewrite("barrier-after-input", priority=100)
def barrier_after_input(match: Match) -> Build:
    """Let all readers of a batched input read it through one LeakyRelu(alpha=1)."""
    tensor = known(match.finding.edge).tensor
    readers = match.graph.readers(tensor)
    require(match.type_of(tensor).dtype == "float32", "the input is not float32")
    require(not any(tensor in reader.captures for reader in readers), "a nested graph reads the input")

    def build(b: Builder) -> None:
        shared = b.barrier(tensor)
        for reader in readers:
            b.update(reader, [shared if name == tensor else name for name in reader.inputs])

    return build
