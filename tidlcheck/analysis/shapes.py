"""The true shapes of a graph, and the shapes that `onnx` 1.14 would write into it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias

import msgspec

from tidlcheck.analysis.evaluate import evaluate, is_foldable
from tidlcheck.analysis.inference import Inferrer, InvalidNode
from tidlcheck.analysis.validity import invalid_result
from tidlcheck.graph import UNKNOWN, Constant, Dim, Graph, Node, TensorType, Types

SHAPE_ARITHMETIC_BYTES = 4096
"""Enough to follow any computation of a shape, and too little to touch weights."""


class Infers(Protocol):
    def outputs(self, node: Node, types: Types, values: Mapping[str, Constant]) -> tuple[TensorType, ...]: ...


Evaluate: TypeAlias = Callable[
    [Graph, Node, Types, Mapping[str, Constant], Sequence[TensorType]], list[Constant] | None
]


class InferredShapes(msgspec.Struct, frozen=True):
    """What one pass over the graph finds."""

    types: Types
    values: Mapping[str, Constant]
    """The graph's constants, and the outputs of folded nodes; with `fold_bytes`, only those still needed."""
    invalid: Mapping[Node, str]
    too_large: Mapping[Node, int]
    """Foldable nodes left alone, with the bytes that their outputs would take."""


class _Held:
    """The memory that folded values take. One is let go when all its readers have been folded in turn."""

    def __init__(self, graph: Graph, values: dict[str, Constant], limit: int) -> None:
        self._graph = graph
        self._values = values
        self._room = limit
        self._waiting: dict[str, int] = {}

    def has_room(self, node: Node, size: int) -> bool:
        freed = sum(self._values[name].nbytes for name in set(node.reads) if self._waiting.get(name) == 1)
        return size <= self._room + freed

    def add(self, node: Node) -> None:
        for name in filter(None, node.outputs):
            self._room -= self._values[name].nbytes
            self._waiting[name] = len(self._graph.readers(name)) + (name in self._graph.output_set)
        for name in filter(self._waiting.__contains__, set(node.reads)):
            self._waiting[name] -= 1
            if not self._waiting[name]:
                self._room += self._values.pop(name).nbytes


def infer_shapes(
    graph: Graph, fold_bytes: int | None = None, inferrer: Infers | None = None, evaluate: Evaluate = evaluate
) -> InferredShapes:
    """Infer every type from the inputs alone, folding constants on the way.

    By default only shape arithmetic is folded. With `fold_bytes`, everything constant is, as long as the results
    that are still needed fit in that many bytes. Stored types are used only where `onnx` knows nothing.
    """
    inferrer = inferrer or Inferrer(graph)
    values = dict(graph.constants)
    types = {name: _without_negative_dims(given) for name, given in _given_types(graph).items()}
    invalid: dict[Node, str] = {}
    too_large: dict[Node, int] = {}
    held = _Held(graph, values, fold_bytes or 0)
    for node in graph.nodes:
        if node.output in graph.constants:
            continue
        operands = _range_operands(graph, node, values) if node.op == "Range" else values
        try:
            results = inferrer.outputs(node, types, operands)
            if fault := invalid_result(node, types.get(node.input(0), UNKNOWN), results[0]):
                raise InvalidNode(fault)
        except InvalidNode as error:
            invalid[node] = str(error)
            continue
        sizes = [result.nbytes for result in results]
        # These two are bounded by what they read. `onnx` 1.14 gives no size for an old Slice that counts from the end.
        if is_foldable(node, types, values) and (None not in sizes or node.op in ("NonZero", "Slice")):
            read = sum(values[name].nbytes for name in set(node.reads) if name in values)
            made = sum(size if size is not None else 8 * read for size in sizes)
            if max(made, read) > SHAPE_ARITHMETIC_BYTES and (fold_bytes is None or not held.has_room(node, made)):
                too_large[node] = made
            elif (folded := evaluate(graph, node, types, operands, results)) is not None:
                values.update((name, value) for name, value in zip(node.outputs, folded, strict=True) if name)
                if fold_bytes is not None:
                    held.add(node)
                results = tuple(value.type for value in folded)
        for name, result in zip(node.outputs, results, strict=True):
            if name:
                types[name] = result if result.dims is not None else merged(graph.stored.get(name, UNKNOWN), result)
    return InferredShapes(types, values, invalid, too_large)


def _range_operands(graph: Graph, node: Node, values: Mapping[str, Constant]) -> Mapping[str, Constant]:
    """The known operands of a Range, with those of shape [1] as scalars.

    ONNX Runtime takes both shapes, and exporters and ONNX's own AffineGrid rely on that. Only if all three operands
    are stored in the file does it check their rank, and then it refuses the model.
    """
    if all(name in graph.constants for name in node.inputs):
        return values
    operands = {name: values[name] for name in node.inputs if name in values}
    for name, operand in operands.items():
        if operand.shape == (1,):
            operands[name] = Constant.of(operand.value().reshape(()))
    return operands


def as_onnx_1_14_infers(graph: Graph, inferrer: Inferrer | None = None) -> Types:
    """The stored types, completed as TI's `onnx` does it: without following computed values."""
    inferrer = inferrer or Inferrer(graph)
    types = _given_types(graph)
    for node in graph.nodes:
        if node.output in graph.constants:
            continue
        try:
            results = inferrer.outputs(node, types, graph.constants)
        except InvalidNode:
            results = (UNKNOWN,) * len(node.outputs)
        if _is_beyond_1_14(graph, node):
            results = tuple(TensorType(result.dtype) for result in results)
        for name, result in zip(node.outputs, results, strict=True):
            if name:
                types[name] = merged(graph.stored.get(name, UNKNOWN), result)
    return types


def _is_beyond_1_14(graph: Graph, node: Node) -> bool:
    """Newer releases infer at least a rank here, from which later nodes can regain a whole shape."""
    if node.op in ("Reshape", "Slice"):
        return any(name and name not in graph.constants for name in node.inputs[1:])
    return node.op in ("Gelu", "Swish", "RMSNormalization")


def _given_types(graph: Graph) -> dict[str, TensorType]:
    types = {name: graph.stored.get(name, UNKNOWN) for name in graph.inputs}
    types.update((name, constant.type) for name, constant in graph.constants.items())
    return types


def _without_negative_dims(tensor_type: TensorType) -> TensorType:
    """Some exporters write -1 for an open dim, and `onnx` would compute with it."""
    if tensor_type.dims is None or tensor_type.shape is not None:
        return tensor_type
    return TensorType(tensor_type.dtype, tuple(None if isinstance(d, int) and d < 0 else d for d in tensor_type.dims))


def merged(stored: TensorType, inferred: TensorType) -> TensorType:
    """What either knows. Where they disagree the stored type stands."""
    if stored is UNKNOWN or stored == inferred:
        return inferred
    dims = stored.dims if stored.dims is not None else inferred.dims
    if stored.dims is not None and inferred.dims is not None and len(stored.dims) == len(inferred.dims):
        dims = tuple(map(_merged_dim, stored.dims, inferred.dims))
    return TensorType(stored.dtype or inferred.dtype, dims)


def _merged_dim(stored: Dim, inferred: Dim) -> Dim:
    return inferred if stored is None or (isinstance(inferred, int) and not isinstance(stored, int)) else stored


def contradicts(stored: TensorType, true: TensorType) -> bool:
    if stored.dtype and true.dtype and stored.dtype != true.dtype:
        return True
    if stored.dims is None or true.dims is None:
        return False
    return len(stored.dims) != len(true.dims) or any(
        isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) >= 0
        for a, b in zip(stored.dims, true.dims, strict=True)
    )
