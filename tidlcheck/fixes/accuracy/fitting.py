"""Fitting the factors to TIDL's integers, layer by layer, on a run in fixed point.

Two things are left to gain from balanced factors. A layer reaches its output's scale by a shift, which wastes up
to a bit; raising the channels fills that. And the rounding of a channel's weights and bias leaves an offset, which
changes erratically with its factor. Among a few dozen nearby factors, one all but cancels the offset that the channel
has, with that of the layers before it. So biases are corrected, and the float function stays as it is.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tidlcheck.fixes.accuracy.balance import bound_of, owners
from tidlcheck.fixes.accuracy.channels import PINNED, Channels
from tidlcheck.fixes.accuracy.survey import ChannelFacts
from tidlcheck.fixes.accuracy.trials import ActivationTrial, weight_errors
from tidlcheck.fixes.accuracy.weights import (
    ScaledParameters,
    channel_biases,
    grouped,
    has_channel_weights,
)
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.kernels import kernel_of
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.numbers import Format, Range
from tidlcheck.quantization.precision import output_is_signed, widths
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.symmetric import SymmetricQuantizer
from tidlcheck.quantization.weights import finest_scale

_FULLEST = 0.92
_EMPTIEST = 0.62
"""Of a type's range. Between these, other calibration frames are unlikely to give another shift."""
_EMPTIEST_OUTPUT = 0.55
_NEARLY_HALF = 0.52
_COARSENINGS = np.linspace(0.52, 0.92, 21)
_OFTEN = 0.1
"""The share of the frames on which an output may saturate."""
_LOWERED_CHANNELS = 6
_LOWEST_INPUT_FACTOR = 0.3
_LEAST_STEADINESS = 0.4
"""Of a channel that marks the range: its typical peak, as a share of its reach."""
_LARGEST_RISE = 3
_HEADROOM_16BIT = 3
_LARGEST_RISE_16BIT = 32
_DENSE_HEADROOM = 1.25
_CANDIDATES = 48
_WIDE_LAYER = 256
_WHOLE_CANDIDATES = 6
_LOWEST_CANDIDATE = 0.75
_ACTIVATION_KINDS = frozenset({Kind.AFFINE, Kind.TABLE, Kind.MUL, Kind.MIN})
_BELOW_A_WHOLE_RATIO = 1 - 2e-5
"""A multiplier is rounded down, so float32's own rounding must not leave it just short."""
_ROOM_FOR_ROUNDING = 1e-4
_ROOM_FOR_BIAS_CALIBRATION = 5e-3
"""How far a ratio that TIDL rounds down is kept above a whole number, as a share. Calibration moves the biases."""
_ALIGNING_ROUNDS = 10
_ALIGNING_STEP = 0.94


class Fitter:
    """One pass over a subgraph. It changes `factors` in place."""

    def __init__(
        self,
        subgraph: Subgraph,
        channels: Channels,
        facts: Mapping[Layer, ChannelFacts],
        scheme: Scheme,
        factors: Array,
    ) -> None:
        self._channels = channels
        self._scheme = scheme
        self._factors = factors
        scaled = {layer: self._scaled(subgraph, layer) for layer in subgraph.layers}
        self._subgraph = dataclasses.replace(subgraph, layers=tuple(scaled.values()))
        self._facts = {scaled[layer]: facts[layer] for layer in subgraph.layers}
        self._owners = {scaled[layer] for layer in owners(subgraph, channels)}
        self._outputs = {scaled[layer] for layer in subgraph.last_layers}
        self._widths = widths(self._subgraph, scheme)
        self._order = _constants_just_in_time(self._subgraph)
        self._weighted_inputs = {
            layer: self._variables(self._subgraph.sources(layer)[0])
            for layer in self._order
            if layer.inputs and isinstance(layer.parameters, ScaledParameters)
        }
        self._is_wide = np.ones(channels.count, bool)
        """For each variable, whether every tensor that has it is 16 bits wide."""
        for layer, width in self._widths.items():
            if width.output == 8:
                self._is_wide[self._variables(layer)] = False
        self._fixed: dict[Layer, FixedLayer] = {}

    def _variables(self, layer: Layer) -> Array:
        return self._channels.of(layer.output, layer.shape)

    def _scaled(self, subgraph: Subgraph, layer: Layer) -> Layer:
        if layer.kind is Kind.CONSTANT and subgraph.consumers[layer]:
            consumer = subgraph.consumers[layer][0]
            inputs = outputs = self._variables(consumer)
            if consumer.kind not in (Kind.ADD, Kind.MIN, Kind.MAX) or layer.shape[1:] != (len(outputs), 1, 1):
                return layer
        elif layer.inputs and has_channel_weights(layer, subgraph.sources(layer)[0]):
            inputs, outputs = self._variables(subgraph.sources(layer)[0]), self._variables(layer)
        else:
            return layer
        return dataclasses.replace(layer, parameters=ScaledParameters(layer, inputs, outputs, self._factors))

    def run(self, frames: Sequence[Frame]) -> None:
        """`frames` are the subgraph's inputs."""
        subgraph = self._subgraph
        held: dict[Layer, list[Array]] = {}
        last_consumers = {source: layer for layer in self._order for source in subgraph.sources(layer)}
        with np.errstate(all="ignore"):
            for layer in self._order:
                sources = subgraph.sources(layer)
                if layer in self._owners:
                    self._fit(layer, held[sources[0]])
                elif layer in self._weighted_inputs and layer in self._outputs:
                    self._widen_output_range(layer)
                self._fixed[layer] = self._quantized(layer)
                kernel = kernel_of(self._fixed[layer], self._scheme.device, {})
                if sources or layer.kind is Kind.CONSTANT:
                    held[layer] = [kernel([held[source][at] for source in sources]) for at in range(len(frames))]
                else:
                    held[layer] = [kernel([frame[layer.output]]) for frame in frames]
                for source in sources:
                    if last_consumers[source] is layer:
                        held.pop(source, None)

    def _range(self, layer: Layer) -> Range:
        """As TIDL's calibration will find it."""
        if layer.activation is not None and layer.activation.is_clip:
            return Range(layer.activation.low, layer.activation.high)
        if layer.kind is Kind.CONSTANT and layer.parameters is not None:
            return Range.of(layer.parameters.weights)
        facts, factors = self._facts[layer], self._factors[self._variables(layer)]
        lows, highs = (facts.lows * factors).min(axis=1), (facts.highs * factors).max(axis=1)
        if self._scheme.true_extremes or layer.kind is Kind.INPUT:
            return Range(float(lows.min()), float(highs.max()))
        return Range(float(lows.mean()), float(highs.mean()))

    def _quantized(self, layer: Layer) -> FixedLayer:
        subgraph, width = self._subgraph, self._widths[layer]
        sources = subgraph.sources(layer)
        formats = [self._fixed[source].format for source in sources]
        for at, source in enumerate(sources):
            if source in width.converted_sources:
                formats[at] = dataclasses.replace(formats[at], bits=16)
        is_signed = output_is_signed(layer, layer.activation, [format.is_signed for format in formats])
        draft = FixedLayer(
            layer, Format(width.output, is_signed), tuple(formats), self._range(layer), width.weights, layer.activation
        )
        biases = {
            one: bias
            for one in (layer, *subgraph.consumers[layer])
            if one.parameters is not None and (bias := one.parameters.bias) is not None
        }
        ranges = {source: self._fixed[source].range for source in sources}
        return SymmetricQuantizer(subgraph, self._scheme, self._widths).quantize(draft, ranges, biases)

    def _fit(self, layer: Layer, inputs: Sequence[Array]) -> None:
        variables = self._variables(layer)
        if self._is_wide[variables].all():
            self._make_headroom(layer)
        self._align_bound(layer)
        self._align_biases(layer)
        is_held = self._ceilings(layer)[1]
        marker = self._fill(layer)
        if layer.kind is Kind.DECONVOLUTION:
            return
        chain = self._chain(layer)
        for one in (layer, *chain):
            self._fixed[one] = self._quantized(one)
        anchors = self._anchors(layer, chain)
        candidates = np.concatenate([self._candidates(layer, chain), np.where(np.isnan(anchors), 1, anchors)])
        costs = np.nan_to_num(self._costs(layer, chain, inputs, candidates), nan=np.inf)
        best = np.take_along_axis(candidates, costs.argmin(axis=0)[None], axis=0)[0]
        # Some channel has to keep each step size as it is: the one that loses least by it.
        last = [layer, *chain][-1]
        importance = self._facts[last].offset_weight / self._factors[variables] ** 2
        regrets = np.nan_to_num((costs[len(costs) - len(anchors) :] - costs.min(axis=0)) * importance, nan=0)
        regrets[np.isnan(anchors)] = np.inf
        chosen = _cheapest_anchors(anchors, regrets) or dict.fromkeys(np.flatnonzero(is_held).tolist(), 1.0)
        if marker is not None:
            chosen.setdefault(marker, 1.0)
        best[list(chosen)] = list(chosen.values())
        self._factors[variables] *= best

    def _anchors(self, layer: Layer, chain: Sequence[Layer]) -> Array:
        """For each step size, the factor at which each channel would set it. NaN where that breaks another limit."""
        ceilings, _ = self._ceilings(layer)
        reach = self._facts[layer].reach * self._factors[self._variables(layer)]
        ceilings = np.minimum(ceilings, np.nan_to_num(reach.max() / reach, nan=1))
        ceilings = np.minimum(ceilings, 1 / _LOWEST_CANDIDATE)
        rows = []
        for peaks in (*self._peaks(layer), bound_of(self._subgraph, layer)):
            if peaks is not None and peaks.any():
                factors = peaks.max() / peaks
                rows.append(np.where(factors <= ceilings, factors, np.nan))
        steps = self._gate_steps(chain)
        if steps is not None:
            rows.append(np.where(steps == steps.max(), 1.0, np.nan))
        return np.array(rows, np.float64).reshape(-1, layer.shape[1])

    def _peaks(self, layer: Layer) -> tuple[Array, Array]:
        """The largest weight of each channel, and the size of its bias."""
        assert layer.parameters is not None
        weights = np.abs(grouped(layer, layer.parameters.weights)).max(axis=(2, 3)).ravel()
        return weights.astype(np.float64), np.abs(channel_biases(layer)).astype(np.float64)

    def _ceilings(self, layer: Layer) -> tuple[Array, Array]:
        """How far each channel can rise without changing a step size, and which channels set one and so must stay."""
        ceilings = np.full(layer.shape[1], np.inf)
        is_held = np.zeros(layer.shape[1], bool)
        for peaks in (*self._peaks(layer), bound_of(self._subgraph, layer)):
            if peaks is not None and peaks.any():
                ceilings = np.minimum(ceilings, peaks.max() / peaks)
                is_held[peaks.argmax()] = True
        return ceilings, is_held

    def _make_headroom(self, layer: Layer) -> None:
        """Raise one steady channel far above the rest. It widens TIDL's range, which 16 bits can well afford."""
        variables, facts = self._variables(layer), self._facts[layer]
        if bound_of(self._subgraph, layer) is not None:
            return
        last = self._facts[[layer, *self._chain(layer)][-1]]
        levels = np.abs(last.mean) * self._factors[variables]
        peak = (facts.reach * self._factors[variables]).max()
        steadiness = np.nan_to_num(np.abs(last.mean) / facts.reach) * (levels * _LARGEST_RISE_16BIT > peak)
        if steadiness.any():
            marker = steadiness.argmax()
            self._factors[variables[marker]] *= min(_HEADROOM_16BIT * peak / levels[marker], _LARGEST_RISE_16BIT)

    def _fill(self, layer: Layer) -> int | None:
        """Raise the channels until their reach fills the output's type.

        TIDL goes by the peak of a typical frame, and would take away the room that was left for rarer ones. A steady
        channel is then raised further, to mark that room as used. Gives that channel.
        """
        variables, facts, fixed = self._variables(layer), self._facts[layer], self._quantized(layer)
        headroom, limit, fill = _headroom_of(layer), _limit_of(fixed), _fill_of(fixed)
        reach = float((facts.reach * self._factors[variables]).max())
        if not fill or not reach or not fixed.shift:
            return None
        # The fewer the frames, the further others will go beyond them.
        growth = min(limit / (reach * (1 + 0.6 / len(facts.highs))), _FULLEST / fill)
        ceilings, is_held = self._ceilings(layer)
        marker = None
        if fixed.format.bits == 16:
            growth = _EMPTIEST / fill
        elif growth * fill < _EMPTIEST:
            typical = facts.highs.mean(axis=0)
            needed = _EMPTIEST * limit / (typical * headroom * self._factors[variables])
            can_mark = ~is_held & (typical > 0) & (needed <= np.minimum(ceilings, _LARGEST_RISE * growth))
            steadiness = np.where(can_mark, typical / facts.reach, 0)
            if steadiness.max() >= _LEAST_STEADINESS:
                marker = int(steadiness.argmax())
            else:
                growth = _EMPTIEST / fill
        rises = np.where(is_held, 1, np.minimum(growth, ceilings))
        if marker is not None:
            rises[marker] = needed[marker]
        self._factors[variables] *= rises
        return marker

    def _widen_output_range(self, layer: Layer) -> None:
        """Give an output that often saturates the widest range that TIDL's shift allows.

        An output has no factors of its own. But lowering one input channel raises the weights that read it, which
        coarsens the accumulator's scale, and the output's with it.
        """
        assert layer.parameters is not None
        facts, fixed = self._facts[layer], self._quantized(layer)
        coarsening = _coarsening_for_range(fixed, facts.lows.min(axis=1), facts.highs.max(axis=1))
        if coarsening is None:
            return
        inputs = self._weighted_inputs[layer]
        peaks = np.abs(grouped(layer, layer.parameters.weights)).max(axis=(1, 3)).ravel()
        free_channels = [channel for channel in np.argsort(-peaks, kind="stable") if inputs[channel] != PINNED]
        for channel in free_channels[:_LOWERED_CHANNELS]:
            lowering = coarsening * peaks[channel] / peaks.max()
            if lowering < _LOWEST_INPUT_FACTOR:
                return
            variable = inputs[channel]
            before = self._factors[variable]
            self._factors[variable] *= lowering
            if self._keeps_its_scales(variable):
                return
            self._factors[variable] = before

    def _keeps_its_scales(self, variable: int) -> bool:
        """Whether the layers so far still have the scales that they were fitted to, after a change of this factor."""
        for layer, before in self._fixed.items():
            if not any(variable in self._variables(one) for one in (layer, *self._subgraph.sources(layer))):
                continue
            after = self._quantized(layer)
            if after.format != before.format or np.any(after.weight_scale != before.weight_scale):
                return False
            # The factor moves one bias, unless that one set the scale of all.
            if before.bias is not None and np.count_nonzero(after.bias != before.bias) > 1:
                return False
        return True

    def _align_bound(self, layer: Layer) -> None:
        """Make the scales of a Min's two operands differ by a power of two, as its whole multipliers need."""
        variables = self._variables(layer)
        for _ in range(8):
            bound = bound_of(self._subgraph, layer)
            if bound is None:
                return
            fixed = self._quantized(layer)
            excess = 2 ** (math.log2(fixed.format.scale * float(bound.max()) / _BELOW_A_WHOLE_RATIO) % 1)
            if min(excess - 1, 2 - excess) < 4e-6:
                return
            weights, biases = self._peaks(layer)
            source = fixed.inputs[0]
            loads = weights if layer.kind is Kind.AFFINE else np.maximum(weights, biases * source.scale / source.limit)
            # A channel's load is its share of the weights' range, and its height that of the constant's.
            loads /= loads.max()
            heights = bound.astype(np.float64) / bound.max()
            can_lower_bounds = heights[loads.argmax()] <= 1 / excess
            can_lower_loads = loads[heights.argmax()] <= excess / 2
            if can_lower_loads and (excess > math.sqrt(2) or not can_lower_bounds):
                self._factors[variables] *= np.minimum(1, excess / 2 / loads)
            elif can_lower_bounds or (heights / loads).min() <= 1 / excess:
                # Where one channel sets both, lower it until another sets the weights' scale.
                level = (loads[heights / loads <= 1 / excess]).max() / excess
                self._factors[variables] *= np.minimum(1, level / heights)
            else:
                lightest = (heights / loads).argmax()
                lowered = np.minimum(heights[lightest] / heights, heights[lightest] * excess / 2 / loads)
                self._factors[variables] *= np.minimum(1, lowered)

    def _align_biases(self, layer: Layer) -> None:
        """Make the accumulator's scale a whole multiple of the biases' scale.

        TIDL multiplies the stored biases by that ratio rounded down, so at 20.9 every bias is 4% too small. Lowering
        the largest biases brings the ratio down to a whole number, and lowering the largest weights brings it up.
        """
        variables = self._variables(layer)
        before = self._factors[variables].copy()
        # A Min's operands have been aligned by the scales of these weights and of that constant, which must stay.
        bound = bound_of(self._subgraph, layer)
        margin = _ROOM_FOR_BIAS_CALIBRATION if self._scheme.calibrates_biases else _ROOM_FOR_ROUNDING
        for _ in range(_ALIGNING_ROUNDS):
            ratio = self._bias_ratio(layer)
            if ratio is None or ratio * margin > 0.5:
                return
            whole = math.floor(ratio / (1 + margin))
            below, above = whole * (1 + margin), (whole + 1) * (1 + margin)
            if min(ratio - below, above - ratio) < ratio * margin / 4:
                return
            weights, biases = self._peaks(layer)
            for_biases = np.minimum(1, biases.max() * below / ratio / biases)
            for_weights = np.minimum(1, weights.max() * ratio / above / weights)
            if for_biases[weights.argmax()] == 1 and (bound is None or for_biases[bound.argmax()] == 1):
                self._factors[variables] *= for_biases
            elif bound is not None:
                break
            elif for_weights[biases.argmax()] == 1:
                self._factors[variables] *= for_weights
            else:
                # One channel sets both scales. Lower it until another sets one of them.
                self._factors[variables[biases.argmax()]] *= _ALIGNING_STEP
        self._factors[variables] = before

    def _bias_ratio(self, layer: Layer) -> float | None:
        """The accumulator's scale over the biases'. None where TIDL does not round it down."""
        fixed = self._quantized(layer)
        source = fixed.inputs[0]
        bias_scale = finest_scale(Range.of(channel_biases(layer)), fixed.weight_bits, self._scheme.power_of_two)
        if bias_scale is None or self._scheme.power_of_two:
            return None
        ratio = float(fixed.weight_scale) * source.scale / bias_scale
        if not 2 < ratio <= Format(fixed.weight_bits, source.is_signed).highest:
            return None
        return ratio

    def _chain(self, layer: Layer) -> list[Layer]:
        """The layers of the activation that follows, up to the last one that carries the layer's factors."""
        variables = self._variables(layer)
        chain: list[Layer] = []
        for one in self._order[self._order.index(layer) + 1 :]:
            sources = self._subgraph.sources(one)
            constants = [
                source for source in sources if isinstance(source.parameters, ScaledParameters) and not source.inputs
            ]
            if one.kind not in _ACTIVATION_KINDS or one.shape != layer.shape or len(constants) == len(sources):
                continue
            if not all(source is layer or source in chain or source in constants for source in sources):
                continue
            if one.kind is Kind.AFFINE and not self._is_activation_step(one, variables):
                continue
            chain += [*constants, one]
        while chain and not np.array_equal(self._variables(chain[-1]), variables):
            chain.pop()
        return chain

    def _is_activation_step(self, affine: Layer, variables: Array) -> bool:
        """Whether it is part of a gate, or hands the factors on as a PRelu does."""
        own = self._variables(affine)
        if not isinstance(affine.parameters, ScaledParameters):
            return False
        return not own.any() or (np.array_equal(own, variables) and not channel_biases(affine).any())

    def _gate_steps(self, chain: Sequence[Layer]) -> Array | None:
        """The weights that divide the factors out for a gate, in steps, before they are rounded."""
        for gate in chain:
            if gate.kind is Kind.AFFINE and gate.parameters is not None and not self._variables(gate).any():
                steps = np.abs(gate.parameters.weights.ravel()) * self._fixed[gate].weight_scale
                return np.asarray(steps, np.float64)
        return None

    def _candidates(self, layer: Layer, chain: Sequence[Layer]) -> Array:
        """Further factors to try, as [candidates, channels]."""
        # A narrow layer is quick to try, and each of its channels matters more.
        count = _CANDIDATES * min(max(_WIDE_LAYER // layer.shape[1], 1), 4)
        candidates = np.linspace(1, _LOWEST_CANDIDATE, count)[:, None].repeat(layer.shape[1], axis=1)
        steps = self._gate_steps(chain)
        if steps is None:
            return candidates
        # A small weight is far off unless it is whole.
        whole = np.ceil(steps) + np.arange(_WHOLE_CANDIDATES)[:, None]
        is_harmless = steps / whole >= self._floors(layer)
        some = candidates[1 :: count // _WHOLE_CANDIDATES]
        some[is_harmless] = (steps / whole)[is_harmless]
        # The gate's largest weight sets its step size, and must stay the largest.
        return np.asarray(np.maximum(np.nan_to_num(candidates, nan=1), steps / steps.max()))

    def _floors(self, layer: Layer) -> Array:
        """How far each channel can fall before it coarsens the weights that read it by more than others may."""
        variables = self._variables(layer)
        floors = np.zeros(self._channels.count)
        for consumer, inputs in self._weighted_inputs.items():
            if consumer.kind is Kind.AFFINE or consumer.parameters is None or variables[0] not in inputs:
                continue
            peaks = np.abs(grouped(consumer, consumer.parameters.weights)).max(axis=(1, 3)).ravel()
            np.maximum.at(floors, inputs, peaks / peaks.max() * _LOWEST_CANDIDATE)
        return floors[variables]

    def _costs(self, layer: Layer, chain: Sequence[Layer], inputs: Sequence[Array], candidates: Array) -> Array:
        """The error of each channel at the end of the chain, under each candidate."""
        fixed, last = self._fixed[layer], [layer, *chain][-1]
        producer = self._subgraph.sources(layer)[0]
        input_variance = self._facts[producer].variance * self._factors[self._variables(producer)] ** 2
        offsets, variances = weight_errors(fixed, inputs, input_variance, candidates, self._scheme)
        carriers = {one for one in (layer, *chain) if one.kind is Kind.CONSTANT or self._variables(one).any()}
        trial = ActivationTrial(fixed, [self._fixed[one] for one in chain], carriers, inputs, self._scheme.device)
        offsets, noise = trial.errors(candidates, offsets)
        facts = self._facts[last]
        offsets += trial.mean - facts.means[: len(inputs)].mean(axis=0) * self._factors[self._variables(last)]
        noise_share = np.nan_to_num(np.median(facts.noise_weight / facts.offset_weight), nan=1)
        # The errors of weights follow the signal, so they lie between noise and an offset.
        return np.asarray(offsets**2 + math.sqrt(noise_share) * (variances * trial.gain + noise))


def _headroom_of(layer: Layer) -> float:
    return _DENSE_HEADROOM if layer.kind is Kind.DENSE else 1


def _limit_of(fixed: FixedLayer) -> float:
    """The largest magnitude that its shift allows for, before any bits are given up for a consumer's bias."""
    return float(fixed.format.limit / (fixed.format.scale * 2**fixed.guard_bits))


def _fill_of(fixed: FixedLayer) -> float:
    """The share of that which its calibrated range takes up: between a half and 1."""
    return Range(fixed.range.low, fixed.range.high * _headroom_of(fixed.layer)).magnitude / _limit_of(fixed)


def _coarsening_for_range(fixed: FixedLayer, lows: Array, highs: Array) -> float | None:
    """What to multiply the accumulator's scale by, given each frame's extremes. None if the range will do as it is."""
    if not fixed.shift or (fixed.activation is not None and fixed.activation.is_clip):
        return None

    def fill_under(limit: float) -> float:
        """TIDL measures the range again after saturation, and halves the limit if half of it is then unused."""
        high = np.minimum(highs, limit).mean() * _headroom_of(fixed.layer)
        return float(max(high, np.minimum(-lows, limit).mean()) / limit)

    limit = _limit_of(fixed)
    if fill_under(limit) < _NEARLY_HALF:
        limit /= 2
    if np.quantile(np.maximum(highs, -lows), 1 - _OFTEN) <= limit:
        return None
    for coarsening in _COARSENINGS:
        if fill_under(limit / coarsening) >= _EMPTIEST_OUTPUT:
            return float(coarsening)
    return None


def _cheapest_anchors(anchors: Array, regrets: Array) -> dict[int, float]:
    """A channel and its factor for each step size. Empty if two of them would need one channel at different factors."""
    chosen: dict[int, float] = {}
    for row, regret in zip(anchors, regrets, strict=True):
        for channel, factor in chosen.items():
            regret[channel] = 0 if row[channel] == factor else np.inf
        channel = int(regret.argmin())
        if not np.isfinite(regret[channel]):
            return {}
        chosen[channel] = row[channel]
    return chosen


def _constants_just_in_time(subgraph: Subgraph) -> list[Layer]:
    """The layers, with each constant right before its consumer: by then its factors are chosen."""
    ordered: dict[Layer, None] = {}
    for layer in subgraph.layers:
        if layer.kind is not Kind.CONSTANT:
            ordered.update(dict.fromkeys([*subgraph.sources(layer), layer]))
    return list(ordered)
