"""Random values in place of a model's weights."""

import dataclasses

import numpy as np

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import has_nested_graphs, make_node
from tidlcheck.formats.onnx.tensors import constant_to_proto
from tidlcheck.graph import Array, Constant, Graph, Node
from tidlcheck.graph.tflite import quantization

_SETTINGS = {"Resize": 1, "Upsample": 1, "OneHot": 1, "NonMaxSuppression": 2, "CropAndResize": 1}
"""By operator, the first input that says what the node does, in floats. Such inputs were never learned."""
_ZERO_POINTS = {"QuantizeLinear": (2,), "DequantizeLinear": (2,), "ConvInteger": (2, 3), "MatMulInteger": (2, 3)}
_ZERO_POINTS |= dict.fromkeys(("QLinearConv", "QLinearMatMul"), (2, 5, 7))
_INTEGER_BIASES = {"DequantizeLinear": 0, "QLinearConv": 8}
_HAND_ON = frozenset({"Concat", "Cast", "Identity"})
_NUMPY_TYPES = frozenset({"float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64"})


def randomized(graph: Graph, seed: int) -> tuple[Graph, list[str]]:
    """The graph with new weights, and the names of the constants that stay as they are."""
    for node in graph.nodes:
        _refuse_hidden_weights(graph, node)
    rng, constants, kept = np.random.default_rng(seed), dict(graph.constants), []
    for name, constant in graph.constants.items():
        if _is_learned(graph, name, constant):
            constants[name] = Constant.of(_like(constant.value(), rng))
        else:
            kept.append(name)
    nodes = tuple(
        make_node("Constant", (), node.outputs, node.name, value=constant_to_proto(constants[node.output], ""))
        if node.output in constants and node.output not in kept
        else node
        for node in graph.nodes
    )
    return dataclasses.replace(graph, nodes=nodes, constants=constants), kept


def _refuse_hidden_weights(graph: Graph, node: Node) -> None:
    if graph.format != "onnx" or node.output in graph.constants:
        return
    lists = any(isinstance(value, Constant | tuple) for value in node.attrs.values())
    if has_nested_graphs(node) or (node.domain, node.op) in graph.functions or (node.domain == "ai.onnx.ml" and lists):
        raise ModelError(
            f"{node.op} node {node.label!r} may hold weights inside itself, which would stay; "
            "cut the part without it, or inline it with `tidlcheck fix` first"
        )


def _is_learned(graph: Graph, name: str, constant: Constant) -> bool:
    if constant.size <= 1 or constant.dtype in ("bool", "string"):
        return False
    if constant.dtype not in _NUMPY_TYPES:
        raise ModelError(f"the constant {name!r} is {constant.dtype}, of which no random values can be drawn")
    uses = [(node.op, at) for node in graph.readers(name) for at, read in enumerate(node.inputs) if read == name]
    if constant.dtype.startswith("float"):
        return not _is_setting(graph, name)
    if constant.dtype in ("int32", "int64"):
        is_quantized = graph.format == "tflite" and quantization(graph, name) is not None
        return is_quantized or any(_INTEGER_BIASES.get(op) == at for op, at in uses)
    return not all(at in _ZERO_POINTS.get(op, ()) for op, at in uses)


def _is_setting(graph: Graph, name: str) -> bool:
    """Whether all that reads it takes it as a setting, at once or after a Concat or Cast."""
    pending, is_read = [name], False
    while pending:
        tensor = pending.pop()
        if tensor in graph.output_set:
            return False
        for node in graph.readers(tensor):
            if node.op in _HAND_ON:
                pending.append(node.output)
            elif tensor in node.inputs[: _SETTINGS.get(node.op, len(node.inputs))]:
                return False
            is_read = True
    return is_read


def _like(values: Array, rng: np.random.Generator) -> Array:
    """Of the old values only their sign, and their size to the nearest power of two, live on."""
    if values.dtype.kind != "f" and values.dtype.itemsize == 1:
        limits = np.iinfo(values.dtype)
        return np.asarray(rng.integers(limits.min + 1, limits.max + 1, values.shape), values.dtype)
    finite = values[np.isfinite(values)].astype(np.float64)
    size = float(np.sqrt(np.mean(finite**2))) if finite.any() else 0.0
    size = 2.0 ** round(np.log2(size)) if 0 < size < 1e30 else 0.01
    # Variances and scales must stay positive.
    is_positive = finite.any() and finite.min() >= 0
    drawn = rng.uniform(0.5, 1.5, values.shape) if is_positive else rng.normal(0, 1, values.shape)
    limit = np.finfo(values.dtype).max if values.dtype.kind == "f" else np.iinfo(values.dtype).max // 2
    return np.asarray(np.clip(drawn * size, -limit, limit), values.dtype)
