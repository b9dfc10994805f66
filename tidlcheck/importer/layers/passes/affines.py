"""Per-channel scales and shifts: how they arise, where they merge, and where that goes wrong."""

import math

import numpy as np

from tidlcheck.checks.arithmetic import is_per_channel
from tidlcheck.checks.convolution import planar
from tidlcheck.graph import Array, Site
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, Layer, Network, named
from tidlcheck.importer.layers.passes.pad_merges import reaches_padding

_CONVOLUTIONS = (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION)


def convert_arithmetic(network: Network) -> None:
    """Arithmetic with a scalar or per-channel constant becomes a BatchNorm layer."""
    with np.errstate(all="ignore"):
        for layer in network.of_kind(LayerKind.BATCH_NORM, LayerKind.ELEMENT_WISE):
            site = network.context.as_read(layer.node)
            if layer.kind == LayerKind.BATCH_NORM:
                layer.scale, layer.shift = _normalisation(site)
            elif site.constants and layer.node.op not in ("Max", "Min"):
                index = site.constants[0]
                if is_per_channel(site.dims(index), site.dims(site.first_variable)):
                    layer.kind = LayerKind.BATCH_NORM
                    layer.scale, layer.shift = _arithmetic(layer.node.op, _vector(site, index), index == 0)
                    network.dissolved.add(layer.node)
                    if len(layer.inputs) > 1:
                        _drop_operands(network, layer)


def _vector(site: Site, index: int) -> Array:
    value = site.value(index)
    if value is None:
        return np.zeros(1, np.float32)
    # The importer reads the bytes of integers as floats.
    return (value.astype(np.int32).view(np.float32) if value.dtype.kind == "i" else value.astype(np.float32)).ravel()


def _normalisation(site: Site) -> tuple[Array, Array]:
    gamma, beta, mean, variance = (_vector(site, index) for index in range(1, 5))
    if len({gamma.size, beta.size, mean.size, variance.size}) != 1:
        return gamma, np.ones_like(gamma)
    scale = gamma / np.sqrt(variance + np.float32(site.attr("epsilon", 1e-5)))
    return scale, beta - mean * scale


def _arithmetic(op: str, constant: Array, constant_first: bool) -> tuple[Array, Array]:
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    if op in ("Mul", "Div"):
        return constant if op == "Mul" else 1 / constant, zeros
    if op == "Sub":
        return (-ones, constant) if constant_first else (ones, -constant)
    return ones, constant


def _drop_operands(network: Network, layer: Layer) -> None:
    dropped = layer.inputs[1:]
    network.rewire(layer, layer.inputs[:1])
    orphaned = any(not network.readers_of(name) and network.producer(name).kind != LayerKind.INPUT for name in dropped)
    message = f"TIDL takes it for a shift by its constant, and drops the operand '{dropped[0]}'"
    network.report(faults.DROPPED_OPERAND, layer.node, message, effect="fails" if orphaned else "wrong")


def merge_affines(network: Network) -> None:
    """Each goes into the next affine, or else into the convolutions before it."""
    with np.errstate(all="ignore"):
        for layer in network.of_kind(LayerKind.BATCH_NORM):
            source, reader = network.source(layer), network.first_reader(layer, LayerKind.BATCH_NORM)
            if (
                reader is not None
                and layer.readers == 1
                and layer.activation is None
                and _is_plain(network, layer, reader)
            ):
                _merge_forwards(network, layer, reader)
            elif _is_bare(source) and _is_plain(network, layer):
                parts = (
                    [network.producer(name) for name in source.inputs] if source.kind == LayerKind.CONCAT else [source]
                )
                whole = source.kind != LayerKind.CONCAT or len(parts) == len(source.node.inputs)
                if whole and all(part.kind in _CONVOLUTIONS and _is_bare(part) for part in parts):
                    _merge_backwards(network, layer, source, parts)


def _is_bare(layer: Layer) -> bool:
    return layer.readers == 1 and layer.activation is None


def _is_plain(network: Network, *layers: Layer) -> bool:
    """A BatchNormalization of another rank than 4 has been wrapped in reshapes, which keep it apart."""
    sites = (network.context.as_read(layer.node) for layer in layers if layer.node.op == "BatchNormalization")
    return all(len(site.dims(0)) in (0, 4) for site in sites)


def _merge_forwards(network: Network, layer: Layer, reader: Layer) -> None:
    if reader.scale is None or reader.shift is None:
        message = f"TIDL merges it into the fused inverse sigmoid at {named(reader.node)}, where it is lost"
        if not _changes_nothing(layer):
            network.report(faults.SCALE_BEFORE_LOGIT, layer.node, message, network.edge_into(reader.entry))
    elif layer.scale is not None and layer.shift is not None and _fit(layer.scale, reader.scale):
        reader.scale, reader.shift = reader.scale * layer.scale, layer.shift * reader.scale + reader.shift
    network.absorb_source(reader, layer)


def _fit(a: Array, b: Array) -> bool:
    return 1 in (a.size, b.size) or a.size == b.size


def _merge_backwards(network: Network, layer: Layer, source: Layer, parts: list[Layer]) -> None:
    edge = network.edge_into(layer.entry)
    if layer.scale is None or layer.shift is None:
        message = f"TIDL fuses this inverse sigmoid, merges it into {named(parts[0].node)} as a scale, and crashes"
        network.report(faults.LOGIT_AFTER_CONV, layer.node, message, edge)
        return
    along_channels = (
        source.kind == LayerKind.CONCAT
        and network.context.as_read(source.node).from_end(source.node.attrs["axis"]) == CHANNELS
    )
    start = 0
    for part in parts:
        width = (network.shape(part.output) or (1, 1, 1))[CHANNELS]
        bias = _bias(network, part)
        scale, shift, first = (
            _channels(v, at, width) for v, at in ((layer.scale, start), (layer.shift, start), (layer.scale, 0))
        )
        if _fit(bias, scale) and _fit(scale, first):
            if (bias * (scale - first)).any():
                message = f"TIDL merges it into {named(part.node)}, and scales that bias by other channels' factors"
                network.report(faults.SCALE_THROUGH_CONCAT, layer.node, message, edge)
            part.shift = bias * scale + shift
        part.activation, part.activation_node, part.lowest = layer.activation, layer.activation_node, layer.lowest
        start += width * along_channels
    network.absorb_reader(source, layer)


def _channels(values: Array, start: int, count: int) -> Array:
    return values if values.size == 1 else values[start : start + count]


def _bias(network: Network, convolution: Layer) -> Array:
    return _vector(network.site(convolution), 2) if convolution.shift is None else convolution.shift


def _changes_nothing(layer: Layer) -> bool:
    return (
        layer.scale is not None and layer.shift is not None and bool((layer.scale == 1).all()) and not layer.shift.any()
    )


def remove_no_ops(network: Network) -> None:
    for layer in network.of_kind(LayerKind.BATCH_NORM):
        if layer.activation not in (
            None,
            ActivationType.RELU,
            ActivationType.CLIP,
            ActivationType.RANGE,
        ) or not _changes_nothing(layer):
            continue
        from_input, to_output = (
            network.source(layer).kind == LayerKind.INPUT,
            network.first_reader(layer, LayerKind.OUTPUT) is not None,
        )
        if from_input and to_output:
            continue
        activation = layer.activation_node
        edge = network.edge_into(activation or layer.entry)
        shared = len(network.readers_of(layer.inputs[0]) + network.readers_of(layer.output)) > 2
        if to_output and shared:
            message = f"TIDL removes it as a no-op, and renaming the output '{layer.output}' cuts other readers off"
            network.report(faults.NO_OP_OUTPUT, activation or layer.node, message, edge if activation else None)
        elif activation is not None and layer.node not in network.fused and not _is_idle(network, layer):
            message = f"it merges into {named(layer.node)}, which changes nothing and is removed with it"
            network.report(faults.NO_OP_ACTIVATION, activation, message, edge)
        network.bypass(layer)


def _is_idle(network: Network, layer: Layer) -> bool:
    return layer.activation == ActivationType.RELU and layer.inputs[0] in network.context.non_negative


def convert_depthwise_scales(network: Network) -> None:
    """A depthwise 1x1 Conv of stride 1 becomes an affine, too late to merge backwards."""
    for layer in network.of_kind(LayerKind.CONVOLUTION):
        site = network.context.as_read(layer.node)
        if site.dims(1) != (site.attr("group", 1), 1, 1, 1) or (seen := planar(site)) is None or seen.strides != (1, 1):
            continue
        layer.kind, layer.scale = LayerKind.BATCH_NORM, _vector(site, 1)
        if layer.shift is None and layer.node.input(2):
            layer.shift = _vector(site, 2)
        network.dissolved.add(layer.node)
        if any(seen.pads):
            network.report(faults.SHIFTED_WINDOW, layer.node, "TIDL makes it a per-channel scale, and drops its pads")


def fold_into_convs(network: Network) -> None:
    """An affine that is left over goes into the Conv after it."""
    mode = network.context.profile.options.pre_batchnorm_fold
    for layer in network.of_kind(LayerKind.BATCH_NORM) if mode else ():
        conv = network.first_reader(layer, LayerKind.CONVOLUTION)
        if conv is None or not _is_bare(layer) or layer.scale is None or not _is_plain(network, layer):
            continue
        site = network.context.as_read(conv.node)
        if (seen := planar(site)) is None:
            continue
        group, edge = site.attr("group", 1), network.edge_into(conv.entry)
        taps = 9 if seen.kernel == seen.strides == (2, 2) else math.prod(seen.kernel)
        shift = np.zeros(1) if layer.shift is None else layer.shift
        uniform = np.ptp(layer.scale) == 0 and np.ptp(shift) == 0
        folding = f"TIDL folds the scale and shift of {named(layer.node)} into it"
        if layer.shift is None and taps >= group:
            message = f"TIDL folds {named(layer.node)} into it, and crashes on that one's missing bias"
            network.report(faults.DEPTHWISE_FOLD_CRASH, conv.node, message, edge)
        elif group > 1 and not (uniform and taps % group == 0) and ((layer.scale != 1).any() or shift.any()):
            message = f"{folding} as if it had no groups, so its whole output is wrong"
            network.report(faults.SCALE_BEFORE_GROUPED_CONV, conv.node, message, edge)
        elif (
            shift.any()
            and reaches_padding(network, conv)
            and (mode == 1 or network.source(layer).kind == LayerKind.INPUT)
        ):
            message = f"{folding}, which shifts its padding too, so every border value is wrong"
            network.report(faults.SHIFT_BEFORE_PADDED_CONV, conv.node, message, edge)
        network.absorb_source(conv, layer)
