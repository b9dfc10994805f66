"""Back-propagation through a subgraph's layers, which tells how much an error in each tensor matters at the outputs.

The outputs get random signs as their gradient, scaled so that the expected square of (gradient . error) is the ratio of
noise to signal that the error causes. One backward pass so serves all layers. It only guides choices that the simulator
then judges, so a layer whose derivative is awkward gets a rough one.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from tidlcheck.compare.scales import channel_groups
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Shape
from tidlcheck.graph.views import Window
from tidlcheck.quantization import operators
from tidlcheck.quantization.execution import walk
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.functions import evaluate
from tidlcheck.quantization.layers import Kind, Layer, Subgraph

_STEP = 1 / 256
"""For a table's slope."""
_WITHOUT_GRADIENT = frozenset({Kind.INPUT, Kind.CONSTANT, Kind.INDICES})


class FloatRun:
    """One frame through a subgraph in float, with every tensor kept."""

    def __init__(self, subgraph: Subgraph, inputs: Frame) -> None:
        self.subgraph = subgraph
        self.before_activation: dict[Layer, Array] = {}
        self.values = {layer: values for layer, _, values in walk(subgraph, inputs, self._run)}

    def _run(self, layer: Layer, inputs: Sequence[Array]) -> Array:
        if layer.activation is None:
            self.before_activation[layer] = run_float(layer, inputs)
            return self.before_activation[layer]
        values = self.before_activation[layer] = run_float(dataclasses.replace(layer, activation=None), inputs)
        return np.clip(values, np.float32(layer.activation.low), np.float32(layer.activation.high))

    def gradients(self, seed: int) -> Iterator[tuple[Layer, Array, Array]]:
        """From the last layer back: each with the gradient at its output, and that before its Relu or Clip."""
        random = np.random.RandomState(seed)
        pending: dict[Layer, Array] = {}
        for layer in self.subgraph.layers:
            if layer in self.subgraph.last_layers:
                signs = random.choice([-1.0, 1.0], layer.shape)
                pending[layer] = (signs / _sizes(self.values[layer])).astype(np.float32)
        for layer in reversed(self.subgraph.layers):
            outer = inner = pending.pop(layer) if layer in pending else np.zeros(layer.shape, np.float32)
            if layer.activation is not None:
                inner = outer * (self.values[layer] == self.before_activation[layer])
            yield layer, outer, inner
            if layer.kind in _WITHOUT_GRADIENT:
                continue
            sources = self.subgraph.sources(layer)
            with np.errstate(all="ignore"):
                parts = _backward(layer, inner, [self.values[one] for one in sources], self.before_activation[layer])
            for source, part in zip(sources, parts, strict=False):
                part = part.reshape(source.shape)
                pending[source] = pending[source] + part if source in pending else part


def _sizes(values: Array) -> Array:
    """The norm of an output. Where it has parts of different size, such as boxes and scores, each has its own."""
    values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    sizes = np.full(values.shape, np.linalg.norm(values) or 1.0)
    for part in channel_groups(values[None]):
        if size := np.linalg.norm(values.take(part.indices, part.axis)):
            np.moveaxis(sizes, part.axis, 0)[list(part.indices)] = size
    return sizes


def taps(window: Window, positions: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each place in the kernel, with the part of the padded input that it meets at so many positions."""
    for tap in itertools.product(*map(range, window.kernel)):
        axes = zip(tap, window.dilations, window.strides, positions, strict=True)
        cuts = (slice(at * dilation, at * dilation + stride * count, stride) for at, dilation, stride, count in axes)
        yield tap, (slice(None), slice(None), *cuts)


def padded(values: Array, window: Window) -> Array:
    """With room to spare at the end, for a window that overhangs."""
    ends = (end + stride for end, stride in zip(window.end, window.strides, strict=True))
    return np.pad(values, [(0, 0), (0, 0), *zip(window.begin, ends, strict=True)])


def _backward(layer: Layer, gradient: Array, inputs: Sequence[Array], result: Array) -> Sequence[Array]:
    kind, x = layer.kind, inputs[0]
    if layer.window is not None:
        return [
            _through_deconvolution(layer, gradient, x)
            if kind is Kind.DECONVOLUTION
            else _through_window(layer, gradient, x)
        ]
    if layer.parameters is not None:
        weights = layer.parameters.weights
        if kind is Kind.DENSE:
            return [gradient.reshape(-1, weights.shape[1]) @ weights.T]
        if layer.slope is not None:
            gradient = np.where(x < 0, gradient * layer.slope, gradient)
        return [_summed_to(gradient * weights, x.shape)]
    if layer.function is not None:
        slope = (evaluate(layer.function, x + np.float32(_STEP)) - result) / np.float32(_STEP)
        return [gradient * np.where(np.isfinite(slope), slope, np.float32(0))]
    if kind is Kind.ADD:
        return [_summed_to(gradient, one.shape) for one in inputs]
    if kind is Kind.MUL:
        others = ([*inputs[:at], *inputs[at + 1 :]] for at in range(len(inputs)))
        return [
            _summed_to(reduce(np.multiply, rest, gradient), one.shape) for one, rest in zip(inputs, others, strict=True)
        ]
    if kind in (Kind.MAX, Kind.MIN):
        return [_summed_to(gradient * (one == result), one.shape) for one in inputs]
    if kind is Kind.CONCAT:
        axis = layer.axes[0]
        return np.split(gradient, np.cumsum([one.shape[axis] for one in inputs])[:-1], axis)
    if kind is Kind.MATMUL:
        return _through_product(gradient, x, inputs[1])
    if kind is Kind.GLOBAL_POOL:
        per_channel = gradient.reshape(x.shape[:2] + (1,) * (x.ndim - 2))
        return [np.broadcast_to(per_channel / np.float32(layer.pooled), x.shape)]
    if kind is Kind.SOFTMAX:
        return [result * (gradient - (gradient * result).sum(layer.axes, keepdims=True))]
    if kind is Kind.NORMALIZATION:
        centred = gradient - gradient.mean(layer.axes, keepdims=True)
        centred -= result * (gradient * result).mean(layer.axes, keepdims=True)
        return [centred / np.sqrt(x.var(layer.axes, keepdims=True) + np.float32(layer.epsilon))]
    if kind is Kind.TRANSPOSE:
        return [gradient.transpose(np.argsort(layer.axes))]
    if kind is Kind.RESHAPE:
        return [gradient]
    return [_through_selection(layer, gradient, inputs)]


def _summed_to(gradient: Array, shape: Shape) -> Array:
    """Undoes a broadcast."""
    if gradient.size == math.prod(shape):
        return gradient
    full = (1,) * (gradient.ndim - len(shape)) + shape
    return np.asarray(gradient.sum(tuple(axis for axis, size in enumerate(full) if size == 1)))


def _through_product(gradient: Array, left: Array, right: Array) -> Sequence[Array]:
    left = left[None] if left.ndim == 1 else left
    right = right[:, None] if right.ndim == 1 else right
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    gradient = gradient.reshape(*batch, left.shape[-2], right.shape[-1])
    return [
        _summed_to(gradient @ right.swapaxes(-1, -2), left.shape),
        _summed_to(left.swapaxes(-1, -2) @ gradient, right.shape),
    ]


def _through_window(layer: Layer, gradient: Array, x: Array) -> Array:
    """Of a convolution or an average pool."""
    window, group = layer.window, layer.group
    assert window is not None
    total = padded(np.zeros_like(x), window)
    for tap, part in taps(window, layer.shape[2:]):
        if layer.parameters is None:
            total[part] += gradient / np.float32(math.prod(window.kernel))
            continue
        at_tap: tuple[slice | int, ...] = (slice(None), slice(None), *tap)
        weights = layer.parameters.weights[at_tap]
        if layer.is_depthwise:
            total[part] += gradient * weights.reshape(-1, *(1,) * len(tap))
            continue
        weights = np.ascontiguousarray(weights).reshape(group, -1, weights.shape[1]).swapaxes(1, 2)
        total[part] += (weights @ gradient.reshape(len(x), group, weights.shape[2], -1)).reshape(total[part].shape)
    inside = (slice(begin, begin + size) for begin, size in zip(window.begin, x.shape[2:], strict=True))
    return total[(slice(None), slice(None), *inside)]


def _through_deconvolution(layer: Layer, gradient: Array, x: Array) -> Array:
    assert layer.parameters is not None
    reverse = dataclasses.replace(layer, kind=Kind.CONVOLUTION, shape=x.shape)
    result = operators.Convolver(reverse, layer.parameters.weights)(np.ascontiguousarray(gradient))
    return np.asarray(result[tuple(map(slice, x.shape))])


def _through_selection(layer: Layer, gradient: Array, inputs: Sequence[Array]) -> Array:
    """Each result is taken to be one element of the first input. Running the layer on their numbers shows which."""
    x = inputs[0]
    if layer.kind in (Kind.MOVE, Kind.SLICE, Kind.MAX_POOL, Kind.LINEAR_RESIZE):
        numbers = np.arange(1, x.size + 1, dtype=np.float32).reshape(x.shape)
        chosen = np.clip(operators.run_piece(layer, [numbers, *inputs[1:]]), 0, x.size).astype(np.intp).ravel()
        return np.bincount(chosen, gradient.ravel(), x.size + 1)[1:].astype(np.float32)
    return np.resize(gradient, x.size)


def by_channel(values: Array) -> Array:
    """As a matrix with a row for each index of axis 1."""
    if values.ndim < 2:
        return values.reshape(1, -1)
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def channel_products(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", by_channel(first), by_channel(second)), np.float64)
