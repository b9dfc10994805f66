"""The heavy arithmetic, done by ONNX Runtime one operator at a time.

Weights are fed as inputs, so a session serves every layer with the same window, in every pass and for every model.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Array, Graph, Shape, TensorType
from tidlcheck.graph.model import once_per_graph
from tidlcheck.graph.views import Window
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.runtimes.onnx import Session
from tidlcheck.runtimes.session import Runner, loadable, open_session

_OPSET = 13
_BYTE = 256


@lru_cache(maxsize=256)
def _session(op: str, input_count: int, attributes: tuple[tuple[str, Any], ...] = ()) -> Session:
    inputs = tuple(map(str, range(input_count)))
    node = make_node(op, inputs, ["result"], **dict(attributes))
    types = dict.fromkeys((*inputs, "result"), TensorType("float32"))
    return Session(loadable(Graph((node,), inputs, ("result",), {}, types, {"": _OPSET}, native=onnx.ModelProto())))


def _run(op: str, inputs: Sequence[Array], **attributes: Any) -> Array:
    session = _session(op, len(inputs), tuple(attributes.items()))
    return session.run({str(at): values for at, values in enumerate(inputs)})["result"]


def erf(values: Array) -> Array:
    return _run("Erf", [values])


def convolve(layer: Layer, values: Array, weights: Array, bias: Array | None = None) -> Array:
    """In float32. On integers that is exact while the sums stay below 2^24, as those of 8-bit layers do in practice."""
    window = layer.window
    assert window is not None
    inputs = [values, weights] if bias is None else [values, weights, bias]
    shared = {"strides": window.strides, "dilations": window.dilations, "pads": window.pads, "group": layer.group}
    if layer.kind is Kind.CONVOLUTION:
        return _run("Conv", inputs, **shared)
    axes = zip(values.shape[2:], layer.shape[2:], window.strides, window.extent, window.begin, window.end, strict=True)
    extra = tuple(out - (stride * (n - 1) + extent - begin - end) for n, out, stride, extent, begin, end in axes)
    return _run("ConvTranspose", inputs, output_padding=extra, **shared)


def split_bytes(integers: Array) -> tuple[Array, Array]:
    """16-bit integers as high x 256 + low, with the low part between -128 and 128."""
    high = np.rint(integers * np.float32(1 / _BYTE))
    return high, integers - high * np.float32(_BYTE)


def convolve_wide(layer: Layer, values: Array, weights: tuple[Array, Array], is_input_wide: bool) -> Array:
    """The exact sums of a 16-bit layer, in float64. ONNX Runtime has no such Conv, so it convolves byte by byte."""
    total = np.zeros(layer.shape, np.float64)
    parts = zip(split_bytes(values), (_BYTE, 1), strict=True) if is_input_wide else [(values, 1)]
    for part, factor in parts:
        high, low = (convolve(layer, part, half) for half in weights)
        high *= np.float32(factor * _BYTE)
        low *= np.float32(factor)
        total += high
        total += low
    return total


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
    return open_session(loadable(piece))


def run_piece(layer: Layer, inputs: Sequence[Array]) -> Array:
    piece = layer.piece
    assert piece is not None
    results = session_of(piece).run(dict(zip(piece.inputs, inputs, strict=True)))
    return np.asarray(results[piece.outputs[0]], np.float32)
