"""The values of nodes whose inputs are known, from `onnx`'s reference operators."""

import math
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from tidlcheck.analysis.definitions import DEFINITIONS, has_sound_reference
from tidlcheck.formats.onnx.nodes import has_nested_graphs, node_to_proto
from tidlcheck.graph import UNKNOWN, Array, Constant, Graph, Node, Site, TensorType, Types
from tidlcheck.graph.views import cuts

_RANDOM = frozenset(
    {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli", "Dropout"}
)
# TIDL reads quantised weights through these, and takes its ranges from them.
_KEPT = frozenset({"QuantizeLinear", "DequantizeLinear"})
_ONLY_RESHAPE = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Flatten"})
_AS_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal, "Where": np.where,
    "Sqrt": np.sqrt, "Ceil": np.ceil, "Floor": np.floor, "Neg": np.negative, "Not": np.logical_not,
}  # fmt: skip
_NUMPY_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
)


def is_foldable(node: Node, types: Types, values: Container[str]) -> bool:
    """Whether the node gives the same outputs on every run, and they can be computed from `values`."""
    if node.domain or node.op in _RANDOM or node.op in _KEPT or has_nested_graphs(node):
        return False
    if node.op in ("Shape", "Size"):
        return types.get(node.input(0), UNKNOWN).shape is not None
    return all(name in values for name in node.reads)


def evaluate(
    graph: Graph, node: Node, types: Types, values: Mapping[str, Constant], results: Sequence[TensorType]
) -> list[Constant] | None:
    """The outputs of a foldable node whose result types are known, or None if they cannot be computed."""
    if node.op == "Identity":
        return [values[node.input(0)]]
    dtypes = [result.dtype for result in results] + [values[name].dtype for name in node.reads if name in values]
    if not _NUMPY_TYPES.issuperset(dtypes):
        return None
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            arrays = _compute(graph, node, types, values, results[0])
            arrays = [np.asarray(array, result.dtype) for array, result in zip(arrays, results, strict=True)]
    except Exception:  # The reference operators raise all sorts of errors; the node then simply stays.
        return None
    if any(result.shape not in (None, array.shape) for array, result in zip(arrays, results, strict=True)):
        return None
    return [Constant.of(array) for array in arrays]


def _compute(graph: Graph, node: Node, types: Types, values: Mapping[str, Constant], result: TensorType) -> list[Array]:
    if node.op in ("Shape", "Size"):
        shape = types[node.input(0)].shape or ()
        part = shape[node.attrs.get("start") : node.attrs.get("end")]
        return [np.array(part if node.op == "Shape" else math.prod(shape))]
    operands = {name: values[name].value() for name in node.reads}
    first = operands.get(node.input(0), np.empty(0))
    # The everyday steps of a shape computation, which spare the import of all the reference operators.
    if node.op in _ONLY_RESHAPE and result.shape is not None:
        return [first.reshape(result.shape)]
    if node.op == "Cast":
        return [first]
    if node.op == "Gather":
        return [np.take(first, operands[node.inputs[1]], node.attrs.get("axis", 0))]
    if node.op == "Concat":
        return [np.concatenate([operands[name] for name in node.inputs], node.attrs["axis"])]
    if node.op in _AS_IN_NUMPY and not node.attrs:
        return [_AS_IN_NUMPY[node.op](*(operands[name] for name in node.inputs))]
    if node.op == "Transpose":
        return [first.transpose(node.attrs.get("perm"))]
    if node.op == "Expand" and result.shape is not None:
        return [np.broadcast_to(first, result.shape).copy()]
    if node.op == "ConstantOfShape":
        return [np.full(first, node.attrs["value"].value().ravel()[0] if node.attrs else 0)]
    if node.op == "Slice":
        given = Graph((), (), (), {name: values[name] for name in node.reads}, {})
        if (axes := cuts(Site(given, node, types))) is not None:
            for cut in axes:
                first = np.take(first, np.array(cut.indices(first.shape[cut.axis]), np.intp), cut.axis)
            return [first]
    if node.op == "Div" and first.dtype.kind == "f" and not node.attrs:
        return [first / operands[node.inputs[1]]]
    if node.op == "Div" and first.dtype.kind == "i" and not node.attrs:
        # Runtimes round towards zero, and the reference operator of older releases rounds down.
        divisor = operands[node.inputs[1]]
        return [np.sign(first) * np.sign(divisor) * (abs(first) // abs(divisor))]
    if node.op in DEFINITIONS:
        return [DEFINITIONS[node.op](node, graph.opset, *(operands[name] for name in node.inputs))]
    if not has_sound_reference(node, graph.opset, operands):
        raise NotImplementedError(f"{node.op} of opset {graph.opset}")

    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(node_to_proto(node), opsets={"": graph.opset})
    return list(map(np.asarray, evaluator.run(None, {name: array.copy() for name, array in operands.items()})))
