"""Where the windows start behind a Pad, in a model from TensorFlow or TFLite.

For these formats, tidl_mergePadLayer marks the layer behind a Pad as centred, which is how TIDL stands for SAME
padding, and does so before it knows whether the Pad merges. It takes the mark back only from a convolution whose merged
pads are nowhere larger at the end than at the start. TIDL then works out a centred layer's pads afresh from its sizes.
"""

from tidlcheck.graph import Shape
from tidlcheck.graph.views import Window, padding, window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named

_LARGEST_UNSHIFTED_KERNEL = 2


def check_centred_windows(network: Network) -> None:
    """Runs right after the Pads are merged."""
    for layer in network.of_kind(LayerKind.PAD):
        if layer.node not in network.fused:
            _check_unmerged_pad(network, layer)
    for layer in network.of_kind(LayerKind.CONVOLUTION, LayerKind.POOLING):
        if layer.pad is None or layer.pad in network.faulty:
            continue
        if flaw := _merged_flaw(network, layer):
            message = f"TIDL merges it into {named(layer.node)}, and {flaw}"
            network.report(faults.PAD_MERGE, layer.pad, message, network.edge_into(layer.node))


def _check_unmerged_pad(network: Network, pad: Layer) -> None:
    """Only the first consumer is marked. Which that is hangs on the parser's order, so each is taken for it."""
    for consumer in network.consumers(pad.output):
        if consumer.kind != LayerKind.CONVOLUTION or "auto_pad" in consumer.node.attrs:
            continue
        own = window(network.site(consumer))
        if own is not None and not any(own.pads) and max(own.kernel) > _LARGEST_UNSHIFTED_KERNEL:
            message = f"TIDL does not merge it into {named(consumer.node)}, and shifts that node's windows all the same"
            network.report(faults.PAD_MERGE, pad.node, message, network.edge_into(consumer.node))


def _merged_flaw(network: Network, layer: Layer) -> str | None:
    site = network.site(layer)
    own = window(site)
    amounts = None if layer.pad is None else padding(site.at(layer.pad))
    if own is None or amounts is None or not any(amounts.begin + amounts.end):
        return None
    if any(own.pads):
        return "mistakes that node's own padding"
    if layer.node.op == "AveragePool":
        return "does not count all of its zeros in the divisor"
    before = network.shape(layer.inputs[0])
    after = network.shape(layer.output)
    if before is None or after is None:
        return None
    merged = Window(own.kernel, own.strides, own.dilations, amounts.begin[-2:], amounts.end[-2:])
    axes = zip(after[-2:], merged.strides, merged.extent, before[-2:], strict=True)
    overhangs = tuple(max((count - 1) * stride + extent - length, 0) for count, stride, extent, length in axes)
    is_pool = layer.kind == LayerKind.POOLING
    if is_pool and not any(overhangs):
        return "pools wrongly, as no window reaches that padding"
    if _starts(merged, overhangs, is_pool) != merged.begin:
        return "starts the windows at another pixel"
    return None


def _starts(merged: Window, overhangs: Shape, is_pool: bool) -> Shape:
    """How many pixels before the input TIDL starts the first window, on each axis (tidl_setLRTBpad).

    An overhang is how far the windows reach beyond the input, both sides together. Of an odd one, a centred layer has
    the smaller half at the start, and any other the larger.
    """
    is_centred = is_pool or any(begin < end for begin, end in zip(merged.begin, merged.end, strict=True))
    if is_centred:
        return tuple(overhang // 2 for overhang in overhangs)
    if max(merged.strides) == 1 or merged.kernel == merged.strides == (2, 2):
        return merged.begin
    return tuple(overhang - overhang // 2 for overhang in overhangs)
