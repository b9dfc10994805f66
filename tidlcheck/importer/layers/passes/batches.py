"""What the importer gets wrong when it moves a batch above 1 into its own batch dim."""

import math

from tidlcheck.checks.registry import SLOTS
from tidlcheck.findings import Edge
from tidlcheck.graph import Node, Shape, format_shape
from tidlcheck.graph.views import permutation
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import CHANNELS, Layer, Network, named

_SPATIAL = frozenset(
    {
        LayerKind.CONVOLUTION,
        LayerKind.DECONVOLUTION,
        LayerKind.POOLING,
        LayerKind.RESIZE,
        LayerKind.REDUCE,
        LayerKind.GRID_SAMPLE,
    }
)
_NEED_THE_BATCH_DIM = (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION, LayerKind.POOLING, LayerKind.RESIZE)
_SURELY_GROUPED = frozenset(
    {
        *_NEED_THE_BATCH_DIM,
        LayerKind.ELEMENT_WISE,
        LayerKind.BATCH_NORM,
        LayerKind.ACTIVATION,
        LayerKind.RELU,
        LayerKind.CLIP,
        LayerKind.SIGMOID,
        LayerKind.CONCAT,
        LayerKind.PAD,
        LayerKind.SLICE,
    }
)
"""Others may be rebuilt around Reshapes, which can end a batch group."""
LARGEST_BATCH = 127
"""The importer moves no larger one into its batch dim (TIDL_MAX_BATCH_GROUP)."""


def concats_in_batch_dim(network: Network) -> set[Node]:
    """The Concats whose batch is moved to TIDL's batch dim, the only outer dim that their kernel gets right.

    That happens in a run of layers with one batch, if the run holds a convolution, pool or Resize.
    """
    batches = {layer: batch for layer in network if (batch := _movable_batch(network, layer)) is not None}
    grouped = {layer for layer in batches if layer.kind in _NEED_THE_BATCH_DIM}
    ahead = set(grouped)
    for layer in batches:
        sources = map(network.producer, layer.inputs)
        if any(source in grouped and batches[source] == batches[layer] for source in sources):
            grouped.add(layer)
    # A reader with several inputs may have joined another group already, and then does not take this layer in.
    for layer in reversed(batches):
        readers = (reader for name in layer.outputs for reader in network.readers_of(name))
        if any(reader in ahead and len(reader.inputs) == 1 and batches[reader] == batches[layer] for reader in readers):
            ahead.add(layer)
    return {layer.node for layer in grouped | ahead if layer.kind == LayerKind.CONCAT}


def _movable_batch(network: Network, layer: Layer) -> Shape | None:
    """The dims left of the channels, if all the layer's tensors share them and they are one movable batch."""
    if layer.kind not in _SURELY_GROUPED:
        return None
    outers = {(network.shape(name) or ())[:CHANNELS] for name in (*layer.inputs, *layer.outputs)}
    if len(outers) != 1:
        return None
    outer = outers.pop()
    batch = math.prod(outer)
    return outer if 1 < batch <= LARGEST_BATCH and batch == max(outer) else None


def check_large_batches(network: Network) -> None:
    """These kernels loop over the batch dim alone, so they miss the images of a batch that was not moved there."""
    for layer in network.of_kind(*_NEED_THE_BATCH_DIM):
        batch = math.prod((network.shape(layer.inputs[0]) or ())[:CHANNELS])
        if batch > LARGEST_BATCH:
            message = f"its batch is {batch}; above {LARGEST_BATCH}, TIDL computes only the first image"
            network.report(faults.LARGE_BATCH, layer.node, message)


def check_batch_slot(network: Network) -> None:
    inputs = network.context.graph.inputs
    batch = (network.shape(inputs[0]) or (1,))[0] if inputs else 1
    for layer in network.of_kind(LayerKind.RESHAPE) if batch > 1 else ():
        before, after = network.shape(layer.inputs[0]), network.site(layer).out_shape()
        if before is not None and after and before[0] == batch and len(after) < SLOTS:
            message = f"TIDL keeps the batch of {batch} in place of the first dim of {format_shape(after)}"
            network.report(faults.BATCH_SLOT_RESHAPE, layer.node, message)


def check_batch_groups(network: Network) -> None:
    """A group starts at a spatial layer, and takes in the layers around it that keep the batch."""
    grouped: dict[Layer, Layer] = {}
    for layer in network:
        shape = network.shape(layer.inputs[0]) if layer.inputs else None
        if shape is None or math.prod(shape[:CHANNELS]) == 1:
            continue
        source = network.source(layer)
        keeps_batch = source in grouped and shape[:CHANNELS] == (network.shape(source.inputs[0]) or ())[:CHANNELS]
        if layer.kind in _SPATIAL or keeps_batch:
            grouped[layer] = layer if layer.kind in _SPATIAL else grouped[source]
        if layer.kind == LayerKind.BLOCKS and keeps_batch:
            message = f"TIDL mixes up the images of its batch, behind {named(grouped[source].node)}"
            network.report(faults.BATCHED_BLOCKS, layer.node, message)


def check_shared_inputs(network: Network) -> None:
    """A group that starts at an input moves the batch in the input itself, where other readers don't expect it."""
    for name in network.inputs:
        outer = (network.shape(name) or ())[:CHANNELS]
        readers = network.readers_of(name)
        if len(readers) < 2 or outer[:1] != (1,) or not 1 < math.prod(outer) <= LARGEST_BATCH:
            continue
        regions = {reader: _keeping_the_batch(network, reader, outer) for reader in readers}
        grouped = {layer for region in regions.values() if _has_spatial_layer(region) for layer in region}
        if grouped:
            others = [reader for reader in readers if reader not in grouped]
            _report_moved_batch(network, name, others, grouped)


def _has_spatial_layer(layers: set[Layer]) -> bool:
    return any(layer.kind in _SPATIAL for layer in layers)


def _keeping_the_batch(network: Network, first: Layer, outer: Shape) -> set[Layer]:
    """The layers from `first` on that leave the dims left of the channels as they are."""
    region: set[Layer] = set()
    pending = [first]
    while pending:
        layer = pending.pop()
        if layer in region or not layer.outputs or _transposes_the_batch(network, layer):
            continue
        if (network.shape(layer.output) or ())[:CHANNELS] == outer:
            region.add(layer)
            pending += [reader for name in layer.outputs for reader in network.readers_of(name)]
    return region


def _transposes_the_batch(network: Network, layer: Layer) -> bool:
    if layer.kind != LayerKind.TRANSPOSE:
        return False
    outer_axes = (permutation(network.site(layer)) or ())[:CHANNELS]
    return outer_axes != tuple(range(len(outer_axes)))


def _report_moved_batch(network: Network, tensor: str, readers: list[Layer], grouped: set[Layer]) -> None:
    """Follow the moved shape from the readers outside the group, up to a layer that sets a shape or depends on it."""
    outer = (network.shape(tensor) or ())[:CHANNELS]
    pending, seen = list(readers), set(grouped)
    while pending:
        layer = pending.pop()
        if layer in seen or layer.kind in (LayerKind.OUTPUT, LayerKind.RESHAPE):
            continue
        seen.add(layer)
        moved = f"TIDL moves the batch of the input '{tensor}' to another dim for its other readers"
        edge = Edge(tensor, readers[0].entry.output)
        if _transposes_the_batch(network, layer):
            network.report(faults.MOVED_INPUT_BATCH, layer.node, f"{moved}, so this one misses it", edge)
        elif (network.shape(layer.output) or ())[:CHANNELS] != outer and layer.kind != LayerKind.FLATTEN:
            network.report(
                faults.MOVED_INPUT_BATCH,
                layer.node,
                f"{moved}, and this one works on the batch",
                edge,
                effect="unknown",
            )
        elif layer.kind != LayerKind.FLATTEN:
            pending += [reader for name in layer.outputs for reader in network.readers_of(name)]
