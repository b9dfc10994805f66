"""Choosing scales under scale type 4, which the devices after TDA4VM have (TIDL_asymUpdateScalesAndShifts).

A tensor's scale is fitted to its range, and it gets a zero point if all its consumers can take one. Each output channel
has its own weight scale, and reaches the output by an 8-bit multiplier and a shift. Layers that have no such kernel
keep the symmetric rules.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.numbers import FLOAT_MAX, NEGLIGIBLE, Format, Range, quotient, round_away, single
from tidlcheck.quantization.precision import Width, input_bits
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.symmetric import SymmetricQuantizer, fitted_scale

_PASS_THROUGH = frozenset({Kind.RESHAPE, Kind.TRANSPOSE, Kind.SLICE, Kind.MOVE, Kind.MAX_POOL, Kind.TOP_VALUES})
_FITTED = frozenset({Kind.INPUT, Kind.CONCAT, Kind.NORMALIZATION, Kind.SOFTMAX, Kind.TABLE})
_NEVER_NEGATIVE = frozenset({"Sigmoid", "HardSigmoid", "Abs", "Exp"})
_WHERE_IT_VARIES = {
    "Sigmoid": Range(-6, 6),
    "Tanh": Range(-4, 4),
    "HardSigmoid": Range(-3, 3),
    "Elu": Range(-4, FLOAT_MAX),
    "Gelu": Range(-5, FLOAT_MAX),
    "Asin": Range(-1, 1),
    "HardSwish": Range(-3, FLOAT_MAX),
}
_BOUNDS = {
    **dict.fromkeys(("Sin", "Cos", "Tanh"), Range(-1, 1)),
    **dict.fromkeys(("Sigmoid", "HardSigmoid"), Range(0, 1)),
    **dict.fromkeys(("Asin", "Tan"), Range(-math.pi / 2, math.pi / 2)),
    "Acos": Range(0, math.pi),
}
_CLIPPABLE = frozenset({Kind.CONVOLUTION, Kind.DECONVOLUTION, Kind.DENSE, Kind.MATMUL, Kind.INPUT, Kind.ADD, Kind.MUL})
_ACCUMULATOR_BITS = {8: 30, 16: 53}
_TOLERATED_GAIN_ERROR = 1e-3
"""Beyond it, a channel's weight scale is moved so that the multiplier is exact."""
_SUM_STEPS = {8: 64, 16: 16384}
"""The multiplier that the coarsest input of a sum gets."""


def _mantissa_gain(ratios: Array, round_up: bool = False) -> Array:
    """The nearest 8-bit multiplier over a power of two."""
    mantissa, exponent = np.frexp(np.minimum(np.asarray(ratios, np.float64), 255))
    steps = np.ceil(mantissa * 256) if round_up else np.rint(mantissa * 256)
    return np.asarray(np.ldexp(steps, exponent - 8))


def _held(span: Range, bounds: Range) -> Range:
    return Range(*(min(max(value, bounds.low), bounds.high) for value in (span.low, span.high)))


def _fitted(span: Range, format: Format, has_zero_point: bool) -> Format:
    if not has_zero_point or abs(span.high - span.low) < NEGLIGIBLE:
        return dataclasses.replace(format, scale=fitted_scale(span, format), zero_point=0)
    plain = Format(format.bits, format.is_signed)
    width = span.magnitude if span.high < 0 or span.low > 0 else single(span.high - span.low)
    scale = quotient(2**format.bits - 1, width)
    zero_point = round_away(np.nan_to_num(np.array([plain.highest - single(scale * span.high)])))
    return dataclasses.replace(plain, scale=scale, zero_point=int(plain.saturate(zero_point)[0]))


class AsymmetricQuantizer:
    def __init__(self, subgraph: Subgraph, scheme: Scheme, widths: Mapping[Layer, Width]) -> None:
        self._subgraph = subgraph
        self._widths = widths
        self._symmetric = SymmetricQuantizer(subgraph, scheme, widths)
        self.fitted: set[Layer] = set()
        """The layers that have a kernel of this type."""
        self._may_have_zero_point: set[Layer] = set()
        for layer in reversed(subgraph.layers):
            if layer not in subgraph.last_layers and self.fitted.issuperset(subgraph.consumers[layer]):
                self._may_have_zero_point.add(layer)
            if self._has_kernel(layer):
                self.fitted.add(layer)

    def _has_kernel(self, layer: Layer) -> bool:
        width, sources = self._widths[layer], self._subgraph.sources(layer)
        is_mixed = bool(sources) and input_bits(self._widths, layer, sources[0]) != width.output
        if layer.kind is Kind.CONVOLUTION:
            return not is_mixed or layer.group == 1
        if is_mixed:
            return False
        if layer.kind is Kind.MATMUL:
            return sources[1].kind is Kind.CONSTANT and len(sources[1].shape) == 2 and math.prod(layer.shape[:-3]) == 1
        if layer.kind in (Kind.ADD, Kind.MUL):
            return len(sources) == 2 and (layer.kind is Kind.ADD or width.weights == 8)
        if layer.kind in _PASS_THROUGH:
            return layer in self._may_have_zero_point and all(node.op != "Pad" for node in layer.nodes)
        return layer.kind in _FITTED or layer.is_matmul

    def constrain(self, ranges: dict[Layer, Range], activations: dict[Layer, Activation | None]) -> None:
        """Clip the layer before a table to where the function still varies (TIDL_updateActivationProducerRanges)."""
        for layer in self._subgraph.layers:
            if layer not in self.fitted or layer.function is None or layer.function.name not in _WHERE_IT_VARIES:
                continue
            producer = self._subgraph.sources(layer)[0]
            while producer.kind in _PASS_THROUGH or producer.kind in (Kind.AVERAGE_POOL, Kind.GLOBAL_POOL):
                producer = self._subgraph.sources(producer)[0]
            if producer.kind not in _CLIPPABLE:
                continue
            span, activation = ranges[producer], activations[producer]
            if activation is not None:
                span = Range(activation.low, activation.high if activation.is_clip else span.high)
            ranges[producer] = span = _held(span, _WHERE_IT_VARIES[layer.function.name])
            activations[producer] = Activation(span.low, span.high, is_clip=True)

    def quantize(self, draft: FixedLayer, ranges: Mapping[Layer, Range], biases: Mapping[Layer, Array]) -> FixedLayer:
        layer = draft.layer
        if layer.kind is Kind.CONSTANT and layer in self._may_have_zero_point:
            return self._constant(draft)
        is_fed_as_integers = layer.dtype in ("uint8", "int8")
        if layer not in self.fitted or layer.kind in _PASS_THROUGH or is_fed_as_integers:
            return self._symmetric.quantize(draft, ranges, biases)
        if layer.kind is Kind.SOFTMAX:
            fixed = self._symmetric.quantize(draft, ranges, biases)
            if fixed.format.bits == 32:
                return fixed
            return dataclasses.replace(draft, format=_fitted(Range(0, min(draft.range.high, 1)), draft.format, False))
        draft = dataclasses.replace(draft, format=self._format(draft))
        if layer.kind in (Kind.CONVOLUTION, Kind.DENSE, Kind.MATMUL):
            return self._weighted(draft, biases.get(layer))
        if layer.kind is Kind.ADD:
            return _sum(draft)
        if layer.kind is Kind.MUL:
            accumulator = draft.inputs[0].scale * draft.inputs[1].scale
            bias = round_away(np.array([draft.format.zero_point / draft.format.scale * accumulator]))
            return dataclasses.replace(
                draft, bias=bias, gain=_mantissa_gain(np.array([draft.format.scale / accumulator]))
            )
        return _concat(draft) if layer.kind is Kind.CONCAT else draft

    def _format(self, draft: FixedLayer) -> Format:
        layer, span, bits = draft.layer, draft.range, draft.format.bits
        has_zero_point = layer in self._may_have_zero_point
        is_rectified = draft.activation is not None and draft.activation.low >= 0
        if layer.kind is Kind.INPUT:
            is_unsigned = span.low > 0 or (span.low == 0 and has_zero_point and bits == 8)
            return _fitted(span, Format(bits, not is_unsigned), False)
        if layer.kind is Kind.NORMALIZATION:
            return _fitted(span, Format(bits, has_zero_point or draft.format.is_signed), False)
        if layer.kind in (Kind.DENSE, Kind.MATMUL):
            format = _fitted(span, Format(bits, is_signed=True), has_zero_point and (is_rectified or span.low < 0))
            return dataclasses.replace(format, is_signed=False) if is_rectified and not has_zero_point else format
        is_signed = has_zero_point or draft.format.is_signed
        if is_rectified or (layer.function is not None and layer.function.name in _NEVER_NEGATIVE):
            is_signed = False
        if layer.kind in (Kind.ADD, Kind.MUL) and not any(source.is_signed for source in draft.inputs):
            is_signed = False
        if has_zero_point and span.low >= 0 and bits == 8:
            is_signed = False
        if layer.function is not None and layer.function.name in _BOUNDS:
            span = _held(span, _BOUNDS[layer.function.name])
        return _fitted(span, Format(bits, is_signed), has_zero_point)

    def _constant(self, draft: FixedLayer) -> FixedLayer:
        assert draft.layer.parameters is not None
        values = draft.layer.parameters.weights
        if self._subgraph.consumers[draft.layer][0].kind is Kind.MATMUL:
            # The product quantises it, column by column.
            return dataclasses.replace(draft, format=Format(32, is_signed=True), weights=values)
        format = _fitted(draft.range, Format(draft.format.bits, is_signed=True), has_zero_point=True)
        integers = round_away(np.atleast_1d(values) * np.float32(format.scale) + format.zero_point) - format.zero_point
        return dataclasses.replace(draft, format=format, weights=format.saturate(integers).reshape(values.shape))

    def _weighted(self, draft: FixedLayer, bias: Array | None) -> FixedLayer:
        layer, source, format, bits = draft.layer, draft.inputs[0], draft.format, draft.weight_bits
        holder = self._subgraph.sources(layer)[1] if layer.kind is Kind.MATMUL else layer
        assert holder.parameters is not None
        weights, is_product = holder.parameters.weights, layer.kind is not Kind.CONVOLUTION
        filters = weights.T if is_product else weights.reshape(len(weights), -1)
        stored = Format(bits, is_signed=True)
        peaks = np.maximum(filters.max(axis=1), -filters.min(axis=1)).astype(np.float64)
        scales = np.where(peaks > 0, stored.highest / peaks, stored.highest * 1000.0)
        real_bias = np.zeros(len(filters)) if bias is None else np.broadcast_to(bias.ravel(), len(filters))
        # Both the range and the bias must fit the accumulator.
        reach = np.maximum(max(draft.range.high, -2 * draft.range.low), np.abs(real_bias))
        excess = np.ceil(np.log2(np.maximum(scales * source.scale * reach, 1))) - _ACCUMULATOR_BITS[bits]
        scales = (scales / 2 ** np.maximum(excess, 0)).astype(np.float32)
        ratios = np.float32(format.scale) / (scales * np.float32(source.scale))
        gain = _mantissa_gain(ratios, round_up=is_product)
        exact_scales = np.float32(format.scale) / (gain.astype(np.float32) * np.float32(source.scale))
        scales = np.where(np.abs(gain / ratios - 1) > _TOLERATED_GAIN_ERROR, exact_scales, scales)
        integers = stored.saturate(round_away(filters * scales[:, None]))
        accumulators = scales.astype(np.float64) * source.scale
        return dataclasses.replace(
            draft,
            weights=np.ascontiguousarray(integers.T) if is_product else integers.reshape(weights.shape),
            weight_scale=scales,
            bias=round_away(accumulators * (real_bias + format.zero_point / format.scale)),
            gain=gain,
        )


def _sum(draft: FixedLayer) -> FixedLayer:
    """One gain for the sum, and a whole multiplier for each input."""
    format = draft.format
    ratios = np.array([quotient(format.scale, source.scale) for source in draft.inputs])
    zero_points = np.array([source.zero_point for source in draft.inputs])
    gain = _mantissa_gain(ratios.max(keepdims=True) / _SUM_STEPS[draft.weight_bits])
    multipliers = round_away(np.minimum(ratios / gain, Format(draft.weight_bits, is_signed=True).highest))
    bias = round_away((format.zero_point - zero_points @ ratios) / gain) + multipliers @ zero_points
    return dataclasses.replace(draft, multipliers=tuple(multipliers.tolist()), bias=bias, gain=gain)


def _concat(draft: FixedLayer) -> FixedLayer:
    format = draft.inputs[0] if len(set(draft.inputs)) == 1 else draft.format
    gains = _mantissa_gain(np.array([quotient(format.scale, source.scale) for source in draft.inputs]))
    offsets = tuple(
        float(np.trunc(single(format.zero_point * quotient(source.scale, format.scale)) - source.zero_point))
        + source.zero_point
        for source in draft.inputs
    )
    return dataclasses.replace(
        draft, format=format, multipliers=tuple(gains.tolist()), offsets=offsets, gain=np.ones(1)
    )
