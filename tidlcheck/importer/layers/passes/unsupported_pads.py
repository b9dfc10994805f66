"""Pads in a release that has no layer for them, and the layers that lose their weights as a result."""

from collections.abc import Iterable

from tidlcheck.findings import finding
from tidlcheck.graph import Node
from tidlcheck.graph.views import Padding, padding, window
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.importer.layers.passes import pad_merges as windows
from tidlcheck.target.schema import StrictPads

_SET_THE_CHANNELS = ("Conv", "ConvTranspose", "Gemm", "ArgMax")
_COUNT_THEIR_WEIGHTS = ("Conv", "BatchNormalization")
_JOINING = ("Concat", "Add", "Mul")


def merge_pads(network: Network) -> None:
    rules = network.context.profile.release.strict_pads
    if rules is None:
        return windows.merge_pads(network)
    first_left: Node | None = None
    for layer in network.of_kind(LayerKind.PAD):
        pad, readers = padding(network.site(layer)), network.readers_of(layer.output)
        obstacle = "its pads are not stored" if pad is None else _obstacle(network, layer, pad, rules)
        if pad is None or obstacle or first_left is not None:
            _report_leftover(network, layer.node, obstacle, first_left)
            network.fused.add(layer.node)
            first_left = first_left or layer.node
            continue
        if flaw := _flaw(network, readers[0], pad):
            network.report(faults.PAD_MERGE, layer.node, f"TIDL merges it into {named(readers[0].node)}, {flaw}")
        readers[0].pad = layer.node
        network.absorb_source(readers[0], layer)
    return None


def _report_leftover(network: Network, pad: Node, obstacle: str | None, first_left: Node | None) -> None:
    why = obstacle or f"merging stops at the first Pad that is left, '{(first_left or pad).label}'"
    rules = network.context.profile.release.strict_pads
    message = f"{why}; this release has no layer for a Pad that is left, so the model cannot run"
    network.findings.add(finding("leftover-pad", "fails", pad, message, rules.evidence if rules else "inferred"))


def _obstacle(network: Network, layer: Layer, pad: Padding, rules: StrictPads) -> str | None:
    readers = network.readers_of(layer.output)
    if len(readers) != 1 or readers[0].kind == LayerKind.OUTPUT:
        return "it has several readers, or makes an output"
    reader = readers[0].node
    if reader.op in ("AveragePool", "GlobalAveragePool") and network.format in rules.into_averages:
        return None
    seen = window(network.site(readers[0])) if reader.op == "Conv" else None
    if seen is None:
        return f"it does not merge into {named(reader)}"
    if pad.begin[-2:] != tuple(side // 2 for side in seen.kernel):
        return f"its start pads {list(pad.begin[-2:])} are not half the kernel of {named(reader)}"
    if rules.strided_only and min(seen.strides) == 1:
        return f"it merges only into a Conv with strides above 1, which {named(reader)} is not"
    if rules.strided_only and len(network.readers_of(layer.inputs[0])) > 1:
        return "it does not merge, as other nodes read its input too"
    return None


def _flaw(network: Network, reader: Layer, pad: Padding) -> str | None:
    """The start pads of H and W are taken for both sides, in zeros. They replace a Conv's own."""
    site = network.site(reader)
    seen, padded, result = window(site), site.shape(), site.out_shape()
    amounts = pad.begin + pad.end
    if any(pad.begin[:-2] + pad.end[:-2]) or (any(amounts) and (pad.mode != "constant" or pad.value)):
        return "as zeros on H and W only"
    if seen is None or padded is None or result is None:
        return None
    if reader.kind == LayerKind.CONVOLUTION and any(seen.pads):
        return f"and drops that one's own pads {list(seen.pads)}"
    axes = zip(padded[-2:], pad.begin[-2:], pad.end[-2:], seen.begin, seen.extent, seen.strides, strict=True)
    made = tuple((n + begin - end + 2 * own - extent) // stride + 1 for n, begin, end, own, extent, stride in axes)
    return None if made == result[-2:] else "and pads the ends as it does the starts"


def report_missing_coefficients(context: ImportContext, findings: FindingCollector, causes: Iterable[Node]) -> None:
    """Behind each cause, the first BatchNormalization and the first Conv whose channel count comes through it."""
    if (fault := context.profile.fault(faults.MISSING_COEFFICIENTS.name)) is None:
        return
    graph, spoilt = context.graph, {name: node for node in causes for name in node.outputs}
    reported: set[tuple[Node, str]] = set()
    for node in context.nodes:
        inputs = node.inputs if node.op in _JOINING else node.inputs[:1]
        cause = next((spoilt[name] for name in inputs if name in spoilt and name not in context.inferred.values), None)
        if cause is None:
            continue
        if node.op not in _SET_THE_CHANNELS:
            spoilt.update((name, cause) for name in node.outputs if name not in spoilt)
        if node.op in _COUNT_THEIR_WEIGHTS and (cause, node.op) not in reported and node.input(1) in graph.constants:
            reported.add((cause, node.op))
            message = (
                f"its coefficients will likely be logged as not found, as TIDL loses count of the channels "
                f"behind {named(cause)}; they are in the file"
            )
            findings.add(
                finding(faults.MISSING_COEFFICIENTS.name, "warning", node, message, fault.evidence, cause=cause.output)
            )
