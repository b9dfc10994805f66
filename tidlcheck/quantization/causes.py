"""Naming the reasons for a layer's own loss, from its facts."""

from collections.abc import Iterator, Mapping

import numpy as np

from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.layers import ELEMENTWISE, WEIGHTED, Kind, Layer, Subgraph
from tidlcheck.quantization.losses import LayerMeter
from tidlcheck.quantization.numbers import NEGLIGIBLE, Range
from tidlcheck.quantization.results import Cause, LayerFacts
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.symmetric import clip_scale
from tidlcheck.quantization.weights import clipped_range

_HEALTHY_SNR = {8: 30.0, 16: 60.0}
"""A layer whose own SNR is below this does more harm than rounding at its width."""
_UNEVEN = 8
"""A spread of 3 bits."""
_GAIN_ERROR = 0.03
_BIAS_STEPS = 4
"""Of an 8-bit output. A bias that fits is off by less."""
_CUT_MARGIN = 1.05
_WASTED_BITS = 3
_SATURATION_MARGIN = 4
"""Saturation is a cause if it alone comes within so many dB of the layer's own loss."""


def causes_of(
    meter: LayerMeter, facts: LayerFacts, subgraph: Subgraph, layers: Mapping[Layer, FixedLayer], scheme: Scheme
) -> tuple[Cause, ...]:
    """The particular ones first. Empty for a layer that only rounds."""
    fixed = meter.fixed
    if fixed.format.bits == 32:
        return ()
    sources = [layers[source] for source in subgraph.sources(fixed.layer)]
    is_lossy = meter.own.snr < _HEALTHY_SNR[fixed.format.bits]
    causes = list(_structural(fixed, sources, scheme))
    if is_lossy or meter.has_infinity:
        causes += _particular(meter, facts, sources)
    is_saturating = facts.saturation_snr < meter.own.snr + _SATURATION_MARGIN
    if is_lossy and is_saturating and set(causes) <= {Cause.COARSE_BIAS}:
        causes.append(Cause.CLIPPED_RANGE)
    if fixed.format.bits == 8:
        causes += _uneven(fixed, facts)
    # Most lossy layers have a somewhat coarse bias, so it is named only where nothing else is.
    weightier = [cause for cause in causes if cause is not Cause.COARSE_BIAS]
    return tuple(dict.fromkeys(weightier or causes))


def _structural(fixed: FixedLayer, sources: list[FixedLayer], scheme: Scheme) -> Iterator[Cause]:
    """Those that do harm even where this layer's own SNR hides it."""
    layer = fixed.layer
    if layer.kind is Kind.TABLE and fixed.inputs[0].bits != fixed.format.bits:
        yield Cause.SKIPPED_TABLE
    if scheme.clips_weights and layer.parameters is not None:
        weights = layer.parameters.weights
        if clipped_range(weights, fixed.weight_bits) != Range.of(weights):
            yield Cause.CLIPPED_WEIGHTS
    if layer.kind not in (Kind.ADD, Kind.CONCAT):
        return
    sized = [source for source in sources if source.range.magnitude >= NEGLIGIBLE]
    if len(sized) < 2:
        return
    largest = max(sized, key=lambda source: source.range.magnitude)
    smallest_steps = min(source.range.magnitude for source in sized) * fixed.format.scale
    if smallest_steps < 2**_WASTED_BITS and layer.kind is Kind.CONCAT:
        yield Cause.UNEVEN_CONCAT
    elif smallest_steps < 2**_WASTED_BITS and largest.layer.kind is Kind.CONSTANT:
        yield Cause.LARGE_CONSTANT


def _particular(meter: LayerMeter, facts: LayerFacts, sources: list[FixedLayer]) -> Iterator[Cause]:
    fixed = meter.fixed
    layer, function = fixed.layer, fixed.layer.function
    if layer.kind is Kind.NORMALIZATION and not fixed.format.is_signed:
        yield Cause.UNSIGNED_NORM
    of_the_clip = list(_of_the_clip(fixed, facts))
    yield from of_the_clip
    if Cause.WIDE_CLIP in of_the_clip:
        # All else follows from the coarse scale.
        return
    if layer.kind in WEIGHTED and (facts.bias_error or 0) > _BIAS_STEPS * 2 ** (fixed.format.bits - 8):
        yield Cause.CUT_BIAS if _is_bias_cut(fixed) else Cause.COARSE_BIAS
    if function is not None and meter.has_infinity:
        yield Cause.INFINITE_RESULT
    if function is not None and function.name == "Reciprocal":
        yield Cause.COARSE_RECIPROCAL
    if function is not None and function.name == "Floor" and fixed.format.bits == 16:
        yield Cause.STRAIGHTENED_FLOOR
    if layer.kind is Kind.SCATTER:
        yield Cause.SCATTER_SCALES
    if (facts.gain_error or 0) > _GAIN_ERROR * 2 ** (8 - fixed.format.bits):
        if layer.kind in (Kind.GLOBAL_POOL, Kind.AVERAGE_POOL):
            yield Cause.POOL_GAIN
        elif any(0 < source.range.magnitude < NEGLIGIBLE for source in sources):
            yield Cause.TINY_CONSTANT
        elif layer.kind is Kind.CONCAT:
            yield Cause.UNEVEN_CONCAT
        elif all(source.range.magnitude for source in sources):
            yield Cause.COARSE_MULTIPLIER
    if facts.guard_bits:
        yield Cause.BIAS_GUARD


def _is_bias_cut(fixed: FixedLayer) -> bool:
    """The kernel adds a bias as the product of two integers of the weights' width, which bounds it."""
    assert fixed.wanted_bias is not None
    half = 2 ** (fixed.weight_bits - 1)
    largest_factor = half - 1 if fixed.inputs[0].is_signed else 2 * half - 1
    in_accumulator = (
        float(np.abs(fixed.wanted_bias.astype(np.float64) * fixed.weight_scale).max()) * fixed.inputs[0].scale
    )
    return bool(in_accumulator > _CUT_MARGIN * largest_factor * half)


def _of_the_clip(fixed: FixedLayer, facts: LayerFacts) -> Iterator[Cause]:
    clip, format = fixed.layer.activation, fixed.format
    if clip is None or not clip.is_clip:
        return
    wanted = clip_scale(clip, format.bits)
    if facts.unused_bits > _WASTED_BITS or clip.high * format.scale > 4 * format.limit:
        yield Cause.WIDE_CLIP
    elif fixed.gain is not None:
        return
    elif wanted is None:
        yield Cause.UNAPPLIED_CLIP
    elif format.scale < wanted * 0.99:
        is_sum = fixed.layer.kind in ELEMENTWISE or fixed.layer.kind in (Kind.CONCAT, Kind.MATMUL)
        yield Cause.UNAPPLIED_CLIP_ON_SUM if is_sum else Cause.DOUBLED_BOUND


def _uneven(fixed: FixedLayer, facts: LayerFacts) -> Iterator[Cause]:
    has_one_weight_scale = isinstance(fixed.weight_scale, float)
    if has_one_weight_scale and fixed.weight_bits == 8 and (facts.weight_spread or 0) >= _UNEVEN:
        yield Cause.UNEVEN_WEIGHTS
    if facts.channel_spread >= _UNEVEN and (fixed.layer.kind in WEIGHTED or fixed.layer.kind in ELEMENTWISE):
        yield Cause.UNEVEN_CHANNELS
