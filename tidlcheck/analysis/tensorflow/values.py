"""The operators that are folded, in NumPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tidlcheck.errors import ModelError
from tidlcheck.formats.tensorflow.tensors import VALUE_FIELDS
from tidlcheck.graph import Array, Constant, Graph, Node, TensorType, Types
from tidlcheck.graph.tensorflow import IDENTITIES


def _strided_slice(node: Node, x: Array, begin: Array, end: Array, strides: Array) -> Any:
    index: list[Any] = []
    for at, (start, stop, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        ellipsis, new, shrink, from_start, to_end = (node.attrs.get(f"{mask}_mask", 0) >> at & 1 for mask in masks)
        cut = start if shrink else slice(None if from_start else start, None if to_end else stop, step)
        index.append(... if ellipsis else None if new else cut)
    return x[tuple(index)]


def _slice(node: Node, x: Array, begin: Array, sizes: Array) -> Any:
    bounds = zip(begin.tolist(), sizes.tolist(), strict=True)
    return x[tuple(slice(start, None if size == -1 else start + size) for start, size in bounds)]


VIEWS: dict[str, Callable[..., Any]] = {
    "Reshape": lambda node, x, shape: x.reshape(shape.ravel().tolist()),
    "ExpandDims": lambda node, x, axis: np.expand_dims(x, axis.item()),
    "Squeeze": lambda node, x: np.squeeze(x, node.attrs.get("squeeze_dims") or None),
    "Transpose": lambda node, x, order: x.transpose(order.tolist()),
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "BroadcastTo": lambda node, x, shape: np.broadcast_to(x, shape.tolist()),
}
"""They copy nothing, so they also give the shape of a result from a stand-in for the first input."""
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "FloorDiv": np.floor_divide,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Floor": np.floor,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
}
_OTHERS: dict[str, Any] = {
    "Cast": lambda node, x: x,
    "Pack": lambda node, *parts: np.stack(parts, node.attrs.get("axis", 0)),
    "ConcatV2": lambda node, *parts: np.concatenate(parts[:-1], parts[-1].item()),
    "Fill": lambda node, shape, value: np.full(shape.tolist(), value),
    "Prod": lambda node, x, axes: np.prod(x, tuple(axes.ravel().tolist()), keepdims=node.attrs.get("keep_dims", False)),
}
FOLDED = frozenset({*IDENTITIES, "Shape", "Size", *VIEWS, *ELEMENTWISE, *_OTHERS})
MALFORMED = (ValueError, TypeError, IndexError, KeyError, AttributeError, ArithmeticError)
"""What NumPy and the rules here raise on operands or attributes that make no sense."""


def evaluate(
    graph: Graph, node: Node, types: Types, values: Mapping[str, Constant], results: Sequence[TensorType]
) -> list[Constant] | None:
    """The output of a node whose inputs are known, or None if it is not computed here."""
    if node.op not in FOLDED or len(results) != 1 or node.attrs.get("Truncate"):
        return None
    if node.op in IDENTITIES:
        return [values[node.inputs[0]]]
    if results[0].dtype not in VALUE_FIELDS:
        return None
    try:
        with np.errstate(all="ignore"):
            array = np.array(_compute(node, types, values)).astype(results[0].dtype)
    except (*MALFORMED, ModelError):
        return None
    return [Constant.of(array)] if array.shape == results[0].shape else None


def _compute(node: Node, types: Types, values: Mapping[str, Constant]) -> Any:
    if node.op in ("Shape", "Size"):
        shape = types[node.inputs[0]].shape or ()
        return shape if node.op == "Shape" else math.prod(shape)
    operands = [values[name].value() for name in node.inputs]
    if node.op in ELEMENTWISE:
        return ELEMENTWISE[node.op](*operands)
    return (VIEWS.get(node.op) or _OTHERS[node.op])(node, *operands)
