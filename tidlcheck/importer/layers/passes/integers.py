"""Inputs of 32- and 64-bit integers.

In osrt the importer takes every such input for indices. It keeps it as int32, with no conversion layer behind it
(tidl_isInDataConvertTypeSupported), and only the kernels of Gather and the scatters can read that type.
"""

from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.importer.layers.passes import final_check

_INDEXED = ("Gather", "ScatterND", "ScatterElements")


@final_check("onnx")
def check_integer_inputs(network: Network) -> None:
    for source in network.of_kind(LayerKind.INPUT):
        name = source.node.output
        dtype = network.site(source).type_of(name).dtype
        if dtype not in ("int32", "int64"):
            continue
        for consumer in network.consumers(source.output):
            if consumer.kind is LayerKind.OUTPUT or _reads_as_indices(network, consumer, source.output):
                continue
            # A Cast that is merged into the input converts nothing, and is the node to keep on the CPU.
            node = source.nodes[0] if source.nodes else consumer.entry
            message = (
                f"the {dtype} tensor '{name}' enters the subgraph unconverted, "
                f"and {named(consumer.node)} cannot read it"
            )
            network.report(faults.INTEGER_INPUT, node, message)


def _reads_as_indices(network: Network, layer: Layer, tensor: str) -> bool:
    if layer.node.op not in _INDEXED:
        return False
    originals = network.variable_inputs(layer.node)
    read = {original for original, name in zip(originals, layer.inputs, strict=False) if name == tensor}
    return read <= {layer.node.input(1)}
