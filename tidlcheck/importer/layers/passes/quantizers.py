"""Q/DQ nodes that the importer cannot merge in pre-quantised mode, or merges wrongly.

It merges each DequantizeLinear, and then each QuantizeLinear, into the layer before it, which takes over the node's
output. A second such node behind the same layer then finds no producer.
"""

import math
from collections.abc import Sequence

import numpy as np

from tidlcheck.analysis.ranges import value_ranges
from tidlcheck.findings import Effect
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer import faults
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.importer.layers.network import Layer, Network, named

REJOINED_COPIES = 2
"""ONNX Runtime gives each use of a DequantizeLinear its own copy. TIDL rejoins so many behind a QuantizeLinear."""
LEAST_SIGNED_ZERO_POINT = -108
"""Below it, TIDL makes the layer ahead of an int8 QuantizeLinear unsigned."""


def check_quantizers(network: Network, nodes: Sequence[Node]) -> None:
    context = network.context
    if not context.prequantized:
        return
    members = set(nodes)
    graph = context.graph
    if context.profile.is_osrt and network.nodes and all(node.op in QUANTIZERS for node in nodes):
        for node in network.nodes:
            message = "its subgraph holds nothing but Q/DQ nodes, so no layer is left once TIDL has merged them"
            network.report(faults.UNMERGED_QUANTIZER, node, message)
        return
    for node in nodes:
        if node.op not in QUANTIZERS or node.input(0) in graph.constants:
            continue
        twin = earlier_twin(graph, node)
        if twin in members and twin is not None:
            message = f"{named(twin)} reads the same tensor, and TIDL can merge only one of the two into its producer"
            network.report(faults.UNMERGED_QUANTIZER, node, message)
        elif node.op == "DequantizeLinear":
            _check_dequantizer(network, node, members)
        elif node.output in network.outputs:
            _check_quantized_output(network, node, members)


def _check_quantized_output(network: Network, node: Node, members: set[Node]) -> None:
    consumers = network.context.graph.readers(node.output)
    if any(consumer.op == "DequantizeLinear" and consumer in members for consumer in consumers):
        message = "its output leaves the network, and is lost when TIDL merges the DequantizeLinear behind it"
        network.report(faults.UNMERGED_QUANTIZER, node, message)
    elif network.context.profile.is_osrt:
        message = "its output leaves the subgraph; TIDL merges it into the layer before it, and gives other codes"
        network.report(faults.DROPPED_SCALE, node, message)


def _check_dequantizer(network: Network, node: Node, members: set[Node]) -> None:
    context = network.context
    producer = context.graph.producers.get(node.input(0))
    if producer is None or producer not in members:
        message = "it reads a quantised input of the network; TIDL merges it into that input, and drops its scale"
        network.report(faults.DROPPED_SCALE, node, message)
        return
    most = REJOINED_COPIES if producer.op == "QuantizeLinear" else 1
    count = use_count(context.graph, node.output)
    if count > most:
        message = (
            f"its output is used {count} times; ONNX Runtime copies it for each use, and TIDL can merge {most} here"
        )
        network.report(faults.COPIED_DEQUANTIZER, node, message)


def check_replaced_clamp(network: Network, producer: Layer, quantizer: Layer) -> None:
    """A layer has room for one pair of bounds, and a QuantizeLinear overwrites it with its own range."""
    clamp = last_clamp(producer.nodes)
    if quantizer.node.op != "QuantizeLinear" or clamp is None:
        return
    lost = _lost_bounds(network.context.site(clamp), network.site(quantizer))
    if not lost:
        return
    bounds = " and ".join(f"{side} of {bound:.4g}" for side, bound in lost.items())
    message = f"TIDL puts the wider range of {named(quantizer.node)} in place of its {bounds}"
    if clamp.op != "QuantizeLinear":
        network.report(faults.REPLACED_CLAMP, clamp, message)
        return
    # A quantiser's range is chosen to hold its values, but one that starts at 0 may stand for a Relu.
    effect: Effect = "wrong" if lost.get("minimum") == 0 else "warning"
    network.report(faults.REPLACED_CLAMP, clamp, message, network.edge_into(quantizer.node), effect=effect)


def last_clamp(nodes: Sequence[Node]) -> Node | None:
    """The Relu, Clip or QuantizeLinear in which a layer's nodes end, if there is one."""
    last = next((node for node in reversed(nodes) if node.op != "DequantizeLinear"), None)
    return last if last is not None and last.op in ("Relu", "Clip", "QuantizeLinear") else None


def _lost_bounds(clamp: Site, quantizer: Site) -> dict[str, float]:
    """The clamp's "minimum" and "maximum", where values can pass them by more than a step of the quantiser."""
    step = quantizer.scalar(1)
    lowest, highest = quantizer_range(quantizer)
    if step is None or lowest is None or highest is None:
        return {}
    low: float | None = 0.0
    high: float | None = math.inf
    if clamp.node.op == "Clip":
        low, high = clip_bounds(clamp)
    elif clamp.node.op == "QuantizeLinear":
        low, high = quantizer_range(clamp)

    lost = {}
    source = clamp.node.input(0)
    if low is not None and lowest < low - step and value_ranges(clamp.graph)[source].low < low - step:
        lost["minimum"] = low
    if high is not None and highest > high + step and value_ranges(clamp.graph)[source].high > high + step:
        lost["maximum"] = high
    return lost


def quantizer_range(site: Site) -> tuple[float | None, float | None]:
    """The real values that a QuantizeLinear can hold. In pre-quantised mode TIDL takes the node for a Clip to them."""
    scale, zero_point = site.scalar(1), site.scalar(2) or 0
    if scale is None:
        return None, None
    dtype = site.dtype(2) if site.node.input(2) else "uint8"
    limits = np.iinfo(dtype if dtype in ("int8", "int16", "uint16") else "uint8")
    return float(np.float32((limits.min - zero_point) * scale)), float(np.float32((limits.max - zero_point) * scale))


def earlier_twin(graph: Graph, node: Node) -> Node | None:
    """The first node of the same operator on the same tensor, unless that is the node itself."""
    tensor = node.input(0)
    first = next(reader for reader in graph.readers(tensor) if reader.op == node.op and reader.input(0) == tensor)
    return None if first is node else first


def use_count(graph: Graph, tensor: str) -> int:
    """Each input of a node counts, and so does being an output of the graph."""
    count = sum(reader.reads.count(tensor) for reader in graph.readers(tensor))
    if tensor in graph.output_set:
        count += 1
    return count
