"""Layers that the importer merges into their neighbours: activations, quantisers and identities."""

import math

from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named

_FUSED_NAMES = {ActivationType.GELU: "GELU", ActivationType.SILU: "SiLU", ActivationType.SWISH: "Swish"}


def merge_quantizers(network: Network) -> None:
    """In pre-quantised mode a Relu is merged first, and then each quantiser, as a clip to its range."""
    if not network.context.prequantized:
        return
    merge_relus(network)
    for layer in network.of_kind(LayerKind.QUANTIZE):
        source = network.source(layer)
        source.activation = source.activation or ActivationType.RANGE
        _remove_identity(network, layer)


def remove_identities(network: Network) -> None:
    for layer in network:
        pools_one_cell = layer.node.op == "GlobalAveragePool" and (network.shape(layer.inputs[0]) or ())[-2:] == (1, 1)
        if layer.kind in (LayerKind.IDENTITY, LayerKind.QUANTIZE) or pools_one_cell:
            _remove_identity(network, layer)


def remove_unit_layers(network: Network) -> None:
    """A Resize by 1 and a 1x1 MaxPool go into a producer that has no other reader."""
    for layer in network.of_kind(LayerKind.RESIZE, LayerKind.POOLING):
        is_unit = layer.kind == LayerKind.RESIZE or (
            layer.node.op == "MaxPool" and layer.node.attrs["kernel_shape"] == (1, 1)
        )
        shape = network.shape(layer.output)
        if (
            is_unit
            and shape is not None
            and shape == network.shape(layer.inputs[0])
            and network.source(layer).readers == 1
        ):
            _remove_identity(network, layer)


def remove_squeezes(network: Network) -> None:
    """A Squeeze that changes none of the six slots hands its name to the tensor before it."""
    for layer in network.of_kind(LayerKind.SQUEEZE):
        shape = network.shape(layer.output)
        if layer.node.op != "Squeeze" or shape is None or shape != network.shape(layer.inputs[0]):
            continue
        site = network.context.as_read(layer.node)
        innermost = max(map(site.from_end, site.ints(1, "axes") or (0,)))
        others = [reader for reader in network.readers_of(layer.inputs[0]) if reader is not layer]
        between_borders = (
            network.source(layer).kind == LayerKind.INPUT and network.first_reader(layer, LayerKind.OUTPUT) is not None
        )
        if others and math.prod(shape[:innermost]) == 1 and not between_borders and others[0].kind != LayerKind.OUTPUT:
            message = f"TIDL removes it by renaming its input, which {named(others[0].entry)} still reads"
            network.report(faults.SHARED_RESHAPE, layer.node, message, network.edge_into(layer.node))


def _remove_identity(network: Network, layer: Layer) -> None:
    source = network.source(layer)
    if len(network.readers_of(layer.inputs[0])) == 1 and source.output == layer.inputs[0]:
        network.absorb_reader(source, layer)
    else:
        network.bypass(layer)


def merge_clips(network: Network) -> None:
    into = network.context.profile.release.merges.clip_into
    for clip in network.of_kind(LayerKind.CLIP):
        low = clip_bounds(network.site(clip))[0]
        clip.activation, clip.activation_node = ActivationType.CLIP, clip.node
        clip.lowest = -math.inf if low is None else low
        source = network.source(clip)
        if (
            source.kind not in into
            or source.readers != 1
            or source.activation not in (None, ActivationType.CLIP, ActivationType.RELU, ActivationType.RANGE)
        ):
            continue
        if source.kind == LayerKind.RELU:
            source.kind, source.lowest = LayerKind.CLIP, 0
        source.activation, source.activation_node = ActivationType.CLIP, source.activation_node or clip.node
        source.lowest = max(source.lowest, clip.lowest)
        network.absorb_reader(source, clip)


def merge_relus(network: Network) -> None:
    into = network.context.profile.release.merges.relu_into
    for relu in network.of_kind(LayerKind.RELU):
        source = network.source(relu)
        if source.kind not in into or source.readers != 1:
            continue
        edge = network.edge_into(relu.node)
        replaced = _FUSED_NAMES.get(source.activation) if source.activation else None
        if others := [reader for reader in network.readers_of(source.output) if reader is not relu]:
            message = (
                f"TIDL merges it into the fused {replaced} before it, whose output {named(others[0].entry)} reads too"
            )
            network.report(faults.FUSED_TENSOR_READER, relu.node, message, edge)
            continue
        if replaced:
            message = f"TIDL merges it into the fused {replaced} before it, and the {replaced} is lost"
            network.report(faults.RELU_REPLACES_ACTIVATION, relu.node, message, edge)
        elif source.lowest > 0:
            message = f"TIDL merges it into the Clip before it, whose minimum of {source.lowest:g} becomes 0"
            network.report(faults.RELU_REPLACES_ACTIVATION, relu.node, message, edge)
        source.activation = ActivationType.CLIP if source.activation == ActivationType.CLIP else ActivationType.RELU
        source.activation_node, source.lowest = source.activation_node or relu.node, 0
        network.absorb_reader(source, relu)
