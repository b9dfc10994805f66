"""Where `onnx`'s reference operators cannot be trusted with constant folding, and what is used in their place.

Most of them have only the newest meaning of their operator, and some are faulty in the releases that TI pins.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tidlcheck.graph import Array, Node

_MEANING_SINCE = {"Resize": 11, "OneHot": 11, "ConvTranspose": 11, "RoiAlign": 16, "GridSample": 20, "DFT": 20}
"""Before this opset, the operator has other inputs, defaults or results."""
_NUMPY_BROADCASTING_OPSET = 7
_LEGACY_ATTRIBUTES = ("broadcast", "spatial", "is_test")
_UNTRUSTED = frozenset(
    {
        *("Attention", "HammingWindow", "SoftmaxCrossEntropyLoss", "MeanVarianceNormalization", "GroupNormalization"),
        *("AveragePool", "LpPool", "MaxPool", "MaxUnpool", "LRN", "Upsample", "DynamicQuantizeLinear"),
    }
)
"""Their reference operator and ONNX Runtime disagree, for some attributes or in some release."""


def has_sound_reference(node: Node, opset: int, operands: Mapping[str, Array]) -> bool:
    """Whether the reference operator computes what the node means at this opset."""
    if node.op in _UNTRUSTED or opset < _MEANING_SINCE.get(node.op, 0):
        return False
    if opset < _NUMPY_BROADCASTING_OPSET:
        return node.op not in ("PRelu", "Selu") and not any(name in node.attrs for name in _LEGACY_ATTRIBUTES)
    if node.attrs.get("coordinate_transformation_mode") == "align_corners" and node.input(2):
        # The reference operator aligns with a length that it has not rounded down.
        x, scales = operands[node.inputs[0]], operands[node.inputs[2]]
        lengths = [
            x.shape[axis] * scale for axis, scale in zip(node.attrs.get("axes", range(x.ndim)), scales, strict=False)
        ]
        return all(length % 1 == 0 for length in lengths)
    return node.attrs.get("reduction") != "mean"


def _softmax(node: Node, opset: int, x: Array) -> Array:
    """Also LogSoftmax and Hardmax. Before opset 13, they take in every axis from theirs on."""
    axis = node.attrs.get("axis", -1 if opset >= 13 else 1) % x.ndim
    rows = x if opset >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    if node.op == "Hardmax":
        result = np.zeros_like(rows)
        np.put_along_axis(result, np.expand_dims(rows.argmax(axis), axis), 1, axis)
        return result.reshape(x.shape)
    shifted = rows.astype(np.float64) - rows.max(axis, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return np.asarray(np.exp(logarithms) if node.op == "Softmax" else logarithms).reshape(x.shape)


def _batch_norm(node: Node, opset: int, x: Array, *terms: Array) -> Array:
    if node.attrs.get("training_mode") or not node.attrs.get("spatial", 1):
        raise ValueError("it does not apply stored statistics to each channel")
    scale, bias, mean, variance = (term.reshape(-1, *[1] * (x.ndim - 2)) for term in terms)
    return np.asarray((x - mean) / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)) * scale + bias)


def _lp_norm(node: Node, opset: int, x: Array) -> Array:
    length = np.linalg.norm(x, node.attrs.get("p", 2), node.attrs.get("axis", -1), keepdims=True)
    return np.where(length == 0, 0, x / length)


DEFINITIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "Softplus": lambda node, opset, x: np.logaddexp(0, x),
}
"""Each takes the node, the opset and the operands."""
