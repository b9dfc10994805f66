"""Pads that the importer merges into the convolution or pool after them, and Pads that crop."""

from tidlcheck.graph.views import Padding, padding, window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import HEIGHT, WIDTH, Layer, Network, named


def merge_pads(network: Network) -> None:
    """In a release that has a layer for the Pads that are left (tidl_mergePadLayer)."""
    if network.context.profile.release.strict_pads is not None:
        return
    for layer in network.of_kind(LayerKind.PAD):
        pad = padding(network.site(layer))
        if pad is None or len(pad.begin) < 2:
            continue
        consumer = network.first_consumer(layer, LayerKind.CONVOLUTION, LayerKind.POOLING)
        if consumer is None or layer.consumer_count != 1 or not _accepts(network, consumer, pad):
            network.note("unmerged-pad", layer.node, "it stays a layer of its own")
            continue
        if _only_repeats_cells(network, consumer, pad):
            network.fused.add(layer.node)
        elif flaw := _merge_flaw(network, layer, consumer, pad):
            message = f"TIDL merges it into {named(consumer.node)}, {flaw}"
            network.report(faults.PAD_MERGE, layer.node, message, network.edge_into(consumer.node))
        consumer.pad = layer.node
        network.absorb_producer(consumer, layer)


def pads_outside_the_plane(pad: Padding) -> bool:
    return any(pad.begin[:HEIGHT]) or any(pad.end[:HEIGHT])


def _accepts(network: Network, consumer: Layer, pad: Padding) -> bool:
    """An average takes any Pad. The others take one whose larger side is half their kernel, on both axes."""
    if consumer.node.op in ("AveragePool", "GlobalAveragePool"):
        return True
    own = window(network.site(consumer))
    if own is None:
        return False
    half_kernel = [side // 2 for side in own.kernel[:2]]
    larger_sides = [max(pad.begin[at], pad.end[at]) for at in (HEIGHT, WIDTH)]
    return larger_sides == half_kernel


def _only_repeats_cells(network: Network, consumer: Layer, pad: Padding) -> bool:
    """Whether the padding only repeats cells that each maximum sees anyway, so that its mode does not matter."""
    if consumer.node.op != "MaxPool":
        return False
    own = window(network.site(consumer))
    if own is None or any(own.pads) or pads_outside_the_plane(pad) or min(pad.begin + pad.end) < 0:
        return False
    if pad.mode == "reflect":
        has_odd_kernel = all(side % 2 for side in own.kernel)
        return has_odd_kernel and not consumer.node.attrs.get("ceil_mode")
    return pad.mode == "edge"


def _merge_flaw(network: Network, layer: Layer, consumer: Layer, pad: Padding) -> str | None:
    amounts = pad.begin + pad.end
    if pads_outside_the_plane(pad) or min(amounts) < 0 or (pad.value and any(amounts)):
        return "as zeros on H and W only"
    own = window(network.site(consumer))
    if consumer.kind is LayerKind.CONVOLUTION and own is not None and any(own.pads):
        return f"and drops that one's own pads {list(own.pads)}"
    if not any(amounts):
        return None
    if consumer.node.op == "GlobalAveragePool":
        return "which then averages without the padding"
    if consumer.node.op == "MaxPool" and _zeros_matter(network, layer, consumer):
        return "where its zeros take no part in the maximum"
    return None


def _zeros_matter(network: Network, pad: Layer, pool: Layer) -> bool:
    """A zero changes a maximum only if that is negative, and only if no Relu or Clip raises it to zero anyway."""
    if pad.inputs[0] in network.context.non_negative:
        return False
    return not all(_rectifies(consumer) for consumer in network.consumers(pool.output))


def _rectifies(layer: Layer) -> bool:
    return layer.kind is LayerKind.RELU or (layer.kind is LayerKind.CLIP and layer.lowest >= 0)


def check_negative_pads(network: Network) -> None:
    """They become a crop, which the importer does not reset between Pads (tidl_handleNegativePadValuesForPadLayers)."""
    cropped_before: set[int] = set()
    for layer in network.of_kind(LayerKind.PAD):
        pad = padding(network.site(layer))
        if pad is None:
            continue
        plane_amounts = pad.begin[HEIGHT:] + pad.end[HEIGHT:]
        cropped = {side for side, amount in enumerate(plane_amounts) if amount < 0}
        if _crops_everything(network, layer, pad):
            network.report(faults.EMPTY_TENSOR, layer.node, "TIDL crops before it pads, which leaves nothing")
        elif cropped and not cropped >= cropped_before:
            network.report(faults.CARRIED_OVER_CROP, layer.node, "TIDL also crops the sides that another Pad crops")
        cropped_before |= cropped


def _crops_everything(network: Network, layer: Layer, pad: Padding) -> bool:
    shape = network.shape(layer.inputs[0])
    if shape is None:
        return False
    for at in (HEIGHT, WIDTH):
        if -at > len(pad.begin):
            continue
        left = shape[at] + min(pad.begin[at], 0) + min(pad.end[at], 0)
        if left <= 0:
            return True
    return False
