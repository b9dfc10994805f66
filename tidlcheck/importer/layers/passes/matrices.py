"""Layers that are, or become, matrix products."""

import math

from tidlcheck.checks.convolution import is_patch_embedding, planar
from tidlcheck.findings import Effect
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import Window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import PRODUCT_REDUCTIONS, RESHAPES, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, Layer, Network, named
from tidlcheck.importer.layers.passes import final_check
from tidlcheck.importer.layers.passes.reshapes import shape_consumers
from tidlcheck.importer.layers.passes.slices import is_slice

_UNSIGNED_OPS = ("Relu", "Sigmoid", "Softmax")
_KEEP_THE_TYPE = (
    *RESHAPES,
    LayerKind.POOLING,
    LayerKind.TRANSPOSE,
    LayerKind.SLICE,
    LayerKind.PAD,
    LayerKind.RESIZE,
    LayerKind.BLOCKS,
)


def convert_matrix_layers(network: Network) -> None:
    """Find the patch embeddings, and what becomes of an activation that was merged into one or into a product."""
    for layer in network.of_kind(LayerKind.CONVOLUTION, LayerKind.GEMM, LayerKind.MATMUL):
        if layer.kind is LayerKind.CONVOLUTION:
            _convert_patch_embedding(network, layer)
        elif layer.kind is LayerKind.GEMM:
            _check_gemm_activation(network, layer)
        else:
            _check_matmul_activation(network, layer)


def _convert_patch_embedding(network: Network, layer: Layer) -> None:
    """A Conv whose strides are its kernel is rebuilt as a product (tidl_optimizePatchEmbedding)."""
    context = network.context
    if not context.profile.fuses("patch-embedding") or context.prequantized:
        return
    site = network.as_read(layer)
    window = planar(site)
    if window is None:
        return
    least_kernel = context.profile.release.merges.patch_kernel
    if not is_patch_embedding(window, site.attr("group", 1), network.plane(layer.inputs[0]), least_kernel):
        return
    has_start_pads = any(window.begin) or layer.pad is not None
    if (has_start_pads or any(window.end)) and not _has_one_cell_per_patch(network, layer, window):
        return

    network.convert(layer, LayerKind.PATCH_EMBEDDING)
    if has_start_pads:
        network.report(faults.SHIFTED_WINDOW, layer.node, "TIDL makes it a matrix product, and drops its pads")
    # Merging an affine gives a Conv a bias.
    has_bias = bool(layer.node.input(2) or layer.output_affines or layer.nodes_through_concat)
    if not has_bias and network.format == "onnx":
        message = "TIDL makes it a matrix product, and adds uninitialised memory as its bias"
        network.report(faults.PATCH_WITHOUT_BIAS, layer.node, message)
    activation = layer.activation_node
    if activation is not None:
        message = f"it merges into {named(layer.node)}, which TIDL then makes a matrix product without it"
        network.report(faults.PATCH_ACTIVATION, activation, message, network.edge_into(activation))


def _has_one_cell_per_patch(network: Network, layer: Layer, window: Window) -> bool:
    """Whether the pads add nothing to the output's size."""
    patches = tuple(length // window.kernel[0] for length in network.plane(layer.inputs[0]))
    return bool(patches) and network.plane(layer.output) == patches


def _check_gemm_activation(network: Network, layer: Layer) -> None:
    """With several rows the bias becomes an Add of its own, behind the activation (tidl_mapGemmMatMulToIP)."""
    activation = layer.activation_node
    shape = network.shape(layer.output)
    if activation is None or shape is None or shape[HEIGHT] <= 1:
        return
    bias = network.site(layer).value(2)
    if bias is not None and bias.any():
        message = f"TIDL applies it before the bias of {named(layer.node)}, which has {shape[HEIGHT]} rows"
        network.report(faults.GEMM_ACTIVATION, activation, message, network.edge_into(activation))


def _check_matmul_activation(network: Network, layer: Layer) -> None:
    """osrt meets this constraint only in the model check after calibration, when it is too late to fall back."""
    activation = layer.activation_node
    if activation is not None and layer.lowest >= 0 and _has_signed_inputs(network, layer):
        message = f"it merges into {named(layer.node)}, and TIDL refuses an unsigned product of signed inputs"
        network.report(faults.MATMUL_CLIP, activation, message, network.edge_into(activation))


def _has_signed_inputs(network: Network, layer: Layer) -> bool:
    return all(_is_signed(network, network.producer(name)) for name in layer.inputs)


def _is_signed(network: Network, start: Layer) -> bool:
    """Whether TIDL gives the layer's output a signed type. A network input counts as signed."""
    pending = [start]
    visited = {start}
    while pending:
        layer = pending.pop()
        if layer.lowest >= 0 or (layer.node.op in _UNSIGNED_OPS and layer.activation is None):
            continue
        joins_variables = layer.kind in (LayerKind.ELEMENT_WISE, LayerKind.CONCAT) and len(layer.inputs) > 1
        if layer.kind not in _KEEP_THE_TYPE and not joins_variables:
            return True
        producers = {network.producer(name) for name in layer.inputs} - visited
        visited |= producers
        pending += producers
    return False


def convert_pooled_convs(network: Network) -> None:
    """A 1x1 Conv after a global average becomes a dense layer, with channels along W (tidl_convertConv2DToIpLayer)."""
    dense_readers = network.context.profile.release.merges.dense_readers
    for layer in network.of_kind(LayerKind.CONVOLUTION):
        pool = network.source(layer)
        if pool.node.op not in ("AveragePool", "GlobalAveragePool") or pool.consumer_count != 1:
            continue
        site = network.site(layer)
        weights_shape = site.shape(1) or ()
        if weights_shape[2:] != (1, 1) or network.plane(layer.inputs[0]) != (1, 1):
            continue
        if network.first_consumer(layer, *dense_readers) is None:
            continue
        network.convert(layer, LayerKind.GEMM)

        misled = [other for other in shape_consumers(network, layer.output) if other.kind not in dense_readers]
        if site.attr("group", 1) > 1:
            harm = "and ignores its groups"
        elif misled and weights_shape[0] > 1:
            harm = f"with its channels along W, where {named(misled[0].entry)} misreads them"
        else:
            continue
        message = f"after the global average, TIDL makes it a dense layer {harm}"
        network.report(faults.POOLED_CONV, layer.node, message, network.edge_into(layer.entry))


def check_weighted_sums(network: Network) -> None:
    """A Mul and a MatMul by a column of ones become one product, of rearranged inputs (tidl_fuseMSDAMulMatMul)."""
    if not network.context.profile.fuses("weighted-sum"):
        return
    for product in network.of_kind(LayerKind.ELEMENT_WISE):
        if product.node.op != "Mul":
            continue
        consumers = network.consumers(product.output)
        if len(consumers) != 1 or not _sums_rows(network, consumers[0]):
            continue
        others = [other for name in product.inputs for other in network.other_consumers(name, product)]
        if others and _broadcasts_only_channels(network, product):
            total = consumers[0]
            message = f"TIDL fuses it with {named(total.node)}, and rearranges what {named(others[0].entry)} reads"
            network.report(faults.SHARED_WEIGHTED_SUM, product.node, message, network.edge_into(total.entry))


def _sums_rows(network: Network, layer: Layer) -> bool:
    if layer.kind is not LayerKind.MATMUL:
        return False
    column = network.site(layer).constant(1)
    return column is not None and column.shape[-1:] == (1,) and bool((column.value() == 1).all())


def _broadcasts_only_channels(network: Network, product: Layer) -> bool:
    left, right = (network.shape(name) for name in product.node.inputs)
    if left is None or right is None:
        return False
    other_dims_agree = left[:CHANNELS] == right[:CHANNELS] and left[HEIGHT:] == right[HEIGHT:]
    return other_dims_agree and 1 in (left[CHANNELS], right[CHANNELS])


@final_check("onnx")
def check_batches_of_vectors(network: Network) -> None:
    """A constant with two long dims at most counts as one matrix for all channels (tidl_supportMultiChannelMatMul)."""
    for layer in network.of_kind(LayerKind.MATMUL):
        site = network.as_read(layer)
        if layer.node.op != "MatMul" or len(site.constants) != 1:
            continue
        index = site.constants[0]
        constant = site.dims(index)
        variable = network.shape(layer.node.inputs[1 - index])
        is_batch = math.prod(constant[:HEIGHT]) > 1
        if is_batch and sum(dim != 1 for dim in constant) <= 2 and variable is not None and variable[CHANNELS] > 1:
            message = f"TIDL takes its constant {format_shape(constant)} for one matrix, and not for a batch of them"
            network.report(faults.BATCH_OF_VECTORS, layer.node, message)


@final_check("onnx")
def check_sliced_products(network: Network) -> None:
    """A product takes its output's type from the Slices that read it, and signed inputs allow no unsigned output."""
    for layer in network.of_kind(LayerKind.MATMUL, *PRODUCT_REDUCTIONS):
        if layer.activation is not None or not _only_slices_read(network, layer):
            continue
        if not _has_signed_inputs(network, layer):
            continue
        message = "only Slices read it; TIDL refuses it if calibration finds no negative value in them"
        edge = network.edge_into(network.consumers(layer.output)[0].entry, layer.nodes)
        effect: Effect = "warning" if _has_weights_of_both_signs(network, layer) else "unknown"
        network.report(faults.SLICED_MATMUL, layer.node, message, edge, effect=effect)


def _has_weights_of_both_signs(network: Network, layer: Layer) -> bool:
    """Such a product of signed inputs has negative values on any real calibration frames."""
    if layer.kind is not LayerKind.MATMUL:
        return False
    weights = network.context.inferred.values.get(layer.node.input(1))
    if weights is None or weights.file:
        return False
    values = weights.value()
    return bool((values < 0).any() and (values > 0).any())


def _only_slices_read(network: Network, layer: Layer) -> bool:
    pending = network.consumers(layer.output)
    while pending:
        consumer = pending.pop()
        if consumer.kind in (*RESHAPES, LayerKind.TRANSPOSE):
            pending += network.consumers(consumer.output)
        elif not is_slice(network, consumer):
            return False
    return True
