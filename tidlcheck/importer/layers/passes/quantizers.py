"""Q/DQ nodes that the importer cannot merge in pre-quantised mode.

It merges each DequantizeLinear, and then each QuantizeLinear, into the layer before it, which takes over the node's
output. A second such node behind the same layer then finds no producer.
"""

from collections.abc import Sequence

from tidlcheck.graph import Graph, Node
from tidlcheck.importer import faults
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.importer.layers.network import Network, named

REJOINED_COPIES = 2
"""ONNX Runtime gives each use of a DequantizeLinear its own copy. TIDL rejoins so many behind a QuantizeLinear."""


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
