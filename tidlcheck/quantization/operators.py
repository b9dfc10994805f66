"""The heavy arithmetic, done by ONNX Runtime one operator at a time.

Weights are fed as inputs, so a session serves every layer with the same window, in every pass and for every model.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Array, Constant, Graph, Shape, TensorType
from tidlcheck.graph.model import once_per_graph
from tidlcheck.graph.views import Window
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.runtimes.onnx import Session
from tidlcheck.runtimes.session import Runner, loadable, open_session

_OPSET = 13
_BYTE = 256
_LARGE_DEPTHWISE = 16_000
"""Output values, from which a session of its own pays."""


def _open(op: str, count: int, attributes: Mapping[str, Any], stored: Sequence[Array] = ()) -> Session:
    """Of one node with `count` inputs to feed, and then the stored ones."""
    names = tuple(map(str, range(count + len(stored))))
    node = make_node(op, names, ["result"], **attributes)
    constants = {name: Constant.of(values) for name, values in zip(names[count:], stored, strict=True)}
    types = dict.fromkeys((*names[:count], "result"), TensorType("float32"))
    graph = Graph((node,), names[:count], ("result",), constants, types, {"": _OPSET}, native=onnx.ModelProto())
    return Session(loadable(graph), optimize=bool(stored), is_brief=True)


@lru_cache(maxsize=256)
def _shared_session(op: str, count: int, attributes: tuple[tuple[str, Any], ...]) -> Session:
    return _open(op, count, dict(attributes))


def _run(op: str, inputs: Sequence[Array], **attributes: Any) -> Array:
    session = _shared_session(op, len(inputs), tuple(attributes.items()))
    return session.run({str(at): values for at, values in enumerate(inputs)})["result"]


def erf(values: Array) -> Array:
    return _run("Erf", [values])


class Convolver:
    """A layer's convolution with given weights, in float32.

    On integers that is exact while the sums stay below 2^24, as those of 8-bit layers do in practice.
    """

    def __init__(self, layer: Layer, weights: Array) -> None:
        assert layer.window is not None
        self._window = window = layer.window
        self._shape = layer.shape
        self._is_transposed = layer.kind is Kind.DECONVOLUTION
        self._weights = weights
        self._attributes = {
            "strides": window.strides,
            "dilations": window.dilations,
            "pads": window.pads,
            "group": layer.group,
        }
        self._own_session = None
        if layer.is_depthwise and math.prod(layer.shape) >= _LARGE_DEPTHWISE:
            # The runtime's depthwise kernel is five times as fast as its general one, and takes only stored weights.
            self._own_session = _open("Conv", 1, self._attributes, [weights])

    def __call__(self, values: Array, bias: Array | None = None) -> Array:
        if self._own_session is not None:
            result = self._own_session.run({"0": values})["result"]
            if bias is not None:
                result += bias.reshape(-1, *[1] * len(self._window.kernel))
            return result
        inputs = [values, self._weights] if bias is None else [values, self._weights, bias]
        if not self._is_transposed:
            return _run("Conv", inputs, **self._attributes)
        window = self._window
        axes = zip(values.shape[2:], window.strides, window.extent, window.begin, window.end, strict=True)
        plain = [stride * (size - 1) + extent - begin - end for size, stride, extent, begin, end in axes]
        extra = tuple(wanted - size for wanted, size in zip(self._shape[2:], plain, strict=True))
        return _run("ConvTranspose", inputs, output_padding=extra, **self._attributes)


def split_bytes(integers: Array) -> tuple[Array, Array]:
    """16-bit integers as high x 256 + low, with the low part between -128 and 128."""
    high = np.rint(integers * np.float32(1 / _BYTE))
    return high, integers - high * np.float32(_BYTE)


def wide_convolver(layer: Layer, weights: Array, is_input_wide: bool) -> Callable[[Array], Array]:
    """The exact sums of a 16-bit layer, in float64. ONNX Runtime has no such Conv, so it convolves byte by byte."""
    window = layer.window
    assert window is not None
    is_pointwise = set(window.kernel + window.strides) == {1} and not any(window.pads)
    if is_pointwise and layer.group == 1 and layer.kind is Kind.CONVOLUTION:
        matrix = weights.reshape(len(weights), -1).astype(np.float64)
        return lambda x: (matrix @ x.reshape(*x.shape[:2], -1).astype(np.float64)).reshape(layer.shape)
    by_high, by_low = (Convolver(layer, half) for half in split_bytes(weights))

    def convolve_byte(values: Array) -> Array:
        total = np.multiply(by_high(values), _BYTE, dtype=np.float64)
        total += by_low(values)
        return np.asarray(total)

    def convolve_word(values: Array) -> Array:
        high, low = map(convolve_byte, split_bytes(values))
        high *= _BYTE
        high += low
        return high

    return convolve_word if is_input_wide else convolve_byte


def window_sums(values: Array, window: Window, shape: Shape) -> tuple[Array, Array]:
    """The sum in each window of a pool, and TIDL's divisor: it counts the pads at the start, and not at the end."""
    sizes, count = values.shape[2:], len(window.kernel)
    divisors, end = np.ones((), np.int64), []
    for size, out, kernel, stride, begin in zip(
        sizes, shape[2:], window.kernel, window.strides, window.begin, strict=True
    ):
        starts = np.arange(out) * stride
        divisors = np.multiply.outer(divisors, np.minimum(starts + kernel, size + begin) - starts)
        end.append(max(int(starts[-1]) + kernel - size - begin, 0))
    planes, ones = values.reshape(-1, 1, *sizes), np.ones((1, 1, *window.kernel), np.float32)
    sums = _run("Conv", [planes, ones], strides=window.strides, pads=(*window.begin, *end))
    kept = tuple(slice(size) for size in (len(sums), 1, *shape[-count:]))
    return sums[kept].reshape(shape), np.maximum(divisors, 1)


@once_per_graph
def session_of(piece: Graph) -> Runner:
    if piece.format == "onnx" and len(piece.nodes) == 1 and piece.nodes[0].op not in ("Loop", "If", "Scan"):
        return Session(loadable(piece), is_brief=not piece.functions)
    return open_session(loadable(piece))


def run_piece(layer: Layer, inputs: Sequence[Array]) -> Array:
    piece = layer.piece
    assert piece is not None
    results = session_of(piece).run(dict(zip(piece.inputs, inputs, strict=True)))
    return np.asarray(results[piece.outputs[0]], np.float32)
