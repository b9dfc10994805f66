"""Per-channel scales and shifts: how they arise, where they merge, and where that goes wrong."""

import math

import numpy as np

from tidlcheck.checks.arithmetic import is_per_channel
from tidlcheck.checks.convolution import planar
from tidlcheck.graph import Array, Node
from tidlcheck.graph.views import Window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.affine import Affine
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, Layer, Network, named
from tidlcheck.importer.layers.passes.window_axes import reaches_padding

_ENLARGED_KERNEL = (3, 3)
"""What the importer makes of a 2x2 kernel with strides of 2 (TIDL_tfOutReshapeConvLayer)."""
_FOLD_EVERYWHERE = 1
"""The value of `pre_batchnorm_fold` under which a shift is folded into any padded Conv, and not only the first."""


def convert_arithmetic(network: Network) -> None:
    """Arithmetic with a scalar or per-channel constant becomes a BatchNorm layer (tidl_convertEltwiseToBNLayer)."""
    for layer in network.of_kind(LayerKind.BATCH_NORM, LayerKind.ELEMENT_WISE):
        if layer.kind is LayerKind.BATCH_NORM:
            layer.affine = _affine_of_normalization(network, layer.node)
            continue
        site = network.as_read(layer)
        if not site.constants or layer.node.op in ("Max", "Min"):
            continue
        index = site.constants[0]
        if not is_per_channel(site.dims(index), site.dims(site.first_variable)):
            continue
        network.convert(layer, LayerKind.BATCH_NORM)
        layer.affine = _affine_of_arithmetic(network, layer.node, index)
        if len(layer.inputs) > 1:
            _drop_operands(network, layer)


def _vector(network: Network, tensor: str) -> Array:
    """A constant's values as flat floats. One that is left out is a single zero."""
    context = network.context
    constant = context.graph.constants.get(tensor) or context.inferred.values.get(tensor)
    if constant is None:
        return np.zeros(1, np.float32)
    values = constant.value().ravel()
    if values.dtype.kind == "i":
        # The importer reads the bytes of integers as floats.
        return values.astype(np.int32).view(np.float32)
    return values.astype(np.float32)


def _affine_of_normalization(network: Network, node: Node) -> Affine:
    gamma, beta, mean, variance = (_vector(network, node.input(index)) for index in range(1, 5))
    if not gamma.size == beta.size == mean.size == variance.size:
        # The node is malformed. Any shift will do that keeps the layer from being taken for a no-op.
        return Affine(gamma, np.ones_like(gamma))
    scale = gamma / np.sqrt(variance + np.float32(node.attrs.get("epsilon", 1e-5)))
    return Affine(scale, beta - mean * scale)


def _affine_of_arithmetic(network: Network, node: Node, constant_index: int) -> Affine:
    constant = _vector(network, node.input(constant_index))
    ones = np.ones_like(constant)
    zeros = np.zeros_like(constant)
    if node.op == "Mul":
        return Affine(constant, zeros)
    if node.op == "Div":
        return Affine(ones / constant, zeros)
    if node.op == "Sub" and constant_index == 0:
        return Affine(-ones, constant)
    if node.op == "Sub":
        return Affine(ones, -constant)
    return Affine(ones, constant)


def _drop_operands(network: Network, layer: Layer) -> None:
    """A BatchNorm layer has one input, so a Sum loses its other variables."""
    dropped = layer.inputs[1:]
    network.rewire(layer, layer.inputs[:1])
    unread = [name for name in dropped if not network.consumers(name)]
    leaves_dead_layer = any(network.producer(name).kind is not LayerKind.INPUT for name in unread)
    message = f"TIDL takes it for a shift by its constant, and drops the operand '{dropped[0]}'"
    network.report(faults.DROPPED_OPERAND, layer.node, message, effect="fails" if leaves_dead_layer else "wrong")


def merge_affines(network: Network) -> None:
    """Each goes into the next affine, or else into the convolutions before it (tidl_mergeBNLayer)."""
    for layer in network.of_kind(LayerKind.BATCH_NORM):
        if is_wrapped_in_reshapes(network, layer):
            continue
        consumer = network.first_consumer(layer, LayerKind.BATCH_NORM)
        if consumer is not None and layer.is_open_to_merges and not is_wrapped_in_reshapes(network, consumer):
            _merge_into_next_affine(network, layer, consumer)
        elif convolutions := _convolutions_before(network, layer):
            _merge_into_convolutions(network, layer, convolutions)


def is_wrapped_in_reshapes(network: Network, layer: Layer) -> bool:
    """A BatchNormalization of another rank than 4 is, which keeps it apart (addReshapeAcrossBatchNormLayer)."""
    if layer.node.op != "BatchNormalization":
        return False
    return len(network.as_read(layer).dims(0)) not in (0, 4)


def _merge_into_next_affine(network: Network, layer: Layer, consumer: Layer) -> None:
    if consumer.affine is None:
        if layer.affine is None or not layer.affine.is_identity:
            message = f"TIDL merges it into the fused inverse sigmoid at {named(consumer.node)}, where it is lost"
            network.report(faults.SCALE_BEFORE_LOGIT, layer.node, message, network.edge_into(consumer.entry))
    elif layer.affine is not None and layer.affine.fits(consumer.affine.scale):
        consumer.affine = layer.affine.then(consumer.affine)
    network.absorb_producer(consumer, layer)


def _convolutions_before(network: Network, layer: Layer) -> list[Layer]:
    """The convolution that takes the affine in, or all those that a Concat joins. Empty if it stays a layer."""
    producer = network.source(layer)
    if not producer.is_open_to_merges:
        return []
    candidates = [producer]
    if producer.kind is LayerKind.CONCAT:
        has_constant_input = len(producer.inputs) != len(producer.node.inputs)
        if has_constant_input:
            return []
        candidates = [network.producer(name) for name in producer.inputs]
    if all(candidate.kind in CONVOLUTIONS and candidate.is_open_to_merges for candidate in candidates):
        return candidates
    return []


def _merge_into_convolutions(network: Network, layer: Layer, convolutions: list[Layer]) -> None:
    if layer.affine is None:
        host = named(convolutions[0].node)
        message = f"TIDL fuses this inverse sigmoid, merges it into {host} as a scale, and crashes"
        network.report(faults.LOGIT_AFTER_CONV, layer.node, message, network.edge_into(layer.entry))
        return
    producer = network.source(layer)
    if producer.kind is LayerKind.CONCAT:
        _share_among(network, layer, layer.affine, convolutions)
    elif layer.affine.fits(_bias(network, producer)):
        producer.output_affines.append(layer.affine)
    for convolution in convolutions:
        convolution.activation = layer.activation
        convolution.activation_node = layer.activation_node
        convolution.lowest = layer.lowest
    network.absorb_consumer(producer, layer)


def _share_among(network: Network, layer: Layer, affine: Affine, convolutions: list[Layer]) -> None:
    """Give each input of a Concat its channels of the affine. The importer scales every bias by the first channels."""
    concat = network.source(layer)
    joins_channels = network.as_read(concat).from_end(concat.node.attrs["axis"]) == CHANNELS
    start = 0
    for convolution in convolutions:
        shape = network.shape(convolution.output)
        count = 1 if shape is None else shape[CHANNELS]
        share = affine.channels(start, count)
        misused_scale = affine.channels(0, count).scale
        bias = _bias(network, convolution)
        if share.fits(bias) and share.fits(misused_scale):
            if (bias * (share.scale - misused_scale)).any():
                host = named(convolution.node)
                message = f"TIDL merges it into {host}, and scales that bias by other channels' factors"
                network.report(faults.SCALE_THROUGH_CONCAT, layer.node, message, network.edge_into(layer.entry))
            convolution.output_affines.append(share)
        convolution.nodes_through_concat += layer.nodes
        if joins_channels:
            start += count


def _bias(network: Network, convolution: Layer) -> Array:
    """With what has been merged into it so far."""
    bias = _vector(network, convolution.node.input(2))
    for affine in convolution.output_affines:
        bias = affine.applied_to(bias)
    return bias


def convert_depthwise_scales(network: Network) -> None:
    """A depthwise 1x1 Conv becomes an affine, too late to merge backwards (tidl_convert1x1s1DWSConvToBatchNorm)."""
    for layer in network.of_kind(LayerKind.CONVOLUTION):
        site = network.as_read(layer)
        if site.dims(1) != (site.attr("group", 1), 1, 1, 1):
            continue
        window = planar(site)
        if window is None or window.strides != (1, 1):
            continue
        scale = _vector(network, layer.node.input(1))
        for affine in layer.output_affines:
            if affine.fits(scale):
                scale = scale * affine.scale
        network.convert(layer, LayerKind.BATCH_NORM)
        layer.affine = Affine(scale, _bias(network, layer))
        if any(window.pads):
            network.report(faults.SHIFTED_WINDOW, layer.node, "TIDL makes it a per-channel scale, and drops its pads")


def fold_into_convs(network: Network) -> None:
    """An affine that is left over goes into the Conv after it (tidl_mergePreBNLayer)."""
    if not network.context.profile.options.pre_batchnorm_fold:
        return
    for layer in network.of_kind(LayerKind.BATCH_NORM):
        conv = network.first_consumer(layer, LayerKind.CONVOLUTION)
        if conv is None or layer.affine is None:
            continue
        if not layer.is_open_to_merges or is_wrapped_in_reshapes(network, layer):
            continue
        window = planar(network.as_read(conv))
        if window is None:
            continue
        _check_fold(network, layer, layer.affine, conv, window)
        conv.input_affine = layer.affine
        network.absorb_producer(conv, layer)


def _check_fold(network: Network, layer: Layer, affine: Affine, conv: Layer, window: Window) -> None:
    kernel = window.kernel
    if window.kernel == window.strides == (2, 2):
        kernel = _ENLARGED_KERNEL
    kernel_cells = math.prod(kernel)
    groups = conv.node.attrs.get("group", 1)
    # The importer walks the weights as if there were one group, which only a uniform affine can survive.
    survives_groups = groups <= 1 or affine.is_identity or (affine.is_uniform and kernel_cells % groups == 0)
    lacks_bias = layer.node.op == "Conv" and not layer.node.input(2) and not layer.output_affines
    folds_everywhere = network.context.profile.options.pre_batchnorm_fold == _FOLD_EVERYWHERE
    folds_despite_padding = folds_everywhere or network.source(layer).kind is LayerKind.INPUT

    edge = network.edge_into(conv.entry)
    folding = f"TIDL folds the scale and shift of {named(layer.node)} into it"
    if lacks_bias and kernel_cells >= groups:
        message = f"TIDL folds {named(layer.node)} into it, and crashes on that one's missing bias"
        network.report(faults.DEPTHWISE_FOLD_CRASH, conv.node, message, edge)
    elif not survives_groups:
        message = f"{folding} as if it had no groups, so its whole output is wrong"
        network.report(faults.SCALE_BEFORE_GROUPED_CONV, conv.node, message, edge)
    elif affine.shift.any() and folds_despite_padding and reaches_padding(network, conv):
        message = f"{folding}, which shifts its padding too, so every border value is wrong"
        network.report(faults.SHIFT_BEFORE_PADDED_CONV, conv.node, message, edge)
