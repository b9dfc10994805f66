"""An edited graph, as a TFLite file.

The original file is kept whole as the tail of the new one, and new tables point into it. So all that was not edited
survives to the byte, known to this schema or not: options, other subgraphs, metadata, and files appended as a zip.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from tidlcheck.errors import ModelError
from tidlcheck.formats.tflite.read import buffer_bytes, corruption_refused, lies_behind
from tidlcheck.formats.tflite.schema import DTYPES, ENUMERATED, OPERATORS, OPTIONS, fields, number_of
from tidlcheck.graph import UNKNOWN, Graph, Node, Types
from tidlcheck.graph.tflite import File

_ALIGNMENT = 16
_OLD_CODE_LIMIT = 127
# The places, in their tables, of the fields that are carried over by pointing at them.
_CARRIED = {
    "Model": {"Description": 3, "MetadataBuffer": 5, "Metadata": 6},
    "SubGraph": {"Name": 4},
    "Tensor": {"Name": 3, "Quantization": 4},
    "Operator": {"BuiltinOptions": 4, "CustomOptions": 5, "MutatingVariableInputs": 7, "BuiltinOptions2": 12},
    "SignatureDef": {"SignatureKey": 2},
    "TensorMap": {"Name": 0},
}


def to_bytes(graph: Graph, types: Types) -> bytes:
    """`types` are the true ones."""
    try:
        with corruption_refused():
            return _Writer(graph, types).write()
    except flatbuffers.builder.BuilderSizeError as error:
        raise ModelError("the fixed model would be above TFLite's limit of 2 GB") from error


class _Writer:
    def __init__(self, graph: Graph, types: Types) -> None:
        self._graph, self._types = graph, types
        self._file: File = graph.native
        self._model = tflite.Model.GetRootAs(self._file.data, 0)
        self._main = self._model.Subgraphs(0)
        self._old_names = list(self._file.tensors)
        self._builder = flatbuffers.Builder(len(self._file.data) + 2**16)
        self._start = self._bytes(self._file.data) - 4
        self._padding = self._start - len(self._file.data)
        self._indices: dict[str, int] = {}
        self._codes = [self._old(code) for code in self._each(self._model, "OperatorCodes")]
        self._code_of = {op: index for index, (op, _) in enumerate(self._file.versions)}
        self._buffers = [self._old_buffer(buffer) for buffer in self._each(self._model, "Buffers")]
        self._buffers = self._buffers or [self._table("Buffer")]

    def write(self) -> bytes:
        graph = self._graph
        if self._is_untouched():
            return self._file.data
        inputs, outputs = self._tensor_list(graph.inputs), self._tensor_list(graph.outputs)
        operators = self._offsets([self._operator(node) for node in graph.nodes])
        signatures = self._offsets([self._signature(entry) for entry in self._each(self._model, "SignatureDefs")])
        tensors = self._offsets([self._tensor(name) for name in self._indices])
        main = self._table("SubGraph", self._main, Tensors=tensors, Inputs=inputs, Outputs=outputs, Operators=operators)
        metadata = {"Metadata": self._metadata()} if graph.new_metadata else {}
        model = self._table(
            "Model",
            self._model,
            Version=self._model.Version(),
            OperatorCodes=self._offsets(self._codes),
            Subgraphs=self._offsets([main, *map(self._old, self._each(self._model, "Subgraphs")[1:])]),
            Buffers=self._offsets(self._buffers),
            SignatureDefs=signatures,
            **metadata,
        )
        self._builder.Finish(model, b"TFL3")
        written = self._builder.Output()
        # An appended zip is found from the file's very end.
        return bytes(memoryview(written)[: len(written) - self._padding])

    def _metadata(self) -> int:
        changes = {name.encode(): text.encode() for name, text in self._graph.new_metadata.items()}
        entries = [self._old(entry) for entry in self._each(self._model, "Metadata") if entry.Name() not in changes]
        for name, content in changes.items():
            if content:
                self._buffers.append(self._table("Buffer", Data=self._bytes(content)))
                stored_name = self._builder.CreateString(name)
                entries.append(self._table("Metadata", Name=stored_name, Buffer=len(self._buffers) - 1))
        return self._offsets(entries)

    def _is_untouched(self) -> bool:
        if self._graph.new_metadata or any(map(lies_behind, self._each(self._model, "Buffers"))):
            return False
        graph, names = self._graph, self._old_names.__getitem__
        old = self._each(self._main, "Operators")
        wiring = [(node.native and node.native._tab.Pos, node.inputs, node.outputs) for node in graph.nodes]
        return (
            wiring
            == [(operator._tab.Pos, *(self._names(operator, f) for f in ("Inputs", "Outputs"))) for operator in old]
            and graph.inputs == tuple(map(names, self._each(self._main, "Inputs")))
            and graph.outputs == tuple(map(names, self._each(self._main, "Outputs")))
            and all(map(self._is_as_filed, (*graph.inputs, *graph.producers, *graph.constants)))
        )

    def _names(self, table: Any, field: str) -> tuple[str, ...]:
        return tuple("" if index < 0 else self._old_names[index] for index in self._each(table, field))

    def _each(self, table: Any, field: str) -> list[Any]:
        return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]

    def _old(self, table: Any) -> int:
        """A table of the original, as the builder counts: from the end."""
        return int(self._start - table._tab.Pos)

    def _table(self, kind: str, old: Any = None, **values: Any) -> int:
        for field, slot in _CARRIED[kind].items() if old is not None else ():
            if field not in values and (at := old._tab.Offset(4 + 2 * slot)):
                values[field] = self._start - old._tab.Indirect(old._tab.Pos + at)
        getattr(tflite, f"{kind}Start")(self._builder)
        for field, value in values.items():
            getattr(tflite, f"{kind}Add{field}")(self._builder, value)
        return int(getattr(tflite, f"{kind}End")(self._builder))

    def _bytes(self, data: bytes) -> int:
        self._builder.Prep(_ALIGNMENT, len(data))
        return int(self._builder.CreateByteVector(data))

    def _ints(self, values: Sequence[int]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, np.int32)))

    def _offsets(self, tables: Sequence[int]) -> int:
        """Without EndVector, whose arguments differ between the releases of flatbuffers."""
        self._builder.Prep(4, 4 * len(tables))
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        self._builder.PrependUint32(len(tables))
        return int(self._builder.Offset())

    def _old_buffer(self, buffer: Any) -> int:
        """One that lies behind the flatbuffer is found by its distance from the file's start, which changes."""
        if lies_behind(buffer):
            return self._table("Buffer", Data=self._bytes(buffer_bytes(self._file.data, buffer).tobytes()))
        return self._old(buffer)

    def _index(self, name: str) -> int:
        return self._indices.setdefault(name, len(self._indices)) if name else -1

    def _tensor_list(self, names: Sequence[str]) -> int:
        return self._ints([self._index(name) for name in names])

    def _is_as_filed(self, name: str) -> bool:
        record, constant = self._file.tensors.get(name), self._graph.constants.get(name)
        if record is None:
            return False
        if constant is not None:
            # Values that are not aligned for their type are stored again, as LiteRT would print a warning.
            return constant.native is record and constant.value().flags.aligned
        shape = self._types.get(name, UNKNOWN).shape
        return shape is None or (shape == record.shape and not record.is_open)

    def _tensor(self, name: str) -> int:
        record, constant = self._file.tensors.get(name), self._graph.constants.get(name)
        old = None if record is None else self._main.Tensors(record.index)
        if self._is_as_filed(name):
            return self._old(old)
        tensor = self._types[name]
        values = {
            "Type": number_of(str(tensor.dtype), DTYPES),
            "Shape": self._ints(tensor.shape or ()),
            "HasRank": True,
        }
        if constant is not None:
            values["Buffer"] = len(self._buffers)
            self._buffers.append(self._table("Buffer", Data=self._bytes(constant.value().tobytes())))
        if old is None:
            values["Name"] = self._builder.CreateString(name)
        return self._table("Tensor", old, **values)

    def _operator(self, node: Node) -> int:
        wiring = {"Inputs": self._tensor_list(node.inputs), "Outputs": self._tensor_list(node.outputs)}
        if (old := node.native) is None:
            return self._table("Operator", OpcodeIndex=self._code(node.op), **wiring, **self._options(node))
        return self._table(
            "Operator",
            old,
            OpcodeIndex=old.OpcodeIndex(),
            BuiltinOptionsType=old.BuiltinOptionsType(),
            BuiltinOptions2Type=old.BuiltinOptions2Type(),
            CustomOptionsFormat=old.CustomOptionsFormat(),
            Intermediates=self._tensor_list(self._names(old, "Intermediates")),
            **wiring,
        )

    def _code(self, op: str) -> int:
        if op not in self._code_of:
            number, self._code_of[op] = number_of(op, OPERATORS), len(self._codes)
            old_field = min(number, _OLD_CODE_LIMIT)
            self._codes.append(self._table("OperatorCode", DeprecatedBuiltinCode=old_field, BuiltinCode=number))
        return self._code_of[op]

    def _options(self, node: Node) -> Mapping[str, int]:
        if (table := OPTIONS.get(node.op)) is None:
            return {}
        values = {}
        for name, field in fields(table).items():
            if (value := node.attrs.get(name)) is not None:
                value = number_of(value, ENUMERATED[name]) if name in ENUMERATED else value
                values[field] = self._ints(value) if isinstance(value, tuple) else value
        kind = getattr(tflite.BuiltinOptions, table)
        return {"BuiltinOptionsType": kind, "BuiltinOptions": self._table(table, **values)}

    def _signature(self, signature: Any) -> int:
        if signature.SubgraphIndex():
            return self._old(signature)
        sides = {}
        for side in ("Inputs", "Outputs"):
            entries = self._each(signature, side)
            indices = [self._index(self._old_names[entry.TensorIndex()]) for entry in entries]
            maps = [self._table("TensorMap", entry, TensorIndex=at) for entry, at in zip(entries, indices, strict=True)]
            sides[side] = self._offsets(maps)
        return self._table("SignatureDef", signature, **sides)
