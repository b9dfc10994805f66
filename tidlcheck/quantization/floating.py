"""The layers in float, as TIDL runs them before it chooses any scale."""

from collections.abc import Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization import operators
from tidlcheck.quantization.functions import evaluate
from tidlcheck.quantization.layers import Kind, Layer

COMBINE = {Kind.ADD: np.add, Kind.MUL: np.multiply, Kind.MAX: np.maximum, Kind.MIN: np.minimum}
_convolvers: WeakKeyDictionary[Layer, operators.Convolver] = WeakKeyDictionary()


def run_float(layer: Layer, inputs: Sequence[Array]) -> Array:
    """For an input layer, `inputs` is what is fed."""
    result = np.asarray(_before_activation(layer, inputs), np.float32).reshape(layer.shape)
    activation = layer.activation
    if activation is None:
        return result
    return result.clip(np.float32(activation.low), np.float32(activation.high))


def _before_activation(layer: Layer, inputs: Sequence[Array]) -> Array:
    kind = layer.kind
    if layer.piece is not None:
        return operators.run_piece(layer, inputs)
    if layer.parameters is not None:
        return _weighted(layer, inputs, layer.parameters.weights, layer.parameters.bias)
    x = inputs[0]
    if layer.function is not None:
        return evaluate(layer.function, x)
    if kind in COMBINE:
        return reduce(COMBINE[kind], inputs)
    if kind is Kind.CONCAT:
        return np.concatenate(inputs, layer.axes[0])
    if kind is Kind.MATMUL:
        return np.asarray(x @ inputs[1])
    if kind is Kind.TRANSPOSE:
        return np.ascontiguousarray(x.transpose(layer.axes))
    if kind is Kind.GLOBAL_POOL:
        return np.asarray(x.reshape(*x.shape[:2], -1).mean(axis=-1))
    if layer.window is not None:
        sums, divisors = operators.window_sums(x, layer.window, layer.shape)
        return sums / divisors.astype(np.float32)
    if kind is Kind.SOFTMAX:
        grown = np.exp(x - x.max(axis=layer.axes, keepdims=True))
        return np.asarray(grown / grown.sum(axis=layer.axes, keepdims=True))
    if kind is Kind.NORMALIZATION:
        centred = x - x.mean(axis=layer.axes, keepdims=True)
        variance = np.square(centred).mean(axis=layer.axes, keepdims=True)
        return np.asarray(centred / np.sqrt(variance + np.float32(layer.epsilon)))
    return x


def _weighted(layer: Layer, inputs: Sequence[Array], weights: Array, bias: Array | None) -> Array:
    if layer.kind is Kind.CONSTANT:
        return weights
    if layer.window is not None:
        if layer not in _convolvers:
            _convolvers[layer] = operators.Convolver(layer, weights)
        return _convolvers[layer](inputs[0], bias)
    result: Array = inputs[0].reshape(-1, len(weights)) @ weights if layer.kind is Kind.DENSE else inputs[0] * weights
    if bias is not None:
        result = result + bias
    return result if layer.slope is None else np.where(result < 0, result * layer.slope, result)
