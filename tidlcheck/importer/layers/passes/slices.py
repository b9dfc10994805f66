"""What the importer does with Slice and Split."""

from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.findings import Edge
from tidlcheck.graph.views import cuts
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named


def check_split_readers(network: Network) -> None:
    """A Split is still one layer when reshapes are put before other layers, and those all take its first output."""
    for split in network.of_kind(LayerKind.SLICE):
        for name in split.outputs[1:]:
            for reader in network.readers_of(name):
                if _gets_a_layer_before_it(network, reader):
                    message = f"TIDL gives it the first output of {named(split.node)} instead of '{name}'"
                    network.report(faults.SPLIT_OUTPUT, reader.node, message, Edge(name, reader.entry.output))


def _gets_a_layer_before_it(network: Network, layer: Layer) -> bool:
    site = network.context.as_read(layer.node)
    if layer.kind == LayerKind.GATHER:
        return not gather_becomes_slice(site) and _gathered_axis(network, layer) != HEIGHT
    if layer.kind == LayerKind.SLICE:
        return (_cut_axis(network, layer) or 0) < CHANNELS
    if layer.node.op == "BatchNormalization":
        return len(site.dims(0)) not in (0, 4)
    return layer.kind in (LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM, LayerKind.INSTANCE_NORM, LayerKind.GRID_SAMPLE)


def _gathered_axis(network: Network, layer: Layer) -> int:
    return network.context.as_read(layer.node).from_end(layer.node.attrs.get("axis", 0))


def join_slices(network: Network) -> None:
    """A cut of H and a cut of W become one crop, and the first is deleted whoever else reads it."""
    cropped: set[Layer] = set()
    for layer in network.of_kind(LayerKind.SLICE, LayerKind.GATHER):
        source = network.source(layer)
        if layer.kind == LayerKind.GATHER and gather_becomes_slice(network.context.as_read(layer.node)):
            network.dissolved.add(layer.node)
        if source in cropped or {_cut_axis(network, layer), _cut_axis(network, source)} != {HEIGHT, WIDTH}:
            continue
        # With a scalar index, a Reshape follows the cut and keeps the two apart.
        if source.kind == LayerKind.GATHER and not network.site(source).rank(1):
            continue
        cropped.add(layer)
        parts = sum(bool(network.readers_of(name)) for name in layer.outputs)
        if len(network.readers_of(layer.inputs[0])) > 1 or parts > 1:
            message = f"TIDL joins it with {named(source.node)} into one crop, though more is read of that one's output"
            network.report(faults.SHARED_SLICE, layer.node, message, network.edge_into(layer.node))


def _cut_axis(network: Network, layer: Layer) -> int | None:
    site = network.context.as_read(layer.node)
    if layer.kind == LayerKind.SLICE:
        seen = cuts(site) if layer.node.op == "Slice" else None
        return site.from_end(seen[0].axis if seen else site.attr("axis", 0))
    return _gathered_axis(network, layer) if layer.kind == LayerKind.GATHER and gather_becomes_slice(site) else None
