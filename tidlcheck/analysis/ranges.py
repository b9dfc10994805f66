"""What can be said of each tensor's values without running the model: bounds, and infinities and NaN.

A float input of the graph may hold anything. Bounds hold for every value but NaN, up to rounding. An infinite bound
means that none is known. Sums and products of unbounded finite values are taken not to overflow, unlike Exp.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce

import msgspec
import numpy as np
from msgspec.structs import replace

from tidlcheck.analysis.roles import (
    AVERAGES,
    COMPARISONS,
    MOVES,
    PICKS,
    PRODUCTS,
    data_input,
    is_large,
    is_trained_layer,
    role,
)
from tidlcheck.formats.onnx.tensors import dtype_name
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node, Site
from tidlcheck.graph.model import once_per_graph
from tidlcheck.graph.views import clip_bounds

_INF = math.inf
_LARGEST = float(np.finfo(np.float32).max)
_HUGE = 1e30
"""A constant of this size stands in for an infinity, and one more sum or product can make it one."""
_MODERATE = 2.0**12
"""An operand up to this size leaves the digits of a trained layer's output in a sum."""
_HIGHEST_SAFE_POWER = 4
_LARGEST_SCANNED = 2**22
_FLOAT_TYPES = (1, 11)
"""ONNX's numbers for float32 and float64."""


class Risk(IntEnum):
    """Whether a tensor can hold infinities, or NaN."""

    NEVER = 0
    BEHIND_TRAINED_LAYER = 1
    """Only if a trained layer was fed them, or overflowed."""
    POSSIBLE = 2


class Range(msgspec.Struct, frozen=True):
    """What is known of a tensor's values. By default, nothing."""

    low: float = -_INF
    high: float = _INF
    infinity: Risk = Risk.POSSIBLE
    nan: Risk = Risk.POSSIBLE
    is_activation: bool = False
    """Whether it follows smoothly from a trained layer, so that it meets no given value but by chance."""

    @property
    def non_finite(self) -> Risk:
        return max(self.infinity, self.nan)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high


class Ranges:
    """The Range of every tensor of one graph, by name. Constants are read when they are first asked for."""

    def __init__(self, graph: Graph) -> None:
        self._constants = graph.constants
        self._known = {name: _of_type(graph.stored.get(name, UNKNOWN).dtype) for name in graph.inputs}
        for node in graph.nodes:
            if node.output in graph.constants:
                continue
            result = _fused(node, _result(Site(graph, node, {}), self))
            is_split = node.op.upper().startswith(("SPLIT", "UNPACK")) or node.op in ("RNN", "GRU", "LSTM")
            self._known.update(dict.fromkeys(node.outputs if is_split else node.outputs[:1], result))

    def __getitem__(self, tensor: str) -> Range:
        if tensor not in self._known and tensor in self._constants:
            self._known[tensor] = _of_constant(self._constants[tensor])
        return self._known.get(tensor, Range())


@once_per_graph
def value_ranges(graph: Graph) -> Ranges:
    """One pass over the nodes, which reads no large weights."""
    return Ranges(graph)


@once_per_graph
def non_negative_tensors(graph: Graph) -> frozenset[str]:
    """The computed tensors that hold no negative value, whatever the float inputs."""
    ranges = value_ranges(graph)
    return frozenset(name for name in graph.producers if name not in graph.constants and ranges[name].low >= 0)


def _finite(low: float, high: float) -> Range:
    return Range(low, high, Risk.NEVER, Risk.NEVER)


def _of_type(dtype: str | None) -> Range:
    if dtype == "bool":
        return _finite(0, 1)
    if dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"):
        limits = np.iinfo(dtype)
        return _finite(float(limits.min), float(limits.max))
    return Range()


def _of_constant(constant: Constant) -> Range:
    is_number = constant.dtype in ("float16", "float32", "float64") or _of_type(constant.dtype) != Range()
    if not is_number or constant.size > _LARGEST_SCANNED:
        return Range()
    if not constant.size:
        return _finite(0, 0)
    values = constant.value()
    low, high = float(values.min()), float(values.max())
    if math.isnan(low):
        return Range()
    return Range(low, high, Risk.POSSIBLE if max(-low, high) == _INF else Risk.NEVER, Risk.NEVER)


def _union(parts: Sequence[Range]) -> Range:
    return Range(
        min(part.low for part in parts),
        max(part.high for part in parts),
        max(part.infinity for part in parts),
        max(part.nan for part in parts),
        all(part.is_activation for part in parts),
    )


def _bounded(like: Range, low: float, high: float) -> Range:
    """`like` with other bounds. Finite ones rule infinities out, and those beyond float32 let them in."""
    low = -_INF if math.isnan(low) else low
    high = _INF if math.isnan(high) else high
    if max(-low, high) <= _LARGEST:
        return replace(like, low=low, high=high, infinity=Risk.NEVER)
    overflows = any(_LARGEST < abs(bound) < _INF for bound in (low, high))
    infinity = Risk.POSSIBLE if overflows else like.infinity
    low = -_INF if low < -_LARGEST else min(low, _LARGEST)
    high = _INF if high > _LARGEST else max(high, -_LARGEST)
    return replace(like, low=low, high=high, infinity=infinity)


def _mixed(*operands: Range) -> Range:
    """Arithmetic on these operands, without bounds. Infinities can cancel to NaN in it."""
    whole = _union(operands)
    infinity = Risk.POSSIBLE if any(map(_is_huge, operands)) else whole.infinity
    is_kept = all(one.is_activation or one.magnitude <= _MODERATE for one in operands)
    is_activation = is_kept and any(one.is_activation for one in operands)
    return Range(-_INF, _INF, infinity, whole.non_finite, is_activation)


def _is_huge(x: Range) -> bool:
    return any(_HUGE <= abs(bound) < _INF for bound in (x.low, x.high))


def _add(x: Range, y: Range) -> Range:
    return _bounded(_mixed(x, y), x.low + y.low, x.high + y.high)


def _negated(x: Range) -> Range:
    return replace(x, low=-x.high, high=-x.low)


def _absolute(x: Range) -> Range:
    return replace(x, low=max(x.low, -x.high, 0.0), high=x.magnitude)


def _multiply(x: Range, y: Range) -> Range:
    corners = [one * other if one and other else 0.0 for one in (x.low, x.high) for other in (y.low, y.high)]
    return _bounded(_mixed(x, y), min(corners), max(corners))


def _inverse(x: Range) -> Range:
    if x.holds_zero:
        # A zero may carry either sign, but one that was computed from values of one sign has theirs.
        return replace(x, low=0.0 if x.low == 0 else -_INF, high=_INF, infinity=Risk.POSSIBLE)
    return _bounded(x, 1 / x.high, 1 / x.low)


def _divide(x: Range, y: Range) -> Range:
    return _multiply(x, _inverse(y))


def _maximum(x: Range, y: Range) -> Range:
    return _bounded(_union([x, y]), max(x.low, y.low), max(x.high, y.high))


def _minimum(x: Range, y: Range) -> Range:
    return _negated(_maximum(_negated(x), _negated(y)))


def _clipped(x: Range, low: float, high: float) -> Range:
    """Zero is the one plateau that a different rounding keeps."""
    result = _bounded(x, min(max(x.low, low), high), min(max(x.high, low), high))
    return replace(result, is_activation=x.is_activation and low in (0, -_INF) and high == _INF)


def _rising(function: Callable[[float], float], x: Range) -> Range:
    with np.errstate(all="ignore"):
        return _bounded(x, float(function(x.low)), float(function(x.high)))


def _from_zero_on(function: Callable[[float], float], x: Range) -> Range:
    """A rising function that gives NaN below zero."""
    nan = Risk.POSSIBLE if x.low < 0 else x.nan
    return _rising(function, replace(x, low=max(x.low, 0.0), high=max(x.high, 0.0), nan=nan))


def _exp(x: Range) -> Range:
    return _rising(np.exp, replace(x, infinity=Risk.POSSIBLE))


def _log(x: Range) -> Range:
    return _from_zero_on(np.log, replace(x, infinity=Risk.POSSIBLE) if x.low <= 0 else x)


def _power(x: Range, exponent: Range) -> Range:
    power = exponent.low
    if power != exponent.high or not math.isfinite(power):
        return Range(0.0 if x.low >= 0 else -_INF)
    if power < 0:
        return _inverse(_power(x, _negated(exponent)))
    if power > _HIGHEST_SAFE_POWER:
        x = replace(x, infinity=Risk.POSSIBLE)
    if power % 2 == 1:
        return _rising(lambda value: np.power(value, power), x)
    return _from_zero_on(lambda value: np.power(value, power), x if power % 2 else _absolute(x))


def _gated(x: Range) -> Range:
    """`x` times a gate between 0 and 1."""
    return _multiply(x, _finite(0, 1))


def _stepped(x: Range) -> Range:
    return replace(x, low=float(np.floor(x.low)), high=float(np.ceil(x.high)), is_activation=False)


def _wave(x: Range) -> Range:
    return Range(-1, 1, Risk.NEVER, x.non_finite, x.is_activation)


def _exponential_unit(x: Range, most: float) -> Range:
    """As Elu and its relatives, whose slope and floor are at most `most`."""
    return _bounded(x, 0.0 if x.low >= 0 else -most, max(x.high, 0.0) * most)


_UNARY: dict[str, Callable[[Range], Range]] = {
    "Abs": _absolute,
    "Neg": _negated,
    "Exp": _exp,
    "Log": _log,
    "Reciprocal": _inverse,
    "Sqrt": lambda x: _from_zero_on(np.sqrt, x),
    "Rsqrt": lambda x: _inverse(_from_zero_on(np.sqrt, x)),
    "Relu": lambda x: _clipped(x, 0, _INF),
    "Relu6": lambda x: _clipped(x, 0, 6),
    "RELU_0_TO_1": lambda x: _clipped(x, 0, 1),
    "RELU_N1_TO_1": lambda x: _clipped(x, -1, 1),
    "Sigmoid": lambda x: _rising(lambda value: 1 / (1 + np.exp(-value)), x),
    "Softplus": lambda x: _rising(lambda value: np.logaddexp(0, value), x),
    "Tanh": lambda x: _rising(np.tanh, x),
    "Atan": lambda x: _rising(np.arctan, x),
    "Asinh": lambda x: _rising(np.arcsinh, x),
    "Erf": lambda x: _rising(math.erf, x),
    "HardSigmoid": lambda x: Range(0, 1, Risk.NEVER, x.non_finite),
    "Sign": lambda x: Range(-1, 1, Risk.NEVER, x.nan),
    "Softmax": lambda x: replace(_wave(x), low=0.0),
    "LogSoftmax": lambda x: _bounded(_mixed(x), -_INF, 0),
    **dict.fromkeys(("Sin", "Cos", "Softsign", "LpNormalization"), _wave),
    **dict.fromkeys(("Floor", "Ceil", "Round"), _stepped),
    **dict.fromkeys(("HardSwish", "Gelu", "Mish", "Swish", "ThresholdedRelu", "Trilu"), _gated),
}
_BINARY: dict[str, Callable[[Range, Range], Range]] = {
    "Add": _add,
    "Sum": _add,
    "Sub": lambda x, y: _add(x, _negated(y)),
    "Mul": _multiply,
    "Div": _divide,
    "Pow": _power,
    "Max": _maximum,
    "Min": _minimum,
    "PRelu": lambda x, slope: x if x.low >= 0 else _add(_UNARY["Relu"](x), _multiply(_clipped(x, -_INF, 0), slope)),
}
_BOOLEAN = COMPARISONS | {"Not", "And", "Or", "Xor", "IsNaN", "IsInf", "Hardmax"}
_INDICES = frozenset({"ArgMax", "ArgMin", "Shape", "Size", "NonZero", "NonMaxSuppression"})
_SUMS = frozenset({"ReduceSum", "CumSum"})
_LENGTHS = frozenset({"ReduceL1", "ReduceL2", "ReduceSumSquare", "LpPool", "GlobalLpPool"})
_WITHOUT_POLES = PRODUCTS | {
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization"),
    *("MeanVarianceNormalization", "LRN", "GridSample", "RoiAlign", "ReduceLogSumExp", "Shrink", "Mean", "Col2Im"),
    *("Scatter", "ScatterElements", "ScatterND", "DeformConv", "Attention", "RNN", "GRU", "LSTM", "Resize"),
}
"""Finite operands of an ordinary size give a finite result."""


def _result(site: Site, ranges: Ranges) -> Range:
    """The Range of a node's first output."""
    graph, node = site.graph, site.node
    kind = role(graph, node)
    if kind in _BOOLEAN:
        return _finite(0, 1)
    if kind in _INDICES:
        return _finite(0, 2.0**63)
    if is_trained_layer(graph, node):
        return _trained(site, ranges)
    if kind == "DequantizeLinear":
        return _finite(-_INF, _INF)
    x = ranges[data_input(graph, node)]
    if kind in MOVES or kind in PICKS or kind == "TopK":
        return x
    if kind == "HardSigmoid" and node.attrs.get("alpha") == 0 and node.attrs.get("beta") == 1:
        return Range(1, 1, Risk.NEVER, x.non_finite)
    if kind in _UNARY:
        return _UNARY[kind](x)
    if kind == "Mul" and node.input(0) == node.input(1):
        return _power(x, _finite(2, 2))
    if kind in _BINARY and node.inputs:
        return reduce(_BINARY[kind], (ranges[name] for name in node.inputs))
    return _of_layer(site, kind, x, ranges)


def _of_layer(site: Site, kind: str, x: Range, ranges: Ranges) -> Range:
    """For the operators whose result depends on their attributes."""
    node, is_onnx = site.node, site.graph.format == "onnx"
    if kind == "Concat" and node.inputs:
        return _union([ranges[name] for name in (node.inputs[:-1] if node.op == "ConcatV2" else node.inputs)])
    if kind == "Where" and len(node.inputs) == 3:
        return _union([ranges[name] for name in node.inputs[1:]])
    if kind == "Clip":
        low, high = clip_bounds(site)
        if low is not None and high is not None:
            return _clipped(x, low, high)
        return _union([ranges[name] for name in node.reads])
    if kind == "Pad":
        filling = ranges[node.input(2)] if node.input(2) else _constant(site.attr("value", 0))
        return replace(_union([x, filling]), is_activation=x.is_activation and filling.magnitude == 0)
    if kind == "LeakyRelu":
        return _BINARY["PRelu"](x, _constant(site.attr("alpha", 0.01 if is_onnx else 0.2)))
    if kind in ("Elu", "Selu", "Celu") and min(site.attr("alpha", 1), site.attr("gamma", 1)) > 0:
        return _exponential_unit(x, max(site.attr("alpha", 2), 1) * max(site.attr("gamma", 2), 1))
    if kind == "Cast":
        return x if is_onnx and site.attr("to") in _FLOAT_TYPES else _of_cast(site, x)
    is_plain_resize = site.attr("mode") != "cubic" and not site.attr("extrapolation_value")
    if kind in AVERAGES or (kind == "Resize" and is_plain_resize):
        # Padding counts as zeros.
        return _bounded(_mixed(x), min(x.low, 0.0), max(x.high, 0.0))
    if kind in _SUMS or kind in _LENGTHS:
        return _unbounded([x], 0.0 if x.low >= 0 or kind in _LENGTHS else -_INF)
    if kind in _WITHOUT_POLES:
        return _unbounded(_operands(site, ranges))
    return Range()


def _constant(value: float) -> Range:
    return _of_constant(Constant.of(np.array(value, np.float64)))


def _of_cast(site: Site, x: Range) -> Range:
    if site.graph.format != "onnx":
        return Range(infinity=x.infinity, nan=x.nan)
    return _of_type(dtype_name(site.attr("to", 0)))


def _operands(site: Site, ranges: Ranges) -> list[Range]:
    """Those of a layer, but for large weights, which are taken to be finite."""
    constants = site.graph.constants
    return [ranges[name] for name in site.node.reads if name not in constants or not is_large(constants[name])]


def _unbounded(operands: Sequence[Range], low: float = -_INF) -> Range:
    """A sum of many terms."""
    whole = _mixed(*operands) if operands else _finite(0, 0)
    return replace(whole, low=low, high=_INF)


def _trained(site: Site, ranges: Ranges) -> Range:
    computed = [ranges[name] for name in site.node.reads if name not in site.graph.constants]
    if all(not operand.non_finite and operand.magnitude < _HUGE for operand in computed):
        # Learnt weights are far too small to make these overflow.
        return Range(infinity=Risk.NEVER, nan=Risk.NEVER, is_activation=True)
    return Range(infinity=Risk.BEHIND_TRAINED_LAYER, nan=Risk.BEHIND_TRAINED_LAYER, is_activation=True)


def _fused(node: Node, result: Range) -> Range:
    """After a TFLite node's fused activation."""
    activation = node.attrs.get("fused_activation_function", "NONE")
    if activation == "NONE":
        return result
    name = {"RELU": "Relu", "RELU6": "Relu6", "TANH": "Tanh"}.get(activation, activation)
    return _UNARY[name](result) if name in _UNARY else Range()
