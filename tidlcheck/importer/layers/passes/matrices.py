"""Layers that are, or become, matrix products."""

from tidlcheck.checks.convolution import is_patch_embedding, planar
from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.findings import Effect
from tidlcheck.graph.views import Window
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, Layer, Network, named

_UNSIGNED_OPS = frozenset({"Relu", "Sigmoid", "Softmax"})
_KEEP_THE_TYPE = frozenset(
    {"Pooling", "Reshape", "Flatten", "Squeeze", "Transpose", "Slice", "Pad", "Resize", "Blocks"}
)


def convert_matrix_layers(network: Network) -> None:
    """What becomes of an activation that was merged into a patch embedding or a matrix product."""
    context = network.context
    for layer in network.of_kind("Convolution", "Gemm", "MatMul"):
        site, activation = context.as_read(layer.node), layer.activation_node
        if layer.kind == "Convolution":
            seen, plane = planar(site), (network.shape(layer.inputs[0]) or ())[-2:]
            least = context.profile.release.merges.patch_kernel
            converts = context.profile.fuses("patch-embedding") and not context.prequantized
            if seen and converts and is_patch_embedding(seen, site.attr("group", 1), plane, least):
                _convert_patch_embedding(network, layer, seen)
        elif activation is None:
            continue
        elif layer.kind == "Gemm":
            bias, shape = site.value(2), network.shape(layer.output)
            if bias is not None and bias.any() and shape is not None and shape[HEIGHT] > 1:
                message = f"TIDL applies it before the bias of {named(layer.node)}, which has {shape[HEIGHT]} rows"
                network.report("gemm-activation", "wrong", activation, message, network.edge_into(activation))
        elif layer.lowest >= 0 and all(_is_signed(network, network.producer(name)) for name in layer.inputs):
            message = f"it merges into {named(layer.node)}, and TIDL refuses an unsigned product of signed inputs"
            # osrt meets this rule only in the model check after calibration.
            network.report("matmul-clip", "fails", activation, message, network.edge_into(activation))


def _convert_patch_embedding(network: Network, layer: Layer, seen: Window) -> None:
    side, shifted = seen.kernel[0], any(seen.begin) or layer.pad is not None
    before, after = network.shape(layer.inputs[0]), network.shape(layer.output)
    if (shifted or any(seen.end)) and (
        before is None or after is None or after[-2:] != tuple(n // side for n in before[-2:])
    ):
        return
    layer.kind = "PatchEmbedding"
    network.dissolved.add(layer.node)
    if shifted:
        network.report("shifted-window", "wrong", layer.node, "TIDL makes it a matrix product, and drops its pads")
    if (activation := layer.activation_node) is not None:
        message = f"it merges into {named(layer.node)}, which TIDL then makes a matrix product without it"
        network.report("patch-activation", "wrong", activation, message, network.edge_into(activation))


def _is_signed(network: Network, layer: Layer) -> bool:
    """Whether TIDL gives the layer's output a signed type. A network input counts as signed."""
    pending, seen = [layer], {layer}
    while pending:
        layer = pending.pop()
        if layer.lowest >= 0 or (layer.node.op in _UNSIGNED_OPS and layer.activation is None):
            continue
        if layer.kind not in _KEEP_THE_TYPE and (layer.kind not in ("EltWise", "Concat") or len(layer.inputs) < 2):
            return True
        sources = set(map(network.producer, layer.inputs)) - seen
        seen |= sources
        pending += sources
    return False


def fuse_weighted_sums(network: Network) -> None:
    for product in network.of_kind("EltWise") if network.context.profile.fuses("weighted-sum") else ():
        readers = network.readers_of(product.output)
        if product.node.op != "Mul" or [reader.kind for reader in readers] != ["MatMul"]:
            continue
        a, b = (network.shape(name) or () for name in product.node.inputs)
        ones = network.site(readers[0]).constant(1)
        if not a or not b or ones is None or ones.shape[-1:] != (1,) or not (ones.value() == 1).all():
            continue
        fuses = 1 in (a[CHANNELS], b[CHANNELS]) and (a[:CHANNELS], a[HEIGHT:]) == (b[:CHANNELS], b[HEIGHT:])
        others = [other for name in product.inputs for other in network.readers_of(name) if other is not product]
        if fuses and others:
            message = f"TIDL fuses it with {named(readers[0].node)}, and rearranges what {named(others[0].entry)} reads"
            network.report("shared-weighted-sum", "wrong", product.node, message, network.edge_into(readers[0].entry))


def check_sliced_products(network: Network) -> None:
    for layer in network.of_kind("MatMul", "ReduceMean", "ReduceSum"):
        signed = all(_is_signed(network, network.producer(name)) for name in layer.inputs)
        if signed and layer.activation is None and _only_slices_read(network, layer):
            message = "only Slices read it; TIDL refuses it if calibration finds no negative value in them"
            edge = network.edge_into(network.readers_of(layer.output)[0].entry, layer.nodes)
            effect: Effect = "warning" if _has_weights_of_both_signs(network, layer) else "unknown"
            network.report("sliced-matmul", effect, layer.node, message, edge)


def _has_weights_of_both_signs(network: Network, layer: Layer) -> bool:
    """Such a product of signed inputs has negative values on any real calibration frames."""
    weights = network.context.inferred.values.get(layer.node.input(1)) if layer.kind == "MatMul" else None
    if weights is None or weights.file:
        return False
    values = weights.value()
    return bool((values < 0).any() and (values > 0).any())


def _only_slices_read(network: Network, layer: Layer) -> bool:
    pending = network.readers_of(layer.output)
    while pending:
        reader = pending.pop()
        if reader.kind in ("Reshape", "Flatten", "Squeeze", "Transpose"):
            pending += network.readers_of(reader.output)
        elif reader.kind != "Slice" and not (
            reader.kind == "Gather" and gather_becomes_slice(network.context.as_read(reader.node))
        ):
            return False
    return True
