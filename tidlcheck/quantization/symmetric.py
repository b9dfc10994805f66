"""Choosing scales under scale types 0 and 1 (TIDL_importQuantLayerParams and TIDL_UpdateScaleFactors).

A layer's accumulator has a scale that follows from its inputs and weights. Its output has that scale over a power of
two: the smallest one at which the calibrated range fits.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization import weights as rules
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.layers import ELEMENTWISE, KEEP_THE_FORMAT, WEIGHTED, Kind, Layer, Subgraph
from tidlcheck.quantization.numbers import (
    FLOAT_MAX,
    FLOAT_MIN,
    NEGLIGIBLE,
    Format,
    Range,
    ceil_log2,
    power_of_two_above,
    quotient,
    round_away,
    single,
    truncated,
)
from tidlcheck.quantization.precision import Width
from tidlcheck.quantization.scheme import Scheme

_KEEP_THE_INPUT_SCALE = frozenset({"Gelu", "SiLU", "Swish", "Logit", "Reciprocal"})
"""Tables whose output is never finer than their input."""
_HEADROOM = 1.25
"""On the maximum of a matrix product and of a global pool."""
_INPUT_SCALE_8BIT = 128.0
_SOFTMAX_STEPS_16BIT = 254
_LEAST_BIAS_RATIO = 1 / 256
_POOL_BITS = 12


def pool_bits(layer: Layer, weight_bits: int) -> int:
    """The fraction bits of the multiplier that stands for an average's division."""
    window = layer.window
    is_common = window is not None and window.strides == (2, 2) and window.kernel in ((2, 2), (3, 3))
    return 8 if is_common and weight_bits == 8 else _POOL_BITS


def clip_scale(activation: Activation | None, bits: int) -> float | None:
    """The output scale at which saturation is the Clip. TIDL has one for a Clip from 0, and for a symmetric one."""
    if activation is None or not activation.is_clip or activation.high <= 0:
        return None
    if activation.low not in (0, -activation.high):
        return None
    return quotient(2.0 ** (bits - (activation.low < 0)), activation.high)


def fitted_scale(span: Range, format: Format) -> float:
    """The scale that puts the largest magnitude on the type's highest value."""
    highest = format.limit - 1
    if abs(span.high - span.low) >= NEGLIGIBLE:
        return quotient(highest, span.magnitude)
    return quotient(highest, abs(span.high)) if span.high else highest * 1000.0


class SymmetricQuantizer:
    """Quantises the layers of one subgraph, pass after pass, and keeps what does not change between passes."""

    def __init__(self, subgraph: Subgraph, scheme: Scheme, widths: Mapping[Layer, Width]) -> None:
        self._subgraph = subgraph
        self._scheme = scheme
        self._widths = widths
        has_per_channel = scheme.per_channel_depthwise and any(layer.is_depthwise for layer in subgraph.layers)
        self._power_of_two = scheme.power_of_two or has_per_channel
        self._weight_ranges: dict[Layer, Range] = {}
        self._last_weights: dict[Layer, tuple[float, Array]] = {}

    def quantize(self, draft: FixedLayer, ranges: Mapping[Layer, Range], biases: Mapping[Layer, Array]) -> FixedLayer:
        """Complete a draft that has its types, its inputs' formats, its range and its activation."""
        kind = draft.layer.kind
        if kind in KEEP_THE_FORMAT:
            return dataclasses.replace(draft, format=draft.inputs[0])
        if kind is Kind.INDICES:
            return dataclasses.replace(draft, format=Format(32, is_signed=True))
        if kind is Kind.ARG_EXTREME or draft.layer.dtype in ("uint8", "int8"):
            return draft
        if kind is Kind.SCATTER:
            return _with_scale(draft, min(source.scale for source in draft.inputs[:2]))
        if kind is Kind.SOFTMAX:
            return self._softmax(draft)
        if kind is Kind.NORMALIZATION:
            return _with_scale(draft, self._normalization_scale(draft))
        if kind in WEIGHTED:
            return self._weighted(draft, biases)
        if kind is Kind.CONSTANT:
            return self._constant(draft, biases)
        if kind in (Kind.ADD, Kind.MAX, Kind.MIN, Kind.CONCAT):
            return self._joining(draft, ranges, biases)
        return self._shifted(draft, self._accumulator_scale(draft), biases)

    def _softmax(self, draft: FixedLayer) -> FixedLayer:
        layer, subgraph = draft.layer, self._subgraph
        ends_the_network = layer in subgraph.last_layers and not subgraph.consumers[layer]
        is_row = layer.axes == (len(layer.shape) - 1,) and math.prod(layer.shape[-5:-1]) == 1
        if ends_the_network and is_row:
            return dataclasses.replace(draft, format=Format(32, is_signed=False))
        if draft.format.bits == 8:
            return _with_scale(draft, 256.0)
        return _with_scale(draft, float(_SOFTMAX_STEPS_16BIT * layer.shape[layer.axes[0]]))

    def _normalization_scale(self, draft: FixedLayer) -> float:
        span, format = draft.range, draft.format
        if not self._power_of_two:
            return fitted_scale(span, format)
        extent = power_of_two_above(span.magnitude if format.is_signed else single(span.high - span.low))
        return min(float(np.floor(quotient(format.limit, extent) + 0.5)), 2.0**16)

    def _accumulator_scale(self, draft: FixedLayer) -> float:
        layer = draft.layer
        if layer.kind is Kind.INPUT:
            if draft.format.bits == 8:
                return _INPUT_SCALE_8BIT
            exponent = math.log2(max(min(fitted_scale(draft.range, draft.format), FLOAT_MAX), FLOAT_MIN))
            return 2.0 ** math.floor(exponent + 0.5)
        if layer.function is not None:
            weight_scale = 1 if layer.function.name in _KEEP_THE_INPUT_SCALE else 2 ** (draft.weight_bits - 1)
            return single(draft.inputs[0].scale * weight_scale)
        if layer.kind in (Kind.AVERAGE_POOL, Kind.GLOBAL_POOL):
            return single(draft.inputs[0].scale * 2 ** pool_bits(layer, draft.weight_bits))
        scale = 1.0
        for source in draft.inputs:
            scale = single(scale * source.scale)
        return scale

    def _joining(self, draft: FixedLayer, ranges: Mapping[Layer, Range], biases: Mapping[Layer, Array]) -> FixedLayer:
        """Each input is brought to the accumulator's scale by a whole multiplier, which the coarsest input sets."""
        sources = zip(self._subgraph.sources(draft.layer), draft.inputs, strict=True)
        coarsest = min((format.scale for source, format in sources if ranges[source].magnitude), default=FLOAT_MAX)
        fraction_bits = draft.format.bits - 1 if draft.layer.kind is Kind.CONCAT else draft.weight_bits - 2
        fixed = self._shifted(draft, single(coarsest * 2**fraction_bits), biases)
        accumulator = single(fixed.format.scale * 2 ** (fixed.shift % 32))
        multipliers = tuple(float(truncated(quotient(accumulator, source.scale))) for source in draft.inputs)
        return dataclasses.replace(fixed, multipliers=multipliers)

    # Weights

    def _weight_range(self, layer: Layer) -> Range:
        if layer not in self._weight_ranges:
            assert layer.parameters is not None
            weights = layer.parameters.weights
            if self._scheme.clips_weights:
                self._weight_ranges[layer] = rules.clipped_range(weights, self._widths[layer].weights)
            else:
                self._weight_ranges[layer] = Range.of(weights)
        return self._weight_ranges[layer]

    def _finest_scale(self, layer: Layer, span: Range) -> float | None:
        return rules.finest_scale(span, self._widths[layer].weights, self._power_of_two)

    def _integer_weights(self, layer: Layer, scale: float | None) -> Array:
        assert layer.parameters is not None
        if scale is None:
            return np.zeros_like(layer.parameters.weights)
        last = self._last_weights.get(layer)
        if last is None or last[0] != scale:
            bits = self._widths[layer].weights
            last = scale, rules.to_integers(layer.parameters.weights, self._weight_range(layer), scale, bits)
            self._last_weights[layer] = last
        return last[1]

    def _constant(self, draft: FixedLayer, biases: Mapping[Layer, Array]) -> FixedLayer:
        """Its scale goes through the shift rule like any other, but its integers are not shifted."""
        scale = self._finest_scale(draft.layer, self._weight_range(draft.layer))
        integers = self._integer_weights(draft.layer, scale)
        fixed = self._shifted(draft, scale or 1.0, biases)
        if not fixed.format.is_signed:
            integers = fixed.format.wrap(integers)
        return dataclasses.replace(fixed, weights=integers, weight_scale=scale or 1.0)

    def _weight_scale(self, draft: FixedLayer, span: Range, bias: Array | None, is_guarded: bool) -> float | None:
        source = draft.inputs[0]
        scale = self._finest_scale(draft.layer, span)
        if scale is not None and bias is not None and is_guarded:
            scale = min(scale, rules.weight_scale_limit(Range.of(bias), draft.weight_bits, source, self._power_of_two))
        wanted = clip_scale(draft.activation, draft.format.bits)
        if wanted is not None:
            scale = rules.scale_that_meets(scale or 1.0, source.scale, wanted)
        return scale

    def _weighted(self, draft: FixedLayer, biases: Mapping[Layer, Array]) -> FixedLayer:
        layer, source, bits = draft.layer, draft.inputs[0], draft.weight_bits
        if self._scheme.per_channel_depthwise and layer.is_depthwise:
            return self._per_channel(draft, biases)
        bias = biases.get(layer)
        if bias is not None and self._is_scalar_affine(draft, bias):
            return self._scalar_affine(draft, float(bias.flat[0]), biases)
        is_guarded = self._scheme.guards_biases and layer.kind in (Kind.CONVOLUTION, Kind.DECONVOLUTION)
        scale = self._weight_scale(draft, self._weight_range(layer), bias, is_guarded)
        integers = self._integer_weights(layer, scale)
        weight_scale = scale or 1.0
        accumulator = single(weight_scale * source.scale)
        if bias is not None:
            bias_integers, bias_scale = rules.quantize_bias(bias, bits, self._power_of_two)
            bias = rules.accumulator_bias(bias_integers, quotient(accumulator, bias_scale), bits, _most_factor(draft))
        return dataclasses.replace(
            self._shifted(draft, accumulator, biases),
            weights=integers,
            weight_scale=weight_scale,
            bias=bias,
            slope=None if layer.slope is None else self._slope(layer.slope, bits),
        )

    def _is_scalar_affine(self, draft: FixedLayer, bias: Array) -> bool:
        """The devices after TDA4VM have a kernel for a plain 8-bit affine that does the same to every channel."""
        layer = draft.layer
        if layer.kind is not Kind.AFFINE or draft.weight_bits != 8 or self._scheme.device == "tda4vm":
            return False
        span = self._weight_range(layer)
        return draft.activation is None and layer.slope is None and span.low == span.high != 0 and not np.ptp(bias)

    def _scalar_affine(self, draft: FixedLayer, bias: float, biases: Mapping[Layer, Array]) -> FixedLayer:
        """Its weight is exact, and its bias has 16 bits."""
        weight, highest = self._weight_range(draft.layer).high, Format(8, is_signed=True).highest
        weight_scale = quotient(highest, abs(weight))
        accumulator = single(weight_scale * draft.inputs[0].scale)
        return dataclasses.replace(
            self._shifted(draft, accumulator, biases),
            weights=np.array([math.copysign(highest, weight)], np.float32),
            weight_scale=weight_scale,
            bias=Format(16, is_signed=True).saturate(round_away(np.array([bias * accumulator]))),
        )

    def _per_channel(self, draft: FixedLayer, biases: Mapping[Layer, Array]) -> FixedLayer:
        """Each channel has its own weight scale and shift. The output's scale is chosen as if they had one."""
        layer, source, bits = draft.layer, draft.inputs[0], draft.weight_bits
        assert layer.parameters is not None
        bias, filters = biases.get(layer), layer.parameters.weights
        scales = [self._weight_scale(draft, Range.of(weights), bias, is_guarded=True) or 1.0 for weights in filters]
        integers = [rules.to_integers(w, Range.of(w), scale, bits) for w, scale in zip(filters, scales, strict=True)]
        common_scale = self._finest_scale(layer, self._weight_range(layer)) or 1.0
        fixed = self._shifted(draft, single(common_scale * source.scale), biases)
        accumulators = [single(scale * source.scale) for scale in scales]
        if bias is not None:
            stored, bias_scale = rules.quantize_bias(bias, bits, self._power_of_two)
            terms = [
                rules.accumulator_bias(stored[at : at + 1], quotient(scale, bias_scale), bits, _most_factor(draft))
                for at, scale in enumerate(accumulators)
            ]
            bias = np.concatenate(terms)
        shifts = np.trunc(np.log2(np.array(accumulators) / fixed.format.scale))
        gain = np.where(shifts >= 0, 2.0**-shifts, 0)
        return dataclasses.replace(
            fixed, weights=np.stack(integers), weight_scale=np.array(scales), bias=bias, gain=gain
        )

    def _slope(self, slope: Array, bits: int) -> Array:
        span = Range.of(slope)
        scale = rules.finest_scale(span, bits, self._power_of_two)
        if scale is None:
            return np.zeros_like(slope, np.float64)
        steps = np.float32(2**bits)
        factors = np.trunc(rules.to_integers(slope, span, scale, bits) * steps / np.float32(scale))
        return np.asarray(factors / steps, np.float64)

    # The shift rule

    def _shifted(self, draft: FixedLayer, accumulator: float, biases: Mapping[Layer, Array]) -> FixedLayer:
        layer, span = draft.layer, draft.range
        accumulator = min(accumulator, FLOAT_MAX)
        is_clipped = draft.activation is not None and draft.activation.is_clip
        if layer.kind in (Kind.DENSE, Kind.MATMUL, Kind.GLOBAL_POOL) and not is_clipped:
            span = Range(span.low, single(span.high * _HEADROOM))
        shift = _least_shift(single(span.magnitude * accumulator), draft.format)
        # The importer shifts a 32-bit 1, which on a PC wraps round.
        scale = single(accumulator / 2 ** (shift % 32))
        guard_bits = 0
        if shift and self._scheme.guards_biases and layer.kind not in (Kind.AVERAGE_POOL, Kind.GLOBAL_POOL):
            wanted = clip_scale(draft.activation, draft.format.bits)
            if wanted is not None and (layer.kind in ELEMENTWISE or layer.kind is Kind.CONCAT):
                while shift and single(2**shift * wanted) >= accumulator:
                    shift -= 1
                scale = wanted
            ratio = 1e-4 if wanted is not None else self._largest_bias_ratio(layer, biases)
            guard_bits = self._guard_bits(draft, scale, ratio)
        fixed = _with_scale(draft, single(scale / 2**guard_bits))
        return dataclasses.replace(fixed, shift=shift + guard_bits, guard_bits=guard_bits)

    def _largest_bias_ratio(self, layer: Layer, biases: Mapping[Layer, Array]) -> float:
        """Among the consumers: the largest bias over the largest weight."""
        largest = _LEAST_BIAS_RATIO
        for consumer in self._consumers(layer):
            if layer in self._widths[consumer].converted_sources:
                continue
            bias_scale = self._finest_scale(consumer, Range.of(biases[consumer])) if consumer in biases else None
            if bias_scale is None:
                continue
            weight_scale = self._finest_scale(consumer, self._weight_range(consumer)) or 1.0
            if self._scheme.per_channel_depthwise and consumer.is_depthwise:
                weight_scale = _LEAST_BIAS_RATIO
            largest = max(largest, quotient(weight_scale, bias_scale))
        return largest

    def _consumers(self, layer: Layer) -> list[Layer]:
        """An input's Q/DQ pair is no layer in TIDL. Here it is a Reshape, which only gives the tensor its name."""
        consumers = self._subgraph.consumers[layer]
        if layer.kind is Kind.INPUT and layer.quantizer is not None:
            return [behind for pair in consumers for behind in self._subgraph.consumers[pair]]
        return consumers

    def _guard_bits(self, draft: FixedLayer, scale: float, bias_ratio: float) -> int:
        """Half of the bits by which the scale would have to fall for the consumers' biases to fit."""
        consumer_bits = [self._widths[consumer].weights for consumer in self._consumers(draft.layer)]
        if draft.layer in self._subgraph.last_layers:
            consumer_bits.append(draft.format.bits)
        room = 2.0**8 if min(consumer_bits, default=16) == 8 else 2.0**15
        if draft.format.is_signed:
            room /= 2
        halvings = 0
        while math.isfinite(bias_ratio) and single(scale / 2**halvings * bias_ratio) > room:
            halvings += 1
        return (halvings + 1) // 2


def _least_shift(peak: float, format: Format) -> int:
    """For the largest magnitude that the accumulator is to hold."""
    if format.is_signed and peak == power_of_two_above(peak) and peak:
        peak = single(peak - 1)
    excess = peak / format.limit
    if not 1 <= excess < math.inf:
        return 0
    power = 2.0 ** ceil_log2(excess)
    return ceil_log2(power / 2 if power >= 2 * excess else power)


def _most_factor(draft: FixedLayer) -> int:
    """The largest layer-wide factor of a bias, which the kernel feeds as if it were an input."""
    source, bits = draft.inputs[0], draft.weight_bits
    if draft.layer.kind is Kind.AFFINE and source.bits == 8 and source.is_signed:
        bits = 8
    return Format(bits, source.is_signed).highest


def _with_scale(draft: FixedLayer, scale: float) -> FixedLayer:
    scale = min(scale, FLOAT_MAX) if scale > 0 else FLOAT_MIN
    return dataclasses.replace(draft, format=dataclasses.replace(draft.format, scale=scale))
