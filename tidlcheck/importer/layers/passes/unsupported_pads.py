"""Pads in a release that has no layer for them, and the layers that lose their weights as a result."""

from collections.abc import Iterable

from tidlcheck.graph import Node
from tidlcheck.graph.views import Padding, padding, window
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import HEIGHT, WIDTH, Layer, Network, named
from tidlcheck.importer.layers.passes.pad_merges import pads_outside_the_plane
from tidlcheck.target.schema import StrictPads

_SET_THE_CHANNELS = ("Conv", "ConvTranspose", "Gemm", "ArgMax")
_COUNT_THEIR_WEIGHTS = ("Conv", "BatchNormalization")
_JOINING = ("Concat", "Add", "Mul")


def merge_pads(network: Network) -> None:
    """Every Pad must merge into its consumer, and the importer stops merging at the first that does not."""
    rules = network.context.profile.release.strict_pads
    if rules is None:
        return
    first_left: Node | None = None
    for layer in network.of_kind(LayerKind.PAD):
        pad = padding(network.site(layer))
        obstacle = "its pads are not stored" if pad is None else _obstacle(network, layer, pad, rules)
        if obstacle is None and first_left is not None:
            obstacle = f"merging stops at the first Pad that is left, '{first_left.label}'"
        if pad is not None and obstacle is None:
            _merge(network, layer, pad)
            continue
        message = f"{obstacle}; this release has no layer for a Pad that is left, so the model cannot run"
        network.findings.report("leftover-pad", "fails", layer.node, message, rules.evidence)
        network.fused.add(layer.node)
        first_left = first_left or layer.node


def _obstacle(network: Network, layer: Layer, pad: Padding, rules: StrictPads) -> str | None:
    """Why the Pad does not merge, if it does not."""
    consumers = network.consumers(layer.output)
    if len(consumers) != 1 or consumers[0].kind is LayerKind.OUTPUT:
        return "it has several consumers, or makes an output"
    node = consumers[0].node
    if node.op in ("AveragePool", "GlobalAveragePool") and network.format in rules.into_averages:
        return None
    own = window(network.site(consumers[0])) if node.op == "Conv" else None
    if own is None:
        return f"it does not merge into {named(node)}"
    if pad.begin[HEIGHT:] != tuple(side // 2 for side in own.kernel):
        return f"its start pads {list(pad.begin[HEIGHT:])} are not half the kernel of {named(node)}"
    if rules.strided_only and min(own.strides) == 1:
        return f"it merges only into a Conv with strides above 1, which {named(node)} is not"
    if rules.strided_only and len(network.consumers(layer.inputs[0])) > 1:
        return "it does not merge, as other nodes read its input too"
    return None


def _merge(network: Network, layer: Layer, pad: Padding) -> None:
    consumer = network.consumers(layer.output)[0]
    if flaw := _merge_flaw(network, consumer, pad):
        network.report(faults.PAD_MERGE, layer.node, f"TIDL merges it into {named(consumer.node)}, {flaw}")
    consumer.pad = layer.node
    network.absorb_producer(consumer, layer)


def _merge_flaw(network: Network, consumer: Layer, pad: Padding) -> str | None:
    """The start pads of H and W are taken for both sides, in zeros. They replace a Conv's own."""
    pads_with_zeros = pad.mode == "constant" and not pad.value
    if pads_outside_the_plane(pad) or (any(pad.begin + pad.end) and not pads_with_zeros):
        return "as zeros on H and W only"
    site = network.site(consumer)
    own = window(site)
    padded_shape = site.shape()
    output_shape = site.out_shape()
    if own is None or padded_shape is None or output_shape is None:
        return None
    if consumer.kind is LayerKind.CONVOLUTION and any(own.pads):
        return f"and drops that one's own pads {list(own.pads)}"
    for at in (HEIGHT, WIDTH):
        unpadded_length = padded_shape[at] - pad.begin[at] - pad.end[at]
        length = unpadded_length + 2 * (pad.begin[at] + own.begin[at])
        if (length - own.extent[at]) // own.strides[at] + 1 != output_shape[at]:
            return "and pads the ends as it does the starts"
    return None


def report_missing_coefficients(context: ImportContext, findings: FindingCollector, causes: Iterable[Node]) -> None:
    """Behind each cause, the first BatchNormalization and the first Conv whose channel count comes through it."""
    if not faults.MISSING_COEFFICIENTS.affects(context.profile):
        return
    cause_of = {name: node for node in causes for name in node.outputs}
    reported: set[tuple[Node, str]] = set()
    for node in context.nodes:
        inputs = node.inputs if node.op in _JOINING else node.inputs[:1]
        affected = [name for name in inputs if name in cause_of and name not in context.inferred.values]
        if not affected:
            continue
        cause = cause_of[affected[0]]
        if node.op not in _SET_THE_CHANNELS:
            for name in node.outputs:
                cause_of.setdefault(name, cause)
        has_weights = node.op in _COUNT_THEIR_WEIGHTS and node.input(1) in context.graph.constants
        if has_weights and (cause, node.op) not in reported:
            reported.add((cause, node.op))
            message = (
                f"its coefficients will likely be logged as not found, as TIDL loses count of the channels "
                f"behind {named(cause)}; they are in the file"
            )
            findings.report_fault(faults.MISSING_COEFFICIENTS, node, message, cause=cause.output)
