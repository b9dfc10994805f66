"""The weights of all kinds of layer in one arrangement, and under factors."""

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.importer.layers.parameters import Parameters
from tidlcheck.quantization.layers import Kind, Layer


def grouped(layer: Layer, weights: Array) -> Array:
    """As [groups, outputs of a group, inputs of a group, taps]. An affine has a group for each channel."""
    if layer.kind is Kind.DENSE:
        return weights.T[None, :, :, None]
    if layer.kind is Kind.AFFINE:
        return np.broadcast_to(weights.ravel(), layer.shape[1]).reshape(-1, 1, 1, 1)
    by_group = weights.reshape(layer.group, len(weights) // layer.group, weights.shape[1], -1)
    return by_group.swapaxes(1, 2) if layer.kind is Kind.DECONVOLUTION else by_group


def ungrouped(layer: Layer, weights: Array) -> Array:
    """Back in the layer's own arrangement."""
    assert layer.parameters is not None
    if layer.kind is Kind.DENSE:
        return np.ascontiguousarray(weights[0, :, :, 0].T)
    if layer.kind is Kind.AFFINE:
        return weights.reshape(along_channels(layer))
    if layer.kind is Kind.DECONVOLUTION:
        weights = weights.swapaxes(1, 2)
    return weights.reshape(layer.parameters.weights.shape)


def along_channels(layer: Layer) -> tuple[int, ...]:
    return (-1,) + (1,) * (len(layer.shape) - 2)


def channel_biases(layer: Layer) -> Array:
    assert layer.parameters is not None
    bias = layer.parameters.bias
    return np.broadcast_to(np.float32(0) if bias is None else bias.ravel(), layer.shape[1])


def has_channel_weights(layer: Layer, source: Layer) -> bool:
    """Whether it has weights, and they lead from axis 1 of its input to axis 1 of its output."""
    if layer.parameters is None or len(layer.shape) < 2 or len(source.shape) < 2:
        return False
    if layer.kind is Kind.DENSE:
        return bool(layer.parameters.weights.shape == (source.shape[1], layer.shape[1]))
    if layer.kind is Kind.AFFINE:
        terms = (layer.parameters.weights, layer.parameters.bias)
        is_scalar = all(term is None or term.size == 1 for term in terms)
        return source.shape == layer.shape and (is_scalar or len(layer.shape) in (2, 4))
    return True


class ScaledParameters(Parameters):
    """A layer's parameters under factors that are still being chosen."""

    def __init__(self, layer: Layer, inputs: Array, outputs: Array, factors: Array) -> None:
        self._layer = layer
        self._inputs = inputs
        self._outputs = outputs
        self._factors = factors
        self._cached_for = b""
        self._cached: Array

    @property
    def weights(self) -> Array:
        layer = self._layer
        assert layer.parameters is not None
        inputs, outputs = self._factors[self._inputs], self._factors[self._outputs]
        if layer.kind is Kind.CONSTANT:
            return np.asarray(layer.parameters.weights * outputs.reshape(-1, 1, 1), np.float32)
        if self._cached_for != (key := inputs.tobytes() + outputs.tobytes()):
            weights = grouped(layer, layer.parameters.weights)
            ratios = outputs.reshape(len(weights), -1, 1, 1) / inputs.reshape(len(weights), 1, -1, 1)
            self._cached_for, self._cached = key, ungrouped(layer, (weights * ratios).astype(np.float32))
        return self._cached

    @property
    def bias(self) -> Array | None:
        layer = self._layer
        assert layer.parameters is not None
        if layer.parameters.bias is None:
            return None
        bias = (channel_biases(layer) * self._factors[self._outputs]).astype(np.float32)
        return bias.reshape(along_channels(layer)) if layer.kind is Kind.AFFINE else bias
