"""A TFLite file's first subgraph, into the graph. The flatbuffers library checks no offset or count, so this does."""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from tidlcheck.errors import ModelError
from tidlcheck.formats.tflite.schema import DTYPES, OPERATORS, read_options
from tidlcheck.graph import Array, Constant, Graph, Node, TensorType, bounds
from tidlcheck.graph.order import topological
from tidlcheck.graph.tflite import File, Quantization, StoredTensor

_CORRUPT = "the file does not parse as TFLite: it is truncated or corrupt"
_PLAIN_TYPES = frozenset(DTYPES.values()) - {"string", "resource", "variant", "int4", "bfloat16"}
_OPEN_DIM = -1


def read_file(path: Path) -> Graph:
    return read_bytes(path.read_bytes())


def read_bytes(data: bytes) -> Graph:
    with corruption_refused():
        return _Reader(data).graph()


@contextmanager
def corruption_refused() -> Iterator[None]:
    """These are what the flatbuffers library raises at an offset that leads outside the file."""
    try:
        yield
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise ModelError(_CORRUPT) from error


def lies_behind(buffer: Any) -> bool:
    """Whether a buffer's bytes follow the flatbuffer. The converter writes the offset 1 as a placeholder."""
    return bool(buffer.Offset() > 1)


def buffer_bytes(data: bytes, buffer: Any) -> Array:
    """A view of a buffer, which lies in the flatbuffer or behind it."""
    if lies_behind(buffer):
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else np.empty(0, np.uint8)


def metadata_entry(data: bytes, name: str) -> bytes:
    """The content of the model's metadata of that name; empty if it has none."""
    with corruption_refused():
        model = tflite.Model.GetRootAs(data, 0)
        bounds.require_at_most(model.MetadataLength(), bounds.MAX_TENSORS, "entries of metadata")
        for index in range(model.MetadataLength()):
            entry = model.Metadata(index)
            if entry.Name() == name.encode() and entry.Buffer() < model.BuffersLength():
                return buffer_bytes(data, model.Buffers(entry.Buffer())).tobytes()
    return b""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = tflite.Model.GetRootAs(data, 0)
        # Many tables can point to one long vector, so a small file could ask for any amount of work.
        self._budget = 2 * len(data)
        self._tensors: dict[str, StoredTensor] = {}
        self._stored: dict[str, TensorType] = {}
        self._constants: dict[str, Constant] = {}
        self._names: list[str] = []
        self._buffers_behind: set[int] = set()

    def graph(self) -> Graph:
        model = self._model
        subgraphs = self._tables(model, "Subgraphs")
        if not subgraphs:
            raise ModelError("this is not a complete TFLite model: it has no subgraph")
        main = subgraphs[0]
        bounds.require_at_most(self._count(main, "Operators"), bounds.MAX_NODES, "nodes")
        bounds.require_at_most(self._count(main, "Tensors"), bounds.MAX_TENSORS, "tensors")
        codes = [self._operator_code(code) for code in self._tables(model, "OperatorCodes")]
        tables = self._tables(model, "Buffers")
        buffers = [buffer_bytes(self._data, buffer) for buffer in tables]
        self._buffers_behind = {index for index, buffer in enumerate(tables) if lies_behind(buffer)}
        for tensor in self._tables(main, "Tensors"):
            self._add_tensor(tensor, buffers)
        self._names = list(self._tensors)
        nodes = tuple(self._node(operator, codes) for operator in self._tables(main, "Operators"))
        inputs, outputs = self._named(main, "Inputs"), self._named(main, "Outputs")
        if not outputs or "" in inputs + outputs:
            raise ModelError("this is not a complete TFLite model: its inputs or outputs are missing")
        # Old converters give a buffer to tensors that are fed or computed.
        for name in (*inputs, *(name for node in nodes for name in node.outputs)):
            self._constants.pop(name, None)
        self._check_wiring(nodes, inputs, outputs)
        ordered = topological(nodes)
        file = File(self._data, self._tensors, tuple((op, version) for op, _, version, _ in codes))
        return Graph(
            ordered,
            tuple(dict.fromkeys(inputs)),
            outputs,
            self._constants,
            self._stored,
            was_sorted=ordered == nodes,
            native=file,
            format="tflite",
        )

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise ModelError(f"{_CORRUPT}; its tables list more than it can hold")

    def _count(self, table: Any, field: str) -> int:
        """A count that the file cannot hold is damage, not size."""
        count: int = getattr(table, f"{field}Length")()
        if 4 * count > len(self._data):
            self._spend(8 * count)
        return count

    def _tables(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(8 * count)
        return [getattr(table, field)(index) for index in range(count)]

    def _array(self, table: Any, field: str) -> Array:
        count = getattr(table, f"{field}Length")()
        self._spend(count)
        return getattr(table, f"{field}AsNumpy")() if count else np.empty(0, np.int32)

    def _numbers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self._array(table, field).tolist())

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _operator_code(self, code: Any) -> tuple[str, str, int, int]:
        number = code.BuiltinCode()
        return OPERATORS.get(number, f"BUILTIN_{number}"), self._text(code.CustomCode()), code.Version(), number

    def _add_tensor(self, tensor: Any, buffers: list[Array]) -> None:
        index, written = len(self._tensors), self._text(tensor.Name())
        name = written
        while not name or name in self._tensors:
            name += f"#{index}"
        shape, signature = self._numbers(tensor, "Shape"), self._numbers(tensor, "ShapeSignature")
        if len(shape) > bounds.MAX_RANK or min(shape, default=0) < 0:
            raise ModelError(f"tensor {name!r} has an impossible shape, with a negative dim or {len(shape)} dims")
        if tensor.Buffer() >= max(len(buffers), 1):
            raise ModelError(f"tensor {name!r} refers to buffer {tensor.Buffer()}, and the file has {len(buffers)}")
        dtype = DTYPES.get(tensor.Type(), f"type{tensor.Type()}")
        marks = signature if len(signature) == len(shape) else shape
        dims = tuple(None if mark == _OPEN_DIM else size for size, mark in zip(shape, marks, strict=True))
        is_sparse = tensor.Sparsity() is not None
        record = StoredTensor(
            index, written, shape, None in dims, self._quantization(tensor), tensor.IsVariable(), is_sparse
        )
        self._tensors[name], self._stored[name] = record, TensorType(dtype, dims)
        raw = buffers[tensor.Buffer()] if buffers else np.empty(0, np.uint8)
        if raw.size or 0 in shape:
            self._constants[name] = _constant(name, dtype, record, raw)
            if tensor.Buffer() in self._buffers_behind:
                # To TI's readers these are external data, though no other file holds them.
                self._constants[name].file = os.devnull

    def _quantization(self, tensor: Any) -> Quantization | None:
        table = tensor.Quantization()
        if table is None or not table.ScaleLength():
            return None
        return Quantization(self._array(table, "Scale"), self._array(table, "ZeroPoint"), table.QuantizedDimension())

    def _named(self, table: Any, field: str) -> tuple[str, ...]:
        indices = self._numbers(table, field)
        for index in indices:
            if not -1 <= index < len(self._names):
                raise ModelError(f"the file refers to tensor {index}, and has {len(self._names)}")
        return tuple("" if index < 0 else self._names[index] for index in indices)

    def _node(self, operator: Any, codes: list[tuple[str, str, int, int]]) -> Node:
        if operator.OpcodeIndex() >= len(codes):
            raise ModelError(f"a node refers to operator code {operator.OpcodeIndex()}, and the file has {len(codes)}")
        op, custom, _, number = codes[operator.OpcodeIndex()]
        inputs, outputs = self._named(operator, "Inputs"), self._named(operator, "Outputs")
        attrs = {**read_options(op, operator, self._numbers), "builtin_code": number}
        return Node("", op, inputs, outputs, attrs, custom if op == "CUSTOM" else "", native=operator)

    def _check_wiring(self, nodes: tuple[Node, ...], inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        defined = {*inputs, *self._constants}
        for name in (name for node in nodes for name in node.outputs if name):
            if name in defined:
                raise ModelError(f"tensor {name!r} is defined twice")
            defined.add(name)
        for name in (*(name for node in nodes for name in node.reads), *outputs):
            if name not in defined and not self._tensors[name].is_state:
                raise ModelError(f"tensor {name!r} is read, but it has no values and nothing makes it")


def _constant(name: str, dtype: str, record: StoredTensor, raw: Array) -> Constant:
    if dtype not in _PLAIN_TYPES or record.is_sparse:
        return Constant(f"sparse {dtype}" if record.is_sparse else dtype, record.shape, lambda: raw, native=record)
    needed = math.prod(record.shape) * np.dtype(dtype).itemsize
    if raw.size < needed:
        raise ModelError(f"tensor {name!r} needs {needed} bytes, and its buffer has {raw.size}")
    values = raw[:needed].view(dtype).reshape(record.shape)
    return Constant(dtype, record.shape, lambda: values, native=record)
