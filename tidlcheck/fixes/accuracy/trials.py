"""The errors of one layer and its activation, for many factors on each channel at once."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from tidlcheck.fixes.accuracy.gradients import by_channel, padded, taps
from tidlcheck.fixes.accuracy.weights import channel_biases, grouped
from tidlcheck.graph import Array
from tidlcheck.importer.layers.parameters import Parameters
from tidlcheck.quantization import weights as rules
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.kernels import kernel_of
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.numbers import Format, Range
from tidlcheck.quantization.scheme import Scheme

_SAMPLES = 384
_FEW_SAMPLES = 100
"""With fewer, how these very values round says nothing of other frames."""


def weight_errors(
    fixed: FixedLayer, inputs: Sequence[Array], input_variance: Array, candidates: Array, scheme: Scheme
) -> tuple[Array, Array]:
    """The mean and the variance of what rounding the weights and the bias does, as [candidates, channels].

    `inputs` are integers, and `input_variance` is that of their real values.
    """
    layer, source = fixed.layer, fixed.inputs[0]
    assert layer.parameters is not None
    weights = grouped(layer, layer.parameters.weights) * np.float32(fixed.weight_scale)
    groups, tap_count = len(weights), weights.shape[3]
    input_means = tap_means(layer, sum(inputs[1:], inputs[0]) / len(inputs)).reshape(groups, -1, 1)
    input_variance = (input_variance * source.scale**2).astype(np.float32).reshape(groups, -1, 1)
    highest = Format(fixed.weight_bits, is_signed=True).highest
    offsets, variances = np.empty_like(candidates), np.empty_like(candidates)
    for at, candidate in enumerate(candidates):
        wanted = weights * candidate.astype(np.float32).reshape(groups, -1, 1, 1)
        errors = np.minimum(np.rint(wanted), highest) - wanted
        offsets[at] = (errors.reshape(*weights.shape[:2], -1) @ input_means).ravel()
        squares = np.square(errors[..., 0])
        if tap_count > 1:
            # Neighbouring pixels are alike, so the errors of the taps partly add up.
            squares = (np.square(errors).sum(axis=3) + np.square(errors.sum(axis=3))) / 2
        variances[at] = (squares @ input_variance).ravel()
    scales = float(fixed.weight_scale) * source.scale * candidates
    return (offsets + stored_biases(fixed, candidates, scheme)) / scales - channel_biases(layer), variances / scales**2


def tap_means(layer: Layer, mean_input: Array) -> Array:
    """The mean of what each weight of a filter is multiplied by, as [input channels, taps]."""
    if layer.window is None:
        return np.asarray(by_channel(mean_input).mean(axis=1, keepdims=True))
    whole = padded(mean_input, layer.window)
    return np.stack([by_channel(whole[part]).mean(axis=1) for _, part in taps(layer.window, layer.shape[2:])], axis=1)


def stored_biases(fixed: FixedLayer, candidates: Array, scheme: Scheme) -> Array:
    """What the kernel would add to the accumulator under each candidate."""
    biases, bits, source = channel_biases(fixed.layer), fixed.weight_bits, fixed.inputs[0]
    span = Range.of(biases)
    scale = rules.finest_scale(span, bits, scheme.power_of_two)
    if scale is None:
        return np.zeros_like(candidates)
    integers = rules.to_integers((biases * candidates).astype(np.float32), span, scale, bits)
    factor = float(fixed.weight_scale) * source.scale / scale
    return rules.accumulator_bias(integers, factor, bits, Format(bits, source.is_signed).highest)


class ActivationTrial:
    """Samples of a layer's results, with the layers of its activation to put them through.

    Rounding is not noise where most values lie within a few steps, as they do in the flat part of a SiLU. It then
    leaves an offset of its own, which only running the kernels shows.
    """

    def __init__(
        self,
        fixed: FixedLayer,
        chain: Sequence[FixedLayer],
        carriers: Collection[Layer],
        inputs: Sequence[Array],
        device: str,
    ) -> None:
        """`carriers` are the layers whose outputs have the factors. `inputs` are the first layer's, as integers."""
        self._fixed = fixed
        self._chain = chain
        self._carriers = {layer.output for layer in carriers}
        self._device = device
        linear = dataclasses.replace(fixed.layer, activation=None)
        values = np.concatenate([by_channel(run_float(linear, [fixed.inputs[0].real(one)])) for one in inputs], axis=1)
        self.mean = self._in_float(values[None, :, :, None]).mean(axis=(0, 2, 3), dtype=np.float64)
        """Of each channel at the end of the chain, if these layers made no error on the inputs that they have."""
        if values.shape[1] > _SAMPLES:
            values = values[:, np.random.RandomState(0).choice(values.shape[1], _SAMPLES, replace=False)]
        self._samples = np.ascontiguousarray(values[None, :, :, None])
        self._wanted = self._in_float(self._samples)
        step = np.float32(1 / fixed.format.scale)
        self._slopes = (self._in_float(self._samples + step) - self._in_float(self._samples - step)) / (2 * step)
        self.gain = np.square(self._slopes).mean(axis=(0, 2, 3))
        """The mean square of the activation's slope."""

    def _in_float(self, values: Array) -> Array:
        activation = self._fixed.layer.activation
        if activation is not None:
            values = np.clip(values, np.float32(activation.low), np.float32(activation.high))
        held = {self._fixed.layer.output: values}
        shape = values.shape
        for fixed in self._chain:
            layer = fixed.layer
            if layer.kind is not Kind.CONSTANT:
                layer = dataclasses.replace(layer, shape=shape, slope=_column(layer.slope))
            if layer.kind is Kind.AFFINE and layer.parameters is not None:
                terms = Parameters.of(layer.parameters.weights.reshape(-1, 1, 1), _column(layer.parameters.bias))
                layer = dataclasses.replace(layer, parameters=terms)
            values = held[layer.output] = run_float(layer, [held[name] for name in layer.inputs])
        return values

    def errors(self, candidates: Array, offsets: Array) -> tuple[Array, Array]:
        """The mean and the variance of the error at the end of the chain, given the offsets at its start."""
        if self._samples.shape[2] < _FEW_SAMPLES:
            step = 1 / (self._fixed.format.scale * candidates)
            return offsets * self._slopes.mean(axis=(0, 2, 3)), self.gain * step**2 / 12 + self._gate_errors(candidates)
        means, variances = np.empty_like(candidates), np.empty_like(candidates)
        for at, (candidate, offset) in enumerate(zip(candidates, offsets, strict=True)):
            errors = (self._in_fixed_point(candidate, offset) - self._wanted)[0, :, :, 0]
            means[at] = errors.mean(axis=1)
            variances[at] = np.einsum("ij,ij->i", errors, errors) / errors.shape[1] - means[at] ** 2
        return means, variances

    def _gate_errors(self, candidates: Array) -> Array:
        if not self._chain:
            return np.zeros_like(candidates)
        runs = (self._in_fixed_point(candidate, np.zeros_like(candidate)) for candidate in candidates)
        return np.array([np.square(run - self._wanted).mean(axis=(0, 2, 3)) for run in runs])

    def _in_fixed_point(self, candidate: Array, offset: Array) -> Array:
        """The real values at the end of the chain, with the candidate divided out."""
        fixed = self._fixed
        factors = candidate.astype(np.float32).reshape(-1, 1, 1)
        values: Array = self._samples + offset.astype(np.float32).reshape(-1, 1, 1)
        values *= factors * np.float32(fixed.format.scale)
        if fixed.weight_bits <= fixed.format.bits:
            values += np.float32(0.5)
        values = fixed.format.saturate(np.floor(values, out=values))
        held = {fixed.layer.output: values}
        for fixed in self._chain:
            kernel = kernel_of(self._under(fixed, factors), self._device, {})
            values = held[fixed.layer.output] = kernel([held[name] for name in fixed.layer.inputs])
        return np.asarray(values / (factors * np.float32(fixed.format.scale)))

    def _under(self, fixed: FixedLayer, factors: Array) -> FixedLayer:
        """A layer of the chain as it would be with these factors, shaped for the samples."""
        layer = fixed.layer
        if layer.kind is not Kind.CONSTANT:
            layer = dataclasses.replace(layer, shape=self._samples.shape)
        if layer.parameters is None:
            return dataclasses.replace(fixed, layer=layer)
        weights: Array = layer.parameters.weights.reshape(-1, 1, 1) * np.float32(fixed.weight_scale)
        if layer.output in self._carriers:
            weights = weights * factors
        if not self._carriers.isdisjoint(layer.inputs):
            weights = weights / factors
        integers = Format(fixed.weight_bits, is_signed=True).saturate(np.rint(weights))
        return dataclasses.replace(
            fixed, layer=layer, weights=integers, bias=_column(fixed.bias), slope=_column(fixed.slope)
        )


def _column(values: Array | None) -> Array | None:
    return None if values is None else values.reshape(-1, 1, 1)
