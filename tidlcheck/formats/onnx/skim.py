"""Reading an ONNX file without its large weights, so that the cost of `lint` follows the node count.

Protobuf can only parse a message whole, but a message is a plain sequence of fields, and to merge them one after
another gives the same result. So this module finds where the fields lie, and hands protobuf all but the large
`raw_data` of the initializers. Whatever looks unusual goes to protobuf as it is, which alone says what is valid.
"""

import os
import warnings
from functools import partial
from typing import BinaryIO

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.tensors import dtype_name, is_numpy_type
from tidlcheck.graph import Array, Constant, Shape, TensorType
from tidlcheck.graph.bounds import MAX_RANK

_VARINT = 0
_LENGTH_DELIMITED = 2
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_LONGEST_VARINT = 5
"""Enough for any tag or length."""
_LARGE_BYTES = 2**15
"""Below this, to parse a field is quicker than to look into it."""
_MOST_GRAPH_FIELDS = 50_000
_MOST_OTHER_FIELDS = 64
"""Python steps over fields far more slowly than protobuf reads them, and a file can hold any number."""


class _Field(msgspec.Struct, frozen=True):
    """Where a length-delimited field lies in the file: its tag at `start`, and its value from `value` to `end`."""

    start: int
    value: int
    end: int


def skim(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, Constant]]:
    """The model, and by their positions the initializers whose values it lacks. Those read from `file` on demand."""
    model = onnx.ModelProto()
    left_in_file: dict[int, Constant] = {}
    end = file.seek(0, os.SEEK_END)
    position = 0
    for graph in _large_fields(file, 0, end, _GRAPH, _MOST_OTHER_FIELDS):
        _merge(model, file, position, graph.start)
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always", RuntimeWarning)
            left_in_file.update(_skim_graph(model.graph, file, graph))
        # Old protobuf only warns of a stray tag at the end of a piece, which it refuses in a whole model.
        if any(complaint.category is RuntimeWarning for complaint in complaints):
            raise DecodeError("a message ends in a stray tag")
        position = graph.end
    _merge(model, file, position, end)
    return model, left_in_file


def _skim_graph(graph: onnx.GraphProto, file: BinaryIO, place: _Field) -> dict[int, Constant]:
    left_in_file = {}
    position = place.value
    for initializer in _large_fields(file, place.value, place.end, _INITIALIZER, _MOST_GRAPH_FIELDS):
        _merge(graph, file, position, initializer.start)
        if constant := _skim_tensor(graph.initializer.add(), file, initializer):
            left_in_file[len(graph.initializer) - 1] = constant
        position = initializer.end
    _merge(graph, file, position, place.end)
    return left_in_file


def _skim_tensor(tensor: onnx.TensorProto, file: BinaryIO, place: _Field) -> Constant | None:
    """Fill the tensor. Its data is left out only if it is stored in the usual way, and fits the shape."""
    candidates = _large_fields(file, place.value, place.end, _RAW_DATA, _MOST_OTHER_FIELDS)
    if len(candidates) == 1:
        data = candidates[0]
        _merge(tensor, file, place.value, data.start)
        _merge(tensor, file, data.end, place.end)
        dtype = dtype_name(tensor.data_type) or ""
        shape = tuple(tensor.dims)
        is_unusual = tensor.HasField("raw_data") or tensor.HasField("segment") or tensor.data_location
        is_plain = is_numpy_type(dtype) and len(shape) <= MAX_RANK and not is_unusual
        if is_plain and TensorType(dtype, shape).nbytes == data.end - data.value:
            return Constant(dtype, shape, partial(_load, file, data, dtype, shape), native=tensor)
        tensor.Clear()
    _merge(tensor, file, place.value, place.end)
    return None


def _load(file: BinaryIO, data: _Field, dtype: str, shape: Shape) -> Array:
    try:
        return np.frombuffer(_read(file, data.value, data.end), dtype).reshape(shape)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror or error}") from error


def _large_fields(file: BinaryIO, start: int, end: int, wanted_tag: int, most: int) -> list[_Field]:
    """The large fields with one tag, among the first `most` of a message. The search ends at anything unusual."""
    fields = []
    for _ in range(most):
        if end - start < _LARGE_BYTES:
            break
        header = _read(file, start, start + 2 * _LONGEST_VARINT)
        tag, tag_end = _varint(header, 0)
        number, header_end = _varint(header, tag_end)
        value = start + header_end
        if tag is None or number is None:
            break
        if tag & 7 == _VARINT:
            start = value
        elif tag & 7 == _LENGTH_DELIMITED and value + number <= end:
            if tag == wanted_tag and number >= _LARGE_BYTES:
                fields.append(_Field(start, value, value + number))
            start = value + number
        else:
            break
    return fields


def _varint(data: bytes, start: int) -> tuple[int | None, int]:
    """The number at `start` and the position behind it. None for one that is too long."""
    number = 0
    for index in range(_LONGEST_VARINT):
        byte = data[start + index]
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, start + index + 1
    return None, start


def _merge(message: Message, file: BinaryIO, start: int, end: int) -> None:
    # Old protobuf stops at a stray tag, and says so only by the number of bytes that it has read.
    if start < end and message.MergeFromString(_read(file, start, end)) != end - start:
        raise DecodeError("bytes are left over")


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    data = file.read(end - start)
    if len(data) != end - start:
        raise ModelError("the file became shorter while it was being read")
    return data
