"""Layers that change nothing, which the importer removes."""

import math

from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.importer.layers.passes import final_check


def remove_identity(network: Network, layer: Layer) -> None:
    """The producer takes over the layer's output if it can. Otherwise the layer's consumers read its input."""
    producer = network.source(layer)
    if len(network.consumers(layer.inputs[0])) == 1 and producer.output == layer.inputs[0]:
        network.absorb_consumer(producer, layer)
    else:
        network.bypass(layer)


def remove_identities(network: Network) -> None:
    """Identities, the quantisers that are left, and a global average of one cell (tidl_mergeIdentitytLayer)."""
    for layer in network:
        pools_one_cell = layer.node.op == "GlobalAveragePool" and network.plane(layer.inputs[0]) == (1, 1)
        if layer.kind in (LayerKind.IDENTITY, LayerKind.QUANTIZE) or pools_one_cell:
            remove_identity(network, layer)


def remove_unit_layers(network: Network) -> None:
    """A Resize by 1 and a 1x1 MaxPool go into a producer that has no other consumer."""
    for layer in network.of_kind(LayerKind.RESIZE, LayerKind.POOLING):
        is_unit_pool = layer.node.op == "MaxPool" and layer.node.attrs["kernel_shape"] == (1, 1)
        if layer.kind is LayerKind.POOLING and not is_unit_pool:
            continue
        if network.keeps_shape(layer) and network.source(layer).consumer_count == 1:
            remove_identity(network, layer)


def remove_unit_affines(network: Network) -> None:
    """A scale of 1 with no shift is removed, together with its activation (tidl_removeDivideByOneLayer)."""
    for layer in network.of_kind(LayerKind.BATCH_NORM):
        if layer.fused_activation is not None or layer.affine is None or not layer.affine.is_identity:
            continue
        if not network.is_between_borders(layer):
            _check_removed_affine(network, layer)
            network.bypass(layer)


def _check_removed_affine(network: Network, layer: Layer) -> None:
    activation = layer.activation_node
    edge = None if activation is None else network.edge_into(activation)
    is_shared = len(network.consumers(layer.inputs[0])) + len(network.consumers(layer.output)) > 2
    if network.makes_output(layer) and is_shared:
        message = f"TIDL removes it as a no-op, and renaming the output '{layer.output}' cuts other consumers off"
        network.report(faults.NO_OP_OUTPUT, activation or layer.node, message, edge)
        return
    if activation is None or layer.node in network.fused:
        return
    if layer.activation is ActivationType.RELU and layer.inputs[0] in network.context.non_negative:
        return
    message = f"it merges into {named(layer.node)}, which changes nothing and is removed with it"
    network.report(faults.NO_OP_ACTIVATION, activation, message, edge)


@final_check("onnx")
def check_removed_squeezes(network: Network) -> None:
    """A Squeeze that changes none of the six slots hands its name to the tensor before it."""
    for layer in network.of_kind(LayerKind.SQUEEZE):
        if layer.node.op != "Squeeze" or not network.keeps_shape(layer) or network.is_between_borders(layer):
            continue
        others = network.other_consumers(layer.inputs[0], layer)
        if not others or others[0].kind is LayerKind.OUTPUT:
            continue
        site = network.as_read(layer)
        innermost_axis = max(site.from_end(axis) for axis in site.ints(1, "axes") or (0,))
        shape = network.shape(layer.output) or ()
        if math.prod(shape[:innermost_axis]) == 1:
            report_renamed_input(network, layer, others[0])


def report_renamed_input(network: Network, layer: Layer, other_consumer: Layer) -> None:
    message = f"TIDL removes it by renaming its input, which {named(other_consumer.entry)} still reads"
    network.report(faults.SHARED_RESHAPE, layer.node, message, network.edge_into(layer.node))
