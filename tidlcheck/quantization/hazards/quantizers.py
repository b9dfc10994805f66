"""Pre-quantised models. TIDL takes only a range from each quantiser, and chooses its own scales."""

import numpy as np

from tidlcheck.findings import Effect
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards.survey import Survey, node_of
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.prequantized import is_made_unsigned, layers_without_range

_HARMLESS_ZERO_POINT = -127
"""Up to it, at most one step lies below 0."""
_COARSE_BIAS_SHARE = 1 / 8
"""Of the output's range. With a step of this size, a bias can be off by eight steps of a signed output."""
_LOPSIDED_RATIO = 2
_TAKE_A_ZERO_POINT = frozenset({Kind.CONVOLUTION, Kind.ADD, Kind.MUL, Kind.CONCAT, Kind.TABLE})
"""Under scale type 4."""


def check_depthwise_layers(survey: Survey) -> None:
    for layer in survey.layers(Kind.CONVOLUTION):
        if layer.group > 1 and layer.group == layer.shape[1] == survey.source(layer).shape[1]:
            message = "a depthwise layer loses much more in a pre-quantised import than in ONNX Runtime"
            survey.report(faults.PREQUANTIZED_DEPTHWISE, node_of(layer, "Conv"), message)


def check_signs(survey: Survey) -> None:
    for layer in survey.subgraph.layers:
        quantizer = layer.quantizer
        if quantizer is None or not is_made_unsigned(layer) or quantizer.zero_point <= _HARMLESS_ZERO_POINT:
            continue
        if survey.scheme.asymmetric and layer not in survey.subgraph.last_layers and layer.kind in _TAKE_A_ZERO_POINT:
            continue
        if survey.bounds(quantizer.node.input(0)).low < 0:
            message = (
                f"its int8 zero point of {quantizer.zero_point} makes TIDL store the tensor unsigned, "
                f"so the values from {quantizer.low:.3g} to 0 are lost"
            )
            survey.report(faults.DROPPED_SIGN, quantizer.node, message)


def check_ranges(survey: Survey) -> None:
    for layer in layers_without_range(survey.subgraph, survey.scheme):
        if layer.kind is not Kind.INPUT:
            message = "no QuantizeLinear follows it and TIDL skips calibration, so it gets the range 0 and saturates"
            survey.report(faults.MISSING_RANGE, layer.nodes[0], message)
            continue
        consumers = survey.subgraph.consumers[layer]
        if consumers and consumers[0].nodes:
            message = (
                f"no QuantizeLinear gives its input {layer.output!r} a range and TIDL skips calibration, "
                "so it takes 0 to 255, which suits only pixels"
            )
            # The model's own input may well hold pixels.
            effect: Effect = "wrong" if layer.output in survey.graph.producers else "warning"
            survey.report(faults.MISSING_RANGE, consumers[0].nodes[0], message, effect=effect)


def check_biases(survey: Survey) -> None:
    """A layer's biases share one scale, and have as few bits as its weights."""
    if survey.scheme.asymmetric:
        return
    for layer in survey.layers(Kind.CONVOLUTION):
        node = node_of(layer, "Conv")
        bias = survey.graph.constants.get(node.input(2)) or survey.inferred.values.get(node.input(2))
        has_merged_scale = any(other.op in ("BatchNormalization", "Mul", "Div") for other in layer.nodes)
        if layer.quantizer is None or bias is None or has_merged_scale:
            continue
        largest = float(np.abs(bias.value()).max(initial=0))
        step = largest / 2 ** (survey.widths[layer].weights - 1)
        reach = max(-layer.quantizer.low, layer.quantizer.high)
        message = f"its output stays within {reach:.3g}, and a bias of {largest:.3g} in size sets the layer's scales"
        if step > reach:
            survey.report(faults.OUTSIZED_BIAS, node, f"{message}, so the other channels are lost")
        elif step > reach * _COARSE_BIAS_SHARE:
            survey.report(faults.OUTSIZED_BIAS, node, f"{message}, so the other channels are coarse", effect="warning")


def check_bounds(survey: Survey) -> None:
    """One warning serves a subgraph, as a model of this form has such a quantiser behind most layers."""
    if survey.scheme.asymmetric:
        return
    lopsided = [layer.quantizer for layer in survey.subgraph.layers if layer.quantizer and _is_lopsided(survey, layer)]
    if not lopsided:
        return
    first = lopsided[0]
    message = f"its range is {first.low:.3g} to {first.high:.3g}, and TIDL lets values pass the nearer bound"
    if len(lopsided) > 1:
        message += f"; the subgraph has {len(lopsided)} such quantisers"
    survey.report(faults.LOPSIDED_QUANTIZER, first.node, message)


def _is_lopsided(survey: Survey, layer: Layer) -> bool:
    quantizer = layer.quantizer
    if quantizer is None or quantizer.low == 0 or is_made_unsigned(layer):
        return False
    values = survey.bounds(quantizer.node.input(0))
    if quantizer.high > -quantizer.low * _LOPSIDED_RATIO:
        return values.low < quantizer.low
    return -quantizer.low > quantizer.high * _LOPSIDED_RATIO and values.high > quantizer.high
