"""What the importer gets wrong when it moves a batch above 1 into its own batch dim.

A model's batch first lands in one of the outer dims, left of the channels. The importer then finds groups of layers
that all keep it, around those whose kernels need it in the batch dim, and moves it there for each group.
"""

import math

from tidlcheck.checks.registry import SLOTS
from tidlcheck.findings import Edge
from tidlcheck.graph import Node, Shape, format_shape
from tidlcheck.graph.views import permutation
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, Layer, Network, named
from tidlcheck.importer.layers.passes import final_check

_NEED_THE_BATCH_DIM = (*CONVOLUTIONS, LayerKind.POOLING, LayerKind.RESIZE)
_START_A_GROUP = (*_NEED_THE_BATCH_DIM, LayerKind.REDUCE, LayerKind.GRID_SAMPLE)
_SURELY_GROUPED = (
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
)
"""Others may be rebuilt around Reshapes, which can end a batch group."""
LARGEST_BATCH = 127
"""The importer moves no larger one into its batch dim (TIDL_MAX_BATCH_GROUP)."""


def concats_in_batch_dim(network: Network) -> set[Node]:
    """The Concats whose batch is moved to TIDL's batch dim, the only outer dim that their kernel gets right.

    That happens in a run of layers with one batch, if the run holds a convolution, pool or Resize.
    """
    if not any(_movable_batch(network, concat) for concat in network.of_kind(LayerKind.CONCAT)):
        return set()
    batches = {layer: _movable_batch(network, layer) for layer in network}
    movable = [layer for layer in network if batches[layer] is not None]
    starts = {layer for layer in movable if layer.kind in _NEED_THE_BATCH_DIM}

    downstream = set(starts)
    for layer in movable:
        producers = [network.producer(name) for name in layer.inputs]
        if any(producer in downstream and batches[producer] == batches[layer] for producer in producers):
            downstream.add(layer)

    upstream = set(starts)
    for layer in reversed(movable):
        # A consumer with several inputs may have joined another group already, and then does not take this layer in.
        consumers = [consumer for consumer in network.consumers_of_all_outputs(layer) if len(consumer.inputs) == 1]
        if any(consumer in upstream and batches[consumer] == batches[layer] for consumer in consumers):
            upstream.add(layer)
    return {layer.node for layer in downstream | upstream if layer.kind is LayerKind.CONCAT}


def _movable_batch(network: Network, layer: Layer) -> Shape | None:
    """The outer dims, if all the layer's tensors share them and they are one batch that can be moved."""
    if layer.kind not in _SURELY_GROUPED:
        return None
    outer = network.outer_dims(layer.output)
    batch = math.prod(outer)
    if not 1 < batch <= LARGEST_BATCH or batch != max(outer):
        return None
    if any(network.outer_dims(name) != outer for name in (*layer.inputs, *layer.outputs)):
        return None
    return outer


@final_check("onnx")
def check_large_batches(network: Network) -> None:
    """These kernels loop over the batch dim alone, so they miss the images of a batch that was not moved there."""
    for layer in network.of_kind(*_NEED_THE_BATCH_DIM):
        batch = math.prod(network.outer_dims(layer.inputs[0]))
        if batch > LARGEST_BATCH:
            message = f"its batch is {batch}; above {LARGEST_BATCH}, TIDL computes only the first image"
            network.report(faults.LARGE_BATCH, layer.node, message)


@final_check("onnx")
def check_batch_slot(network: Network) -> None:
    """A Reshape inherits the batch of an input of six dims, whatever its own shape says."""
    inputs = network.context.graph.inputs
    first_input_shape = network.shape(inputs[0]) if inputs else None
    if first_input_shape is None or first_input_shape[0] <= 1:
        return
    batch = first_input_shape[0]
    for layer in network.of_kind(LayerKind.RESHAPE):
        input_shape = network.shape(layer.inputs[0])
        output_shape = network.site(layer).out_shape()
        if input_shape is None or not output_shape:
            continue
        if input_shape[0] == batch and len(output_shape) < SLOTS:
            message = f"TIDL keeps the batch of {batch} in place of the first dim of {format_shape(output_shape)}"
            network.report(faults.BATCH_SLOT_RESHAPE, layer.node, message)


@final_check("onnx")
def check_batched_blocks(network: Network) -> None:
    """DepthToSpace and SpaceToDepth go wrong inside a group."""
    group_start: dict[Layer, Layer] = {}
    for layer in network:
        if not layer.inputs:
            continue
        outer = network.outer_dims(layer.inputs[0])
        if math.prod(outer) == 1:
            continue
        producer = network.source(layer)
        if layer.kind in _START_A_GROUP:
            group_start[layer] = layer
        elif producer in group_start and outer == network.outer_dims(producer.inputs[0]):
            group_start[layer] = group_start[producer]
            if layer.kind is LayerKind.BLOCKS:
                message = f"TIDL mixes up the images of its batch, behind {named(group_start[layer].node)}"
                network.report(faults.BATCHED_BLOCKS, layer.node, message)


@final_check("onnx")
def check_shared_inputs(network: Network) -> None:
    """A group that starts at an input moves the batch in the input itself, where other consumers don't expect it."""
    for name in network.inputs:
        outer = network.outer_dims(name)
        consumers = network.consumers(name)
        if len(consumers) < 2 or not 1 < math.prod(outer) <= LARGEST_BATCH:
            continue
        is_in_batch_dim = outer[0] != 1
        if is_in_batch_dim:
            continue
        grouped: set[Layer] = set()
        for consumer in consumers:
            region = _keeping_the_batch(network, consumer, outer)
            if any(layer.kind in _START_A_GROUP for layer in region):
                grouped |= region
        outsiders = [consumer for consumer in consumers if consumer not in grouped]
        if grouped and outsiders:
            _report_moved_batch(network, name, outsiders, grouped)


def _keeping_the_batch(network: Network, first: Layer, outer: Shape) -> set[Layer]:
    """The layers from `first` on that leave the outer dims as they are."""
    region: set[Layer] = set()
    pending = [first]
    while pending:
        layer = pending.pop()
        if layer in region or not layer.outputs or _transposes_the_batch(network, layer):
            continue
        if network.outer_dims(layer.output) == outer:
            region.add(layer)
            pending += network.consumers_of_all_outputs(layer)
    return region


def _transposes_the_batch(network: Network, layer: Layer) -> bool:
    if layer.kind is not LayerKind.TRANSPOSE:
        return False
    outer_axes = (permutation(network.site(layer)) or ())[:CHANNELS]
    return outer_axes != tuple(range(len(outer_axes)))


def _report_moved_batch(network: Network, tensor: str, outsiders: list[Layer], grouped: set[Layer]) -> None:
    """Follow the moved shape from the consumers outside the group, up to a layer that sets a shape or depends on it."""
    moved = f"TIDL moves the batch of the input '{tensor}' to another dim for its other consumers"
    edge = Edge(tensor, outsiders[0].entry.output)
    pending = list(outsiders)
    visited = set(grouped)
    while pending:
        layer = pending.pop()
        if layer in visited or layer.kind in (LayerKind.OUTPUT, LayerKind.RESHAPE, LayerKind.FLATTEN):
            continue
        visited.add(layer)
        if _transposes_the_batch(network, layer):
            network.report(faults.MOVED_INPUT_BATCH, layer.node, f"{moved}, so this one misses it", edge)
        elif network.outer_dims(layer.output) != network.outer_dims(tensor):
            message = f"{moved}, and this one works on the batch"
            network.report(faults.MOVED_INPUT_BATCH, layer.node, message, edge, effect="unknown")
        else:
            pending += network.consumers_of_all_outputs(layer)
