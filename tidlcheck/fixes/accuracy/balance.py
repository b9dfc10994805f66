"""The factors at which a model of TIDL's rounding errors is least.

A tensor, a layer's weights and its biases each have one step size, set by their largest value. Raising a channel makes
its own rounding matter less, and may coarsen the step of all others and of the weights that read it. Each such error is
a product of sums of powers of the factors, once a maximum is softened to a p-norm. Their total is minimised by moving
each factor towards the balance of the terms that pull it up and those that pull it down.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tidlcheck.fixes.accuracy.channels import PINNED, Channels
from tidlcheck.fixes.accuracy.survey import ChannelFacts
from tidlcheck.fixes.accuracy.weights import channel_biases, grouped, has_channel_weights
from tidlcheck.graph import Array
from tidlcheck.quantization.layers import KEEP_THE_FORMAT, Kind, Layer, Subgraph
from tidlcheck.quantization.precision import Width, signs

_P = 12
"""The norm that stands for a maximum."""
_ROUNDS = 80
_LARGEST_STEP = 0.5
_LARGEST_LOG_FACTOR = 9.0
_INERTIA = 1e-8
"""The pull towards a factor of 1, as a share of the total. It holds the channels that nothing depends on."""
_TINY = 1e-280
_OFFSET_LEFT = 0.1
"""The share of a layer's offset errors that is left once its factors have been fitted to the integers."""
_BOUND_ROOM = 8
"""How far the constant of a Min may lie above the tensor that it bounds, before its own steps get too coarse."""


@dataclass(frozen=True)
class _Value:
    """A positive quantity, with the derivatives of its logarithm by the logarithms of the factors."""

    value: float
    slopes: Sequence[tuple[Array, Array, float]]
    """Variables, the share of each, and the exponent that all of them have."""

    def __mul__(self, other: "_Value") -> "_Value":
        return _Value(self.value * other.value, [*self.slopes, *other.slopes])

    def __pow__(self, power: float) -> "_Value":
        return _Value(self.value**power, [(at, shares, exponent * power) for at, shares, exponent in self.slopes])

    def __add__(self, other: "_Value") -> "_Value":
        total = self.value + other.value
        slopes = [
            (at, shares, exponent * part.value / total)
            for part in (self, other)
            for at, shares, exponent in part.slopes
        ]
        return _Value(total, slopes)


class _Powers:
    """The powers of all factors that the terms need."""

    def __init__(self, logarithms: Array) -> None:
        self._powers = {exponent: np.exp(logarithms * exponent) for exponent in (2, -2, _P, -_P)}

    def sum(self, variables: Array, coefficients: Array, exponent: int) -> _Value:
        parts = coefficients * self._powers[exponent][variables]
        total = float(parts.sum()) + _TINY
        return _Value(total, [(variables, parts / total, exponent)])

    def sum_of_ratios(self, outputs: Array, inputs: Array, coefficients: Array, exponent: int) -> _Value:
        """Of coefficient x (output's factor / input's factor) ^ exponent, over [groups, outputs, inputs]."""
        above = self._powers[exponent][outputs].reshape(len(coefficients), -1)
        below = self._powers[-exponent][inputs].reshape(len(coefficients), -1)
        if coefficients.shape[1:] == (1, 1):
            by_output = by_input = above * below * coefficients[:, 0]
        else:
            by_output = above * (coefficients @ below[:, :, None])[:, :, 0]
            by_input = below * (above[:, None, :] @ coefficients)[:, 0]
        total = float(by_output.sum()) + _TINY
        return _Value(
            total, [(outputs, by_output.ravel() / total, exponent), (inputs, by_input.ravel() / total, -exponent)]
        )


class _Term(Protocol):
    def evaluate(self, powers: _Powers) -> _Value: ...


def _rounding_variance(bits: int, is_signed: bool = True) -> float:
    """Relative to the square of the largest magnitude."""
    return float(4.0 ** (is_signed - bits) / 12)


class _StepTerm:
    """Values of each channel that share one step size: a tensor, or a layer's biases."""

    def __init__(self, variables: Array, magnitudes: Array, weights: Array) -> None:
        self._variables = variables
        self._peaks = magnitudes.astype(np.float64) ** _P
        self._weights = weights

    def peak(self, powers: _Powers) -> _Value:
        """To the power of _P."""
        return powers.sum(self._variables, self._peaks, _P)

    def evaluate(self, powers: _Powers) -> _Value:
        return self.peak(powers) ** (2 / _P) * powers.sum(self._variables, self._weights, -2)


@dataclass(frozen=True, eq=False)
class _WeightTerm:
    outputs: Array
    inputs: Array
    peaks: Array
    weights: Array
    biases: _StepTerm
    source: _StepTerm

    def evaluate(self, powers: _Powers) -> _Value:
        peak = powers.sum_of_ratios(self.outputs, self.inputs, self.peaks, _P)
        # A bias holds no more than the largest weight times the largest input. TIDL coarsens the weights until it fits.
        source_peak = self.source.peak(powers)
        if source_peak.value > 2 * _TINY:
            peak = peak + self.biases.peak(powers) * source_peak**-1
        return peak ** (2 / _P) * powers.sum_of_ratios(self.outputs, self.inputs, self.weights, -2)


def owners(subgraph: Subgraph, channels: Channels) -> set[Layer]:
    """The layers with weights that are the first to use the factors of their output, and so are free to choose them."""
    used = np.zeros(channels.count, bool)
    used[PINNED] = True
    found = set()
    for layer in subgraph.layers:
        variables = channels.of(layer.output, layer.shape)
        if layer.inputs and has_channel_weights(layer, subgraph.sources(layer)[0]) and not used[variables].any():
            found.add(layer)
        used[variables] = True
    return found


def bound_of(subgraph: Subgraph, layer: Layer) -> Array | None:
    """The constant of a Min that is the layer's only consumer, with a value for each channel."""
    consumers = subgraph.consumers[layer]
    if len(consumers) != 1 or consumers[0].kind is not Kind.MIN or len(layer.shape) != 4:
        return None
    for source in subgraph.sources(consumers[0]):
        if source.kind is Kind.CONSTANT and source.parameters is not None and source.shape == (1, layer.shape[1], 1, 1):
            bound = source.parameters.weights.ravel()
            return bound if (bound > 0).all() else None
    return None


def _terms(
    subgraph: Subgraph, channels: Channels, facts: Mapping[Layer, ChannelFacts], widths: Mapping[Layer, Width]
) -> Iterator[_Term]:
    signed, free_layers = signs(subgraph), owners(subgraph, channels)
    tensors: dict[Layer, _StepTerm] = {}
    for layer in subgraph.layers:
        own, width = facts[layer], widths[layer]
        outputs = channels.of(layer.output, layer.shape)
        reach, bound = own.reach, bound_of(subgraph, layer)
        if bound is not None:
            reach = np.maximum(reach, bound / _BOUND_ROOM)
        tensors[layer] = _StepTerm(outputs, reach, own.noise_weight * _rounding_variance(width.output, signed[layer]))
        if outputs.any() and layer.kind not in KEEP_THE_FORMAT:
            yield tensors[layer]
        if not layer.inputs or not has_channel_weights(layer, source := subgraph.sources(layer)[0]):
            continue
        inputs = channels.of(source.output, source.shape)
        if np.array_equal(inputs, outputs) or not (inputs.any() or outputs.any()):
            continue
        assert layer.parameters is not None
        variance = _rounding_variance(width.weights)
        offset_weight = own.offset_weight * (_OFFSET_LEFT if layer in free_layers else 1)
        biases = _StepTerm(outputs, np.abs(channel_biases(layer)), offset_weight * variance)
        yield biases
        weights = grouped(layer, layer.parameters.weights)
        by_output, by_input = (len(weights), -1, 1), (len(weights), 1, -1)
        # The error of a weight follows the signal, so it lies between noise and an offset.
        signal_weight = np.sqrt(own.noise_weight * own.offset_weight)
        effects = signal_weight.reshape(by_output) * facts[source].variance.reshape(by_input)
        effects += offset_weight.reshape(by_output) * (facts[source].mean ** 2).reshape(by_input)
        peaks = np.abs(weights).max(axis=3).astype(np.float64) ** _P
        yield _WeightTerm(outputs, inputs, peaks, effects * (variance * weights.shape[3]), biases, tensors[source])


def balanced_factors(
    subgraphs: Sequence[Subgraph],
    channels: Channels,
    facts: Mapping[Layer, ChannelFacts],
    widths: Mapping[Layer, Width],
) -> Array:
    """One for each variable."""
    logarithms = np.zeros(channels.count)
    with np.errstate(all="ignore"):
        terms = [term for subgraph in subgraphs for term in _terms(subgraph, channels, facts, widths)]
        for _ in range(_ROUNDS if terms else 0):
            logarithms = np.clip(logarithms + _step(terms, logarithms), -_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR)
            logarithms[PINNED] = 0
    return np.exp(logarithms)


def _step(terms: Sequence[_Term], logarithms: Array) -> Array:
    powers = _Powers(logarithms)
    values = [value for value in (term.evaluate(powers) for term in terms) if np.isfinite(value.value)]
    total = sum(value.value for value in values) + _TINY
    up = _INERTIA * np.exp(-logarithms / 4)
    down = _INERTIA * np.exp(logarithms / 4)
    for value in values:
        for variables, shares, exponent in value.slopes:
            np.add.at(down if exponent > 0 else up, variables, shares * (abs(exponent) * value.value / total))
    step: Array = np.nan_to_num(np.log(up / down)) / (_P + 2)
    return step.clip(-_LARGEST_STEP, _LARGEST_STEP)
