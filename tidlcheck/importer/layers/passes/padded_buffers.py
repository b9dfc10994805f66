"""Layers whose reference kernels go wrong on a buffer that another layer pads."""

import math

from tidlcheck.graph.views import reduced_axes
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, PRODUCT_REDUCTIONS, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named
from tidlcheck.importer.layers.passes import final_check
from tidlcheck.importer.layers.passes.window_axes import axes_of, is_2x2_of_stride_2, is_taken_for_global

_ALWAYS_PADDED_POOL = 3
"""A pool with a side of this length gets a padded input, even where it has no pads."""


@final_check("onnx")
def check_padded_products(network: Network) -> None:
    for layer in network.of_kind(LayerKind.MATMUL, *PRODUCT_REDUCTIONS):
        consumer = _padding_consumer(network, layer.output)
        if consumer is not None and _writes_its_own_output(network, layer):
            message = f"TIDL's matrix product is wrong throughout when {named(consumer.node)} pads its output"
            network.report(faults.PADDED_MATMUL, layer.node, message, network.edge_into(consumer.entry, layer.nodes))


@final_check("onnx")
def check_padded_normalizations(network: Network) -> None:
    for layer in network.of_kind(LayerKind.LAYER_NORM, LayerKind.INSTANCE_NORM):
        sibling = _padding_consumer(network, layer.inputs[0])
        if sibling is not None:
            message = f"TIDL normalises wrongly when {named(sibling.node)} pads the same input"
            network.report(faults.PADDED_NORMALIZATION, layer.node, message, network.edge_into(sibling.entry))
        consumer = _padding_consumer(network, layer.output)
        if consumer is not None and _is_bare_norm(network, layer):
            message = f"TIDL normalises wrongly when {named(consumer.node)} pads its output"
            edge = network.edge_into(consumer.entry, layer.nodes)
            network.report(faults.PADDED_NORMALIZATION, layer.node, message, edge)


def _padding_consumer(network: Network, tensor: str) -> Layer | None:
    """A consumer for which the tensor is padded. A Reshape that changes nothing is removed, and shields nothing."""
    pending = [tensor]
    while pending:
        for consumer in network.consumers(pending.pop()):
            if _pads_its_input(network, consumer):
                return consumer
            is_reshape = consumer.kind in (LayerKind.RESHAPE, LayerKind.SQUEEZE)
            if is_reshape and network.shape(consumer.output) == network.shape(tensor):
                pending.append(consumer.output)
    return None


def _pads_its_input(network: Network, layer: Layer) -> bool:
    """Whether the reference kernels give this layer's input a padded buffer."""
    if layer.kind is LayerKind.RESIZE:
        return True
    if layer.kind not in (*CONVOLUTIONS, LayerKind.POOLING):
        return False
    axes = axes_of(network, layer)
    if axes is None or is_taken_for_global(network, layer, axes):
        return False
    if any(axis.begin or axis.end for axis in axes):
        return True
    if layer.kind is LayerKind.POOLING:
        return any(axis.extent == _ALWAYS_PADDED_POOL or axis.overhang > 0 for axis in axes)
    # The importer makes such a kernel a padded 3x3 one.
    return layer.kind is LayerKind.CONVOLUTION and is_2x2_of_stride_2(axes)


def _writes_its_own_output(network: Network, layer: Layer) -> bool:
    """False where the importer puts a Reshape behind the product."""
    site = network.site(layer)
    shape = network.shape(layer.inputs[0])
    if shape is None:
        return False
    if layer.kind is LayerKind.MATMUL:
        weights = site.constant(1)
        has_one_matrix = weights is not None and sum(dim != 1 for dim in weights.shape) <= 2
        return not has_one_matrix or shape[CHANNELS] == 1
    if not site.attr("keepdims", 1):
        return False
    axis = (reduced_axes(site) or (0,))[0] - (site.rank() or 0)
    if axis >= WIDTH:
        return math.prod(shape[:HEIGHT]) == 1
    return axis == HEIGHT or shape[HEIGHT] == 1


def _is_bare_norm(network: Network, layer: Layer) -> bool:
    """Whether no layer for a scale and bias stands behind it."""
    if layer.node.op != "InstanceNormalization":
        return layer.node in network.fused
    scale = network.site(layer).value(1)
    bias = network.site(layer).value(2)
    if scale is None or bias is None:
        return False
    return bool((scale == 1).all()) and not bias.any()
