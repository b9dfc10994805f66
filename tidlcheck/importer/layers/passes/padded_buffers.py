"""Layers whose reference kernels go wrong on a buffer that another layer pads."""

import math

from tidlcheck.graph.views import reduced_axes
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, Layer, Network, named
from tidlcheck.importer.layers.passes.pad_merges import is_padding_layer


def check_padded_tensors(network: Network) -> None:
    for layer in network.of_kind(LayerKind.MATMUL, LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM):
        reader = _padding_reader(network, layer.output)
        if reader is not None and _writes_its_own_output(network, layer):
            message = f"TIDL's matrix product is wrong throughout when {named(reader.node)} pads its output"
            network.report(faults.PADDED_MATMUL, layer.node, message, network.edge_into(reader.entry, layer.nodes))
    for layer in network.of_kind(LayerKind.LAYER_NORM, LayerKind.INSTANCE_NORM):
        if (reader := _padding_reader(network, layer.inputs[0])) is not None:
            message = f"TIDL normalises wrongly when {named(reader.node)} pads the same input"
            network.report(faults.PADDED_NORMALIZATION, layer.node, message, network.edge_into(reader.entry))
        if (reader := _padding_reader(network, layer.output)) is not None and _is_bare_norm(network, layer):
            message = f"TIDL normalises wrongly when {named(reader.node)} pads its output"
            edge = network.edge_into(reader.entry, layer.nodes)
            network.report(faults.PADDED_NORMALIZATION, layer.node, message, edge)


def _padding_reader(network: Network, tensor: str) -> Layer | None:
    """A Reshape that changes nothing is removed, and so separates nothing."""
    pending = [tensor]
    while pending:
        for reader in network.readers_of(pending.pop()):
            if is_padding_layer(network, reader):
                return reader
            if reader.kind in (LayerKind.RESHAPE, LayerKind.SQUEEZE) and network.shape(reader.output) == network.shape(
                tensor
            ):
                pending.append(reader.output)
    return None


def _writes_its_own_output(network: Network, layer: Layer) -> bool:
    """False where the importer puts a Reshape behind the product."""
    site, before = network.site(layer), network.shape(layer.inputs[0])
    if before is None:
        return False
    if layer.kind == LayerKind.MATMUL:
        weights = site.constant(1)
        return weights is None or sum(dim != 1 for dim in weights.shape) > 2 or before[CHANNELS] == 1
    axis = (reduced_axes(site) or (0,))[0] - (site.rank() or 0)
    if not site.attr("keepdims", 1):
        return False
    return axis == HEIGHT or (math.prod(before[:HEIGHT]) if axis > HEIGHT else before[HEIGHT]) == 1


def _is_bare_norm(network: Network, layer: Layer) -> bool:
    """Whether no layer for a scale and bias stands behind it."""
    if layer.node.op != "InstanceNormalization":
        return layer.node in network.fused
    scale, bias = network.site(layer).value(1), network.site(layer).value(2)
    return scale is not None and bias is not None and bool((scale == 1).all()) and not bias.any()
