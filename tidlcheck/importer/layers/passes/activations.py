"""Relus, Clips and quantisers, which the importer merges into the layer before them."""

from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.importer.layers.passes.identities import remove_identity
from tidlcheck.importer.layers.passes.quantizers import check_replaced_clamp

_LOST_UNDER_A_RELU = (ActivationType.GELU, ActivationType.SILU, ActivationType.SWISH)


def merge_quantizers(network: Network) -> None:
    """In pre-quantised mode a Relu is merged first, and then each quantiser, as a clip to its range."""
    if not network.context.prequantized:
        return
    merge_relus(network)
    for quantizer in network.of_kind(LayerKind.QUANTIZE):
        producer = network.source(quantizer)
        check_replaced_clamp(network, producer, quantizer)
        if producer.activation is None:
            producer.activation = ActivationType.RANGE
        remove_identity(network, quantizer)


def merge_clips(network: Network) -> None:
    """A Clip goes into a producer that nothing else reads (tidl_mergeClipLayer)."""
    hosts = network.context.profile.release.merges.clip_into
    for clip in network.of_kind(LayerKind.CLIP):
        clip.activation = ActivationType.CLIP
        clip.activation_node = clip.node
        low, _ = clip_bounds(network.site(clip))
        if low is not None:
            clip.lowest = low

        producer = network.source(clip)
        if producer.kind not in hosts or producer.consumer_count != 1 or producer.fused_activation is not None:
            continue
        if producer.kind is LayerKind.RELU:
            producer.kind = LayerKind.CLIP
            producer.lowest = 0
        producer.activation = ActivationType.CLIP
        producer.lowest = max(producer.lowest, clip.lowest)
        _absorb(network, producer, clip)


def merge_relus(network: Network) -> None:
    """A Relu goes into its producer, and overwrites the activation that is there (tidl_mergeReluLayer)."""
    hosts = network.context.profile.release.merges.relu_into
    for relu in network.of_kind(LayerKind.RELU):
        producer = network.source(relu)
        if producer.kind not in hosts or producer.consumer_count != 1:
            continue
        # The count of a fused layer is that of its first node, so the layer may have other consumers all the same.
        others = network.other_consumers(producer.output, relu)
        if others:
            title = producer.activation.value if producer.activation else "layer"
            message = (
                f"TIDL merges it into the fused {title} before it, whose output {named(others[0].entry)} reads too"
            )
            network.report(faults.FUSED_TENSOR_READER, relu.node, message, network.edge_into(relu.node))
            continue

        _check_overwritten_activation(network, producer, relu)
        if producer.activation is not ActivationType.CLIP:
            producer.activation = ActivationType.RELU
        producer.lowest = 0
        _absorb(network, producer, relu)


def _check_overwritten_activation(network: Network, producer: Layer, relu: Layer) -> None:
    if producer.activation is not None and producer.activation in _LOST_UNDER_A_RELU:
        title = producer.activation.value
        message = f"TIDL merges it into the fused {title} before it, and the {title} is lost"
    elif producer.lowest > 0:
        message = f"TIDL merges it into the Clip before it, whose minimum of {producer.lowest:g} becomes 0"
    else:
        return
    network.report(faults.RELU_REPLACES_ACTIVATION, relu.node, message, network.edge_into(relu.node))


def _absorb(network: Network, producer: Layer, activation: Layer) -> None:
    if producer.activation_node is None:
        producer.activation_node = activation.node
    network.absorb_consumer(producer, activation)
