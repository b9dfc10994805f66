"""Layers that are, or become, matrix products."""

from tidlcheck.checks.convolution import is_patch_embedding, planar
from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.findings import Effect
from tidlcheck.graph.views import Window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, Layer, Network, named

_UNSIGNED_OPS = frozenset({"Relu", "Sigmoid", "Softmax"})
_KEEP_THE_TYPE = frozenset(
    {
        LayerKind.POOLING,
        LayerKind.RESHAPE,
        LayerKind.FLATTEN,
        LayerKind.SQUEEZE,
        LayerKind.TRANSPOSE,
        LayerKind.SLICE,
        LayerKind.PAD,
        LayerKind.RESIZE,
        LayerKind.BLOCKS,
    }
)


def convert_matrix_layers(network: Network) -> None:
    """What becomes of an activation that was merged into a patch embedding or a matrix product."""
    context = network.context
    for layer in network.of_kind(LayerKind.CONVOLUTION, LayerKind.GEMM, LayerKind.MATMUL):
        site, activation = context.as_read(layer.node), layer.activation_node
        if layer.kind == LayerKind.CONVOLUTION:
            seen, plane = planar(site), (network.shape(layer.inputs[0]) or ())[-2:]
            least = context.profile.release.merges.patch_kernel
            converts = context.profile.fuses("patch-embedding") and not context.prequantized
            if seen and converts and is_patch_embedding(seen, site.attr("group", 1), plane, least):
                _convert_patch_embedding(network, layer, seen)
        elif activation is None:
            continue
        elif layer.kind == LayerKind.GEMM:
            bias, shape = site.value(2), network.shape(layer.output)
            if bias is not None and bias.any() and shape is not None and shape[HEIGHT] > 1:
                message = f"TIDL applies it before the bias of {named(layer.node)}, which has {shape[HEIGHT]} rows"
                network.report(faults.GEMM_ACTIVATION, activation, message, network.edge_into(activation))
        elif layer.lowest >= 0 and all(_is_signed(network, network.producer(name)) for name in layer.inputs):
            message = f"it merges into {named(layer.node)}, and TIDL refuses an unsigned product of signed inputs"
            # osrt meets this rule only in the model check after calibration.
            network.report(faults.MATMUL_CLIP, activation, message, network.edge_into(activation))


def _convert_patch_embedding(network: Network, layer: Layer, seen: Window) -> None:
    side, shifted = seen.kernel[0], any(seen.begin) or layer.pad is not None
    before, after = network.shape(layer.inputs[0]), network.shape(layer.output)
    if (shifted or any(seen.end)) and (
        before is None or after is None or after[-2:] != tuple(n // side for n in before[-2:])
    ):
        return
    layer.kind = LayerKind.PATCH_EMBEDDING
    network.dissolved.add(layer.node)
    if shifted:
        network.report(faults.SHIFTED_WINDOW, layer.node, "TIDL makes it a matrix product, and drops its pads")
    if (activation := layer.activation_node) is not None:
        message = f"it merges into {named(layer.node)}, which TIDL then makes a matrix product without it"
        network.report(faults.PATCH_ACTIVATION, activation, message, network.edge_into(activation))


def _is_signed(network: Network, layer: Layer) -> bool:
    """Whether TIDL gives the layer's output a signed type. A network input counts as signed."""
    pending, seen = [layer], {layer}
    while pending:
        layer = pending.pop()
        if layer.lowest >= 0 or (layer.node.op in _UNSIGNED_OPS and layer.activation is None):
            continue
        if layer.kind not in _KEEP_THE_TYPE and (
            layer.kind not in (LayerKind.ELEMENT_WISE, LayerKind.CONCAT) or len(layer.inputs) < 2
        ):
            return True
        sources = set(map(network.producer, layer.inputs)) - seen
        seen |= sources
        pending += sources
    return False


def fuse_weighted_sums(network: Network) -> None:
    for product in network.of_kind(LayerKind.ELEMENT_WISE) if network.context.profile.fuses("weighted-sum") else ():
        readers = network.readers_of(product.output)
        if product.node.op != "Mul" or [reader.kind for reader in readers] != [LayerKind.MATMUL]:
            continue
        a, b = (network.shape(name) or () for name in product.node.inputs)
        ones = network.site(readers[0]).constant(1)
        if not a or not b or ones is None or ones.shape[-1:] != (1,) or not (ones.value() == 1).all():
            continue
        fuses = 1 in (a[CHANNELS], b[CHANNELS]) and (a[:CHANNELS], a[HEIGHT:]) == (b[:CHANNELS], b[HEIGHT:])
        others = [other for name in product.inputs for other in network.readers_of(name) if other is not product]
        if fuses and others:
            message = f"TIDL fuses it with {named(readers[0].node)}, and rearranges what {named(others[0].entry)} reads"
            network.report(faults.SHARED_WEIGHTED_SUM, product.node, message, network.edge_into(readers[0].entry))


def check_sliced_products(network: Network) -> None:
    for layer in network.of_kind(LayerKind.MATMUL, LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM):
        signed = all(_is_signed(network, network.producer(name)) for name in layer.inputs)
        if signed and layer.activation is None and _only_slices_read(network, layer):
            message = "only Slices read it; TIDL refuses it if calibration finds no negative value in them"
            edge = network.edge_into(network.readers_of(layer.output)[0].entry, layer.nodes)
            effect: Effect = "warning" if _has_weights_of_both_signs(network, layer) else "unknown"
            network.report(faults.SLICED_MATMUL, layer.node, message, edge, effect=effect)


def _has_weights_of_both_signs(network: Network, layer: Layer) -> bool:
    """Such a product of signed inputs has negative values on any real calibration frames."""
    weights = network.context.inferred.values.get(layer.node.input(1)) if layer.kind == LayerKind.MATMUL else None
    if weights is None or weights.file:
        return False
    values = weights.value()
    return bool((values < 0).any() and (values > 0).any())


def _only_slices_read(network: Network, layer: Layer) -> bool:
    pending = network.readers_of(layer.output)
    while pending:
        reader = pending.pop()
        if reader.kind in (LayerKind.RESHAPE, LayerKind.FLATTEN, LayerKind.SQUEEZE, LayerKind.TRANSPOSE):
            pending += network.readers_of(reader.output)
        elif reader.kind != LayerKind.SLICE and not (
            reader.kind == LayerKind.GATHER and gather_becomes_slice(network.context.as_read(reader.node))
        ):
            return False
    return True
