"""What the importer does with Slice and Split, and with a Gather that it turns into a Slice."""

from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.findings import Edge
from tidlcheck.graph.views import cuts
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import PRODUCT_REDUCTIONS, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named
from tidlcheck.importer.layers.passes.affines import is_wrapped_in_reshapes

_ALWAYS_WRAPPED = (*PRODUCT_REDUCTIONS, LayerKind.INSTANCE_NORM, LayerKind.GRID_SAMPLE)


def is_slice(network: Network, layer: Layer) -> bool:
    """A Gather of neighbouring indices counts as one (tidl_convertGatherToSlice)."""
    if layer.kind is LayerKind.GATHER:
        return gather_becomes_slice(network.as_read(layer))
    return layer.kind is LayerKind.SLICE


def _axis(network: Network, layer: Layer) -> int:
    """The axis of a Slice, Split or Gather, counted from the end."""
    site = network.as_read(layer)
    if layer.node.op == "Slice" and (slices := cuts(site)):
        return site.from_end(slices[0].axis)
    return site.from_end(site.attr("axis", 0))


def check_split_consumers(network: Network) -> None:
    """A Split is still one layer when reshapes are put before other layers, and those all take its first output."""
    for split in network.of_kind(LayerKind.SLICE):
        for name in split.outputs[1:]:
            for consumer in network.consumers(name):
                if _gets_a_layer_before_it(network, consumer):
                    message = f"TIDL gives it the first output of {named(split.node)} instead of '{name}'"
                    network.report(faults.SPLIT_OUTPUT, consumer.node, message, Edge(name, consumer.entry.output))


def _gets_a_layer_before_it(network: Network, layer: Layer) -> bool:
    if layer.kind is LayerKind.GATHER:
        return not is_slice(network, layer) and _axis(network, layer) != HEIGHT
    if layer.kind is LayerKind.SLICE:
        return _axis(network, layer) < CHANNELS
    return layer.kind in _ALWAYS_WRAPPED or is_wrapped_in_reshapes(network, layer)


def join_slices(network: Network) -> None:
    """A slice of H and one of W become a crop, whoever else reads the first (tidl_mergeConsecutiveSliceLayers)."""
    crops: set[Layer] = set()
    for layer in network.of_kind(LayerKind.SLICE, LayerKind.GATHER):
        if not is_slice(network, layer):
            continue
        if layer.kind is LayerKind.GATHER:
            network.dissolved.add(layer.node)
        producer = network.source(layer)
        if producer in crops or not is_slice(network, producer):
            continue
        if {_axis(network, layer), _axis(network, producer)} != {HEIGHT, WIDTH}:
            continue
        # With a scalar index, a Reshape follows the slice and keeps the two apart.
        if producer.kind is LayerKind.GATHER and not network.site(producer).rank(1):
            continue
        crops.add(layer)
        used_outputs = [name for name in layer.outputs if network.consumers(name)]
        if network.other_consumers(layer.inputs[0], layer) or len(used_outputs) > 1:
            first = named(producer.node)
            message = f"TIDL joins it with {first} into one crop, though more is read of that one's output"
            network.report(faults.SHARED_SLICE, layer.node, message, network.edge_into(layer.node))
