"""Weights, biases and constants that TIDL's integers do not hold."""

import math

import numpy as np

from tidlcheck.findings import Effect
from tidlcheck.formats.carried import SCALED_SUFFIX
from tidlcheck.graph import Array
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards.clips import BEYOND_ANY_DATA, COARSE_STEP
from tidlcheck.quantization.hazards.survey import Survey, node_of
from tidlcheck.quantization.layers import WEIGHTED, Kind, Layer
from tidlcheck.quantization.numbers import NEGLIGIBLE, Range
from tidlcheck.quantization.symmetric import clip_scale
from tidlcheck.quantization.weights import clipped_range

_LARGEST_OPERAND = 2**22
"""A mask or a grid of anchors is read up to this size. Learnt weights are read only if they are small."""
_NOTICEABLE_CLIPPING = 0.1
"""Of the tensor's energy."""
_UNEVEN_FILTERS = 32
"""With this spread, a quarter of the filters have weights of 4 steps or fewer."""
_HARMLESS_BIAS_RATIO = 2
_LIKELY_CUT_RATIO = {True: 32, False: 6}
"""For an input of a few units; by whether the producer gives up bits for the bias."""
_SURELY_CUT = {True: 4, False: 1.25}
"""How many times the bias must exceed its room. Giving up bits makes good only the root of that."""
_OVERFLOW_MARGIN = 1.05
_CONVOLUTIONS = (Kind.CONVOLUTION, Kind.DECONVOLUTION)
_LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def check_weights(survey: Survey) -> None:
    for layer in survey.layers(*WEIGHTED, Kind.CONSTANT):
        if layer.parameters is None or not _is_read(survey, layer):
            continue
        weights = layer.parameters.weights
        if not weights.size:
            continue
        span = Range.of(weights)
        if survey.scheme.clips_weights and math.isfinite(span.magnitude):
            _check_clipping(survey, layer, weights, span)
        if layer.parameters.bias is not None and span.magnitude >= NEGLIGIBLE:
            _check_bias(survey, layer, float(np.abs(layer.parameters.bias).max(initial=0)) / span.magnitude)
        if layer.kind is Kind.AFFINE and survey.widths[layer].weights == 16:
            _check_overflow(survey, layer)
        if layer.group > 1 and layer.is_depthwise:
            _check_filters(survey, layer, weights)


def _is_read(survey: Survey, layer: Layer) -> bool:
    if layer.kind is Kind.CONSTANT and not any(node.op in _LINEAR_OPS for node in layer.nodes):
        return math.prod(layer.shape) <= _LARGEST_OPERAND
    return not survey.has_large_weights(layer)


def _check_clipping(survey: Survey, layer: Layer, weights: Array, span: Range) -> None:
    bits = survey.widths[layer].weights
    if span.magnitude < 2 ** (bits - 4) - 1:
        return
    kept = clipped_range(weights, bits)
    if kept == span:
        return
    what = "its constant" if layer.kind is Kind.CONSTANT else "its weights"
    node = node_of(layer, *_LINEAR_OPS)
    if kept.high <= kept.low:
        message = f"one value of {span.magnitude:.3g} among small ones makes TIDL's weight clipping wipe out {what}"
        survey.report(faults.CLIPPED_WEIGHTS, node, message)
        return
    exact = weights.astype(np.float64)
    lost = np.square(exact - exact.clip(kept.low, kept.high)).sum() / np.square(exact).sum()
    if lost >= _NOTICEABLE_CLIPPING:
        message = f"TIDL's weight clipping cuts {what} at {kept.magnitude:g}, of values up to {span.magnitude:.3g}"
        # Outliers among learnt weights are what the option is for. A constant's values are all meant.
        effect: Effect = "wrong" if layer.kind is Kind.CONSTANT and node.op not in _LINEAR_OPS else "warning"
        survey.report(faults.CLIPPED_WEIGHTS, node, message, effect=effect)


def _check_bias(survey: Survey, layer: Layer, ratio: float) -> None:
    """The largest bias that fits is the largest weight times the end of the input's range. `ratio` is bias / weight."""
    scheme = survey.scheme
    if ratio <= _HARMLESS_BIAS_RATIO or (layer.kind in _CONVOLUTIONS and scheme.guards_biases):
        return
    if layer.kind is not Kind.AFFINE and scheme.device != "tda4vm":
        return
    source = survey.source(layer)
    origin = survey.scale_source(source)
    node = node_of(layer, *_LINEAR_OPS, "Add", "Sub", "BatchNormalization")
    is_guarded = scheme.guards_biases and origin is source and source.kind is not Kind.GLOBAL_POOL
    if origin.activation is not None and clip_scale(origin.activation, survey.bits(origin)) is not None:
        is_guarded = False
        least_room = most_room = origin.activation.high
    else:
        least_room = survey.bounds(origin.output).magnitude
        most_room = 2 * least_room
    if ratio > most_room * _SURELY_CUT[is_guarded]:
        message = f"its bias is {ratio:.3g} times its largest weight and its input stays within {least_room:.3g}"
        survey.report(faults.CUT_BIAS, node, f"{message}, so the bias is cut")
        return
    if math.isfinite(least_room):
        is_likely = ratio > least_room * (2 if is_guarded else 1)
    else:
        # The mean that is taken from an image is as large as its pixels.
        is_normalisation = layer.kind is Kind.AFFINE and origin.kind is Kind.INPUT
        is_likely = ratio > _LIKELY_CUT_RATIO[is_guarded] and not is_normalisation
    if is_likely:
        message = f"its bias is {ratio:.3g} times its largest weight, and is cut unless the input is about that large"
        survey.report(faults.CUT_BIAS, node, message, effect="warning")


def _check_overflow(survey: Survey, layer: Layer) -> None:
    """At 16 bits, an unsigned input times the largest weight fills the 32-bit accumulator before the bias is added."""
    assert layer.parameters is not None
    source, weights, bias = survey.source(layer), layer.parameters.weights, layer.parameters.bias
    if bias is None or not bias.any() or survey.signed[source] or survey.bits(source) < 16:
        return
    high = survey.bounds(source.output).high
    if math.isfinite(high) and np.abs(weights * high + bias).max() > _OVERFLOW_MARGIN * np.abs(weights).max() * high:
        message = "at 16 bits its bias can overflow the accumulator, which its unsigned input may fill"
        survey.report(faults.CUT_BIAS, node_of(layer, "Add", "Sub", "BatchNormalization"), message, effect="warning")


def _check_filters(survey: Survey, layer: Layer, weights: Array) -> None:
    scheme = survey.scheme
    if survey.widths[layer].weights == 16 or scheme.asymmetric or scheme.per_channel_depthwise:
        return
    if layer.output.endswith(SCALED_SUFFIX):
        # Its filters were sized by how much each matters, and the result was simulated.
        return
    peaks = np.sort(np.abs(weights).reshape(len(weights), -1).max(axis=1))
    peaks = peaks[peaks > NEGLIGIBLE]
    if not peaks.size:
        return
    spread = float(peaks[-1] / peaks[peaks.size // 4])
    if spread >= _UNEVEN_FILTERS:
        message = f"its filters share one 8-bit scale, and a quarter are {spread:,.0f} times smaller than the largest"
        survey.report(faults.UNEVEN_WEIGHTS, node_of(layer, "Conv"), message)


def check_constant_operands(survey: Survey) -> None:
    for layer in survey.layers(Kind.ADD, Kind.MAX, Kind.MIN, Kind.CONCAT):
        if survey.scheme.asymmetric and layer.kind in (Kind.ADD, Kind.CONCAT):
            continue
        for source in survey.subgraph.sources(layer):
            if source.kind is not Kind.CONSTANT or source.parameters is None or not _is_read(survey, source):
                continue
            magnitude = Range.of(source.parameters.weights).magnitude
            if 0 < magnitude < NEGLIGIBLE:
                message = f"its constant {magnitude:.3g} gets the scale 1, which shrinks or drops the other input"
                survey.report(faults.TINY_CONSTANT, layer.nodes[0], message)
            elif layer.kind in (Kind.MAX, Kind.MIN):
                _check_bound(survey, layer, source.parameters.weights)


def _check_bound(survey: Survey, layer: Layer, bound: Array) -> None:
    """The constant of a Max or Min sets the accumulator's scale, even where no value comes near it."""
    far = float(-bound.min() if layer.kind is Kind.MAX else bound.max())
    if far > BEYOND_ANY_DATA:
        message = f"its bound of {far:.3g} in size sets the scale, and the other input is dropped"
        survey.report(faults.WIDE_CLIP, layer.nodes[0], message)
    elif np.ptp(bound) > 0:
        # A bound that differs by channel was fitted to the values.
        return
    elif far / 2 ** (survey.bits(layer) - 1) >= COARSE_STEP and survey.bounds(layer.nodes[0].input(0)).is_activation:
        message = f"its bound of {far:g} in size sets the scale, however small the other input is"
        survey.report(faults.WIDE_CLIP, layer.nodes[0], message, effect="warning")
