"""TIDL's calibration of one subgraph (TIDL_runIterativeCalibration).

It starts from the ranges of a pass in float. Each further pass chooses all scales, runs the frames in fixed point,
replaces the ranges by those that it saw, and may move the biases. The scales are then chosen once more.
A pre-quantised model that has all its ranges gets no pass.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.asymmetric import AsymmetricQuantizer
from tidlcheck.quantization.constraints import constrain
from tidlcheck.quantization.execution import FixedSubgraph, map_frames, walk
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.kernels import ConvolverCache
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.numbers import Format, Range
from tidlcheck.quantization.precision import Width, output_is_signed, widths
from tidlcheck.quantization.prequantized import skips_calibration
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.statistics import Statistics, channel_means, integer_range
from tidlcheck.quantization.symmetric import SymmetricQuantizer
from tidlcheck.quantization.weights import quantize_bias

_BIAS_STEP = 0.05
_WARM_UP_DIVISOR = 10
"""The first and the last tenth of the passes move the biases by a tenth of the step."""


@dataclasses.dataclass
class _Observation:
    """Of one layer on one frame: whichever of these the next pass needs."""

    layer: Layer
    range: Range | None = None
    integers: Range | None = None
    means: Array | None = None


class Calibration:
    """The state that one pass hands to the next: ranges, the Clips that came of them, and biases."""

    def __init__(self, subgraph: Subgraph, scheme: Scheme, in_float: Statistics) -> None:
        self._subgraph = subgraph
        self._scheme = scheme
        self._in_float = in_float
        self._widths = widths(subgraph, scheme)
        self._asymmetric = AsymmetricQuantizer(subgraph, scheme, self._widths) if scheme.asymmetric else None
        self._quantizer = self._asymmetric or SymmetricQuantizer(subgraph, scheme, self._widths)
        self._fitted = self._asymmetric.fitted if self._asymmetric else set()
        self._activations = {layer: layer.activation for layer in subgraph.layers}
        self._biases: dict[Layer, Array] = {}
        for layer in subgraph.layers:
            if layer.parameters is not None and layer.parameters.bias is not None:
                self._biases[layer] = layer.parameters.bias
            elif layer in self._fitted and layer in in_float.means:
                self._biases[layer] = np.zeros_like(in_float.means[layer])
        self._ranges: dict[Layer, Range] = {}
        self._take_ranges(in_float)

    def run(self, frames: Iterable[Frame], on_pass: Callable[[], None]) -> FixedSubgraph:
        """`frames` are the subgraph's inputs, and are gone through once for each pass that is not a repeat."""
        scheme = self._scheme
        cache: ConvolverCache = {}
        if skips_calibration(self._subgraph, scheme):
            self._take_quantizer_ranges()
            return FixedSubgraph(self._subgraph, self._quantize(is_final=True), scheme.device, cache)
        seen: dict[tuple[object, ...], Statistics] = {}
        for index in range(scheme.passes):
            layers = self._quantize(is_final=False)
            fingerprint = tuple(fixed.fingerprint() for fixed in layers.values())
            if fingerprint not in seen:
                seen[fingerprint] = self._observe(FixedSubgraph(self._subgraph, layers, scheme.device, cache), frames)
            self._take_ranges(seen[fingerprint])
            self._move_biases(layers, seen[fingerprint], index)
            on_pass()
        return FixedSubgraph(self._subgraph, self._quantize(is_final=True), scheme.device, cache)

    def _take_quantizer_ranges(self) -> None:
        for layer in self._subgraph.layers:
            if layer.quantizer is not None:
                self._ranges[layer] = Range(layer.quantizer.low, layer.quantizer.high)

    def _take_ranges(self, statistics: Statistics) -> None:
        for layer, activation in self._activations.items():
            if layer.kind is Kind.CONSTANT:
                self._ranges[layer] = self._in_float.ranges[layer].extremes
            elif activation is not None and activation.is_clip:
                self._ranges[layer] = Range(activation.low, activation.high)
            else:
                self._ranges[layer] = statistics.range_of(layer, self._scheme.true_extremes)

    def _quantize(self, is_final: bool) -> dict[Layer, FixedLayer]:
        constrain(self._subgraph, self._ranges, self._activations)
        if self._asymmetric is not None:
            self._asymmetric.constrain(self._ranges, self._activations)
        layers: dict[Layer, FixedLayer] = {}
        for layer in self._subgraph.layers:
            activation, width = self._activations[layer], self._widths[layer]
            if activation is not None and activation.is_clip:
                self._ranges[layer] = Range(activation.low, activation.high)
            sources = [layers[source] for source in self._subgraph.sources(layer)]
            draft = FixedLayer(
                layer=layer,
                format=Format(width.output, output_is_signed(layer, activation, [s.format.is_signed for s in sources])),
                inputs=tuple(_as_read(source, width) for source in sources),
                range=self._ranges[layer],
                weight_bits=width.weights,
                activation=activation,
                wanted_bias=self._biases.get(layer),
                conversion_gains=tuple(_conversion_gain(source, width, is_final) for source in sources),
            )
            with np.errstate(all="ignore"):
                layers[layer] = self._quantizer.quantize(draft, self._ranges, self._biases)
        return layers

    def _observe(self, network: FixedSubgraph, frames: Iterable[Frame]) -> Statistics:
        scheme, statistics = self._scheme, Statistics()
        with_means = {layer for layer in self._biases if self._is_calibrated(network.layers[layer])}

        def observe(frame: Frame) -> list[_Observation]:
            observations = []
            for layer, _, integers in walk(self._subgraph, frame, network.run_layer):
                format = network.layers[layer].format
                observation = _Observation(layer)
                if not self._has_set_range(layer):
                    observation.range = integer_range(integers, format, scheme.clips_activations)
                    if layer in self._fitted and layer.kind is not Kind.INPUT:
                        observation.integers = Range.of(integers)
                if layer in with_means:
                    observation.means = channel_means(layer, integers) / np.float32(format.scale)
                observations.append(observation)
            return observations

        for observation in chain.from_iterable(map_frames(observe, frames, self._subgraph)):
            layer = observation.layer
            if observation.range is not None:
                statistics.add_range(layer, observation.range)
            if observation.integers is not None:
                statistics.ranges[layer].widen_if_saturated(observation.integers, network.layers[layer].format)
            if observation.means is not None:
                statistics.add_means(layer, observation.means)
        return statistics

    def _has_set_range(self, layer: Layer) -> bool:
        activation = self._activations[layer]
        return layer.kind is Kind.CONSTANT or (activation is not None and activation.is_clip)

    def _move_biases(self, layers: Mapping[Layer, FixedLayer], statistics: Statistics, index: int) -> None:
        """Each moves a step towards making its channel's mean what it was in float."""
        passes = self._scheme.passes
        is_slow = min(index, passes - 1 - index) < passes // _WARM_UP_DIVISOR
        step = np.float32(_BIAS_STEP) / np.float32(_WARM_UP_DIVISOR if is_slow else 1)
        for layer, bias in self._biases.items():
            if layer in statistics.means and self._is_calibrated(layers[layer]):
                with np.errstate(all="ignore"):
                    self._biases[layer] = bias + (self._in_float.means[layer] - statistics.means[layer]) * step

    def _is_calibrated(self, fixed: FixedLayer) -> bool:
        """An affine's bias is left alone if the layer does the same to every channel."""
        if not self._scheme.calibrates_biases:
            return False
        if fixed.layer.kind is Kind.DENSE:
            return fixed.layer in self._fitted
        if fixed.layer.kind is not Kind.AFFINE:
            return True
        if fixed.slope is not None or (fixed.activation is not None and fixed.activation.is_clip):
            return False
        assert fixed.weights is not None
        stored_bias = quantize_bias(self._biases[fixed.layer], fixed.weight_bits, self._scheme.power_of_two)[0]
        return bool(np.ptp(fixed.weights) or np.ptp(stored_bias))


def _as_read(source: FixedLayer, consumer: Width) -> Format:
    if source.layer in consumer.converted_sources:
        return dataclasses.replace(source.format, bits=16)
    return source.format


def _conversion_gain(source: FixedLayer, consumer: Width, is_final: bool) -> float:
    """A conversion multiplies by 2^k and shifts by k, where k is its source's shift. The multiplier has only 16 bits.

    One whose source turns out to have 16 bits is removed, but only after calibration.
    """
    if source.layer not in consumer.converted_sources or (is_final and source.format.bits == 16):
        return 1.0
    return min(Format(16, is_signed=True).highest / 2.0**source.shift, 1.0)
