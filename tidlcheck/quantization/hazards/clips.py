"""Clips. TIDL takes their bounds for a layer's range, and has only the saturation of its integers to apply them."""

from tidlcheck.analysis.ranges import Range
from tidlcheck.findings import Edge
from tidlcheck.graph import Node
from tidlcheck.importer import faults
from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization.hazards.survey import Survey
from tidlcheck.quantization.layers import ELEMENTWISE, WEIGHTED, Kind, Layer
from tidlcheck.quantization.numbers import FLOAT_MAX
from tidlcheck.quantization.symmetric import clip_scale

BEYOND_ANY_DATA = 2.0**14
"""Above every activation and pixel coordinate. Such a bound stands for "none", or guards float16 against overflow."""
COARSE_STEP = 0.25
"""For the output of a trained layer, which is a few units large."""
_TOO_FEW_STEPS = 4
_FEW_STEPS = 16
_RESCALED_UNDER_TYPE_4 = frozenset({Kind.CONVOLUTION, Kind.DENSE, Kind.ADD, Kind.MUL, Kind.CONCAT})


def check_clips(survey: Survey) -> None:
    for layer in survey.subgraph.layers:
        clip = layer.activation
        if clip is None or not clip.is_clip:
            continue
        nodes = [node for node in layer.nodes if node.op == "Clip"]
        if nodes and not _check_range(survey, layer, clip, nodes[-1]):
            _check_saturation(survey, layer, clip, nodes[-1])


def _check_range(survey: Survey, layer: Layer, clip: Activation, node: Node) -> bool:
    """Whether the bounds leave nothing of the values."""
    bound = max(abs(clip.low), abs(clip.high))
    bits = survey.bits(layer)
    step = bound / 2 ** (bits - (clip.low < 0))
    if step < COARSE_STEP and bound <= BEYOND_ANY_DATA:
        return False
    values = survey.bounds(node.output)
    if bound > BEYOND_ANY_DATA:
        taken = "the largest float" if bound >= FLOAT_MAX else f"the bound {bound:g}"
        message = f"TIDL takes {taken} for the layer's range, so at {bits} bits its values round to 0"
        survey.report(faults.WIDE_CLIP, node, message)
        return True
    if values.magnitude < _TOO_FEW_STEPS * step:
        message = f"its values stay within {values.magnitude:.3g}, and its bound {bound:g} makes a step {step:.3g}"
        survey.report(faults.WIDE_CLIP, node, message)
        return True
    if values.magnitude < _FEW_STEPS * step or survey.bounds(node.input(0)).is_activation:
        message = f"its bound {bound:g} makes a step {step:.2g} at {bits} bits, however small the values are"
        survey.report(faults.WIDE_CLIP, node, message, effect="warning")
    return False


def _check_saturation(survey: Survey, layer: Layer, clip: Activation, node: Node) -> None:
    if survey.scheme.asymmetric and layer.kind in _RESCALED_UNDER_TYPE_4:
        return
    bits = survey.bits(layer)
    is_join = layer.kind in ELEMENTWISE or layer.kind is Kind.CONCAT
    has_own_scale = clip_scale(clip, bits) is not None
    if has_own_scale and (layer.kind in WEIGHTED or (is_join and survey.scheme.guards_biases)):
        return
    if not _is_needed(clip, survey.bounds(node.input(0)), bits):
        return
    if has_own_scale:
        message = (
            f"it is merged into {layer.nodes[0].op} '{layer.nodes[0].label}', whose scale does not apply its bound"
        )
        survey.report(faults.UNAPPLIED_CLIP_ON_SUM, node, message, edge=Edge(node.input(0), node.output))
    else:
        message = f"its bounds {clip.low:g} and {clip.high:g} only set the range, and values pass them"
        survey.report(faults.UNAPPLIED_CLIP, node, message)


def _is_needed(clip: Activation, values: Range, bits: int) -> bool:
    """Whether the values can pass a bound by more than a step. An unsigned output stops those below 0."""
    step = max(abs(clip.low), abs(clip.high)) / (1 << bits)
    low = max(values.low, 0.0) if clip.low >= 0 else values.low
    return low < clip.low - step or values.high > clip.high + step
