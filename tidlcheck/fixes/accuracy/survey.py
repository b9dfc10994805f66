"""What each channel of each layer holds on the calibration frames, and how much an error in it matters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tidlcheck.fixes.accuracy.gradients import FloatRun, by_channel, channel_products
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.layers import Kind, Layer, Subgraph

_BACKWARD_FRAMES = 16
_LEAST_PROBES = 8
_DORMANT_SHARE = 0.02
"""A channel that its Relu shut on all frames may still open on others. It keeps this share of its weight."""
_DEVIATIONS = 3.0
_FEW_SAMPLES = 64


@dataclass(frozen=True, eq=False)
class ChannelFacts:
    """Of one layer's output. Each array ends in an axis of channels."""

    lows: Array
    highs: Array
    means: Array
    """Of each frame."""
    reach: Array
    """The magnitude that other frames can be expected to stay within."""
    mean: Array
    variance: Array
    noise_weight: Array
    """The ratio of noise to signal at the outputs, for independent errors of variance 1 in the channel."""
    offset_weight: Array
    """The same for an offset of 1 on the whole channel. Pooling averages noise away, but not an offset."""


def survey(subgraph: Subgraph, frames: Iterable[Frame], frame_count: int) -> dict[Layer, ChannelFacts]:
    """`frames` are the subgraph's inputs."""
    tallies = {layer: _Tally(layer, _is_gated(subgraph, layer)) for layer in subgraph.layers}
    probes = math.ceil(_LEAST_PROBES / frame_count)
    with np.errstate(all="ignore"):
        for index, frame in enumerate(frames):
            run = FloatRun(subgraph, frame)
            for layer, tally in tallies.items():
                tally.add_values(run.values[layer], run.before_activation[layer])
            for probe in range(probes if index < _BACKWARD_FRAMES else 0):
                for layer, outer, inner in run.gradients(seed=index * probes + probe):
                    tallies[layer].add_gradients(outer, inner)
        return {layer: tally.facts() for layer, tally in tallies.items()}


class _Tally:
    def __init__(self, layer: Layer, is_gated: bool) -> None:
        self._layer = layer
        self._is_gated = is_gated
        self._values: list[list[Array]] = []
        self._gradients: list[list[Array]] = []

    def add_values(self, values: Array, before_activation: Array) -> None:
        rows = by_channel(values)
        moments = _moments(values)
        earlier = moments if before_activation is values else _moments(before_activation)
        self._values.append([rows.min(axis=1), rows.max(axis=1), *moments, *earlier])

    def add_gradients(self, outer: Array, inner: Array) -> None:
        weights = _weights(inner)
        if outer is not inner:
            weights = [own + _DORMANT_SHARE * shut for own, shut in zip(weights, _weights(outer), strict=True)]
        self._gradients.append(weights)

    def facts(self) -> ChannelFacts:
        values = np.nan_to_num(np.array(self._values, np.float64), posinf=0, neginf=0)
        lows, highs = values[:, 0], values[:, 1]
        mean, square, earlier_mean, earlier_square = values[:, 2:].mean(axis=0)
        noise_weight, offset_weight = np.nan_to_num(np.array(self._gradients), posinf=0).mean(axis=0)
        deviation = np.sqrt(np.maximum(earlier_square - earlier_mean**2, 0))
        activation = self._layer.activation
        positions = math.prod(self._layer.shape) // len(mean)
        reach = np.maximum(_likely_peak(highs, deviation, positions), -lows.min(axis=0))
        if not self._is_gated:
            reach = np.maximum(reach, _likely_peak(-lows, deviation * (activation is None), positions))
        if len(values) * positions < _FEW_SAMPLES:
            typical = np.sqrt(np.mean(deviation**2) / (len(values) * positions))
            reach = np.maximum(reach, np.abs(mean) + _DEVIATIONS * np.maximum(deviation, typical))
        if activation is not None and activation.is_clip:
            reach = np.full_like(reach, min(max(activation.high, -activation.low), 1e6))
        variance = np.maximum(square - mean**2, 0)
        offset_weight = np.maximum(offset_weight, noise_weight / 2)
        return ChannelFacts(lows, highs, values[:, 2], reach, mean, variance, noise_weight, offset_weight)


def _likely_peak(peaks: Array, deviation: Array, positions: int) -> Array:
    """A bound for other frames, from the peak of each of these.

    Late channels answer to things that a few frames may not show, so none is trusted to vary less than is usual in
    its layer. The fewer its positions, the more of a channel a clipped peak is, and the wider the margin.
    """
    spread = peaks.std(axis=0)
    varies = deviation > 0
    if varies.any():
        spread = np.maximum(spread, np.median(spread[varies] / deviation[varies]) * deviation)
    spreads = np.clip(6 - math.log(positions) / 2, 2.5, 5)
    return np.asarray(np.maximum(np.maximum(peaks.max(axis=0), deviation), peaks.mean(axis=0) + spreads * spread))


def _is_gated(subgraph: Subgraph, layer: Layer) -> bool:
    """Whether it is the x of x * gate(x), whose low end may saturate without harm."""
    return sorted(consumer.kind.name for consumer in subgraph.consumers[layer]) == [Kind.AFFINE.name, Kind.MUL.name]


def _moments(values: Array) -> list[Array]:
    rows = by_channel(values)
    return [rows.mean(axis=1), channel_products(values, values) / rows.shape[1]]


def _weights(gradient: Array) -> list[Array]:
    return [channel_products(gradient, gradient), by_channel(gradient).sum(axis=1).astype(np.float64) ** 2]
