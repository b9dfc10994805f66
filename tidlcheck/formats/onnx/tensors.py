"""ONNX's tensors and types, to and from the graph's own."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tidlcheck.errors import ModelError
from tidlcheck.graph import UNKNOWN, Array, Constant, Dim, Shape, TensorType, format_shape
from tidlcheck.graph.bounds import require_rank
from tidlcheck.graph.tensors import item_size

# By number, so that a type newer than the installed onnx still has a name.
_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "string", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4",
    23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _DTYPES.items()}
_TYPED_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
    **dict.fromkeys(("uint8", "int8", "uint16", "int16", "int32", "bool", "float16"), "int32_data"),
}
_PACKED_PER_BYTE = {"uint4": 2, "int4": 2, "float4_e2m1fn": 2, "uint2": 4, "int2": 4}
_MAX_ELEMENTS = 2**48


def dtype_name(number: int) -> str | None:
    return _DTYPES.get(number)


def dtype_number(name: str | None) -> int:
    return _NUMBERS.get(name or "", 0)


def is_numpy_type(dtype: str) -> bool:
    """Whether values of this type go through NumPy and back unchanged."""
    return dtype in _TYPED_FIELDS


def type_from_proto(proto: onnx.TypeProto) -> TensorType:
    if not proto.HasField("tensor_type"):
        return UNKNOWN
    tensor = proto.tensor_type
    dims = tuple(map(_dim, tensor.shape.dim[:])) if tensor.HasField("shape") else None
    return TensorType(dtype_name(tensor.elem_type), dims)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if size := dim.dim_value:
        return size
    if dim.HasField("dim_value"):
        return 0
    return text(dim.dim_param) or None


def text(value: str | bytes) -> str:
    """A name from the file. Protobuf hands over bytes where they are not UTF-8."""
    if isinstance(value, bytes):
        raise ModelError(f"the file is damaged: the name {value[:40]!r} is not UTF-8 text")
    return value


def type_to_proto(tensor_type: TensorType) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    write_type(proto, tensor_type)
    return proto


def write_type(proto: onnx.TypeProto, tensor_type: TensorType) -> None:
    """Fill an empty message in place."""
    tensor = proto.tensor_type
    tensor.elem_type = dtype_number(tensor_type.dtype)
    if tensor_type.dims is None:
        return
    tensor.shape.SetInParent()
    add_dim = tensor.shape.dim.add
    for dim in tensor_type.dims:
        if dim is None:
            add_dim()
        elif isinstance(dim, str):
            add_dim().dim_param = dim
        else:
            add_dim().dim_value = dim


def constant_from_proto(tensor: TensorProto, name: str, model_path: Path | None) -> Constant:
    """A lazy constant, once the amount of data is known to fit the shape."""
    dtype, shape = dtype_name(tensor.data_type), tuple(tensor.dims[:])
    if dtype is None:
        raise ModelError(f"tensor {name!r} has the unknown data type {tensor.data_type}")
    require_rank(len(shape), name)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ModelError(f"tensor {name!r} has the impossible shape {format_shape(shape)}")
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external(tensor, name, dtype, model_path)
    if dtype in _TYPED_FIELDS and tensor.HasField("raw_data") and not tensor.HasField("segment"):
        constant = Constant(dtype, shape, partial(_from_raw_data, tensor, dtype, shape), native=tensor)
    else:
        constant = Constant(dtype, shape, partial(_decode, tensor, name), native=tensor)
    if dtype in _TYPED_FIELDS:
        if tensor.HasField("raw_data"):
            _require_size(name, constant, len(tensor.raw_data), constant.nbytes, "bytes")
        else:
            _require_size(name, constant, len(getattr(tensor, _TYPED_FIELDS[dtype])), constant.size, "values")
    return constant


def _require_size(name: str, constant: Constant, held: int, needed: int, unit: str) -> None:
    if held != needed:
        raise ModelError(
            f"tensor {name!r} holds {held} {unit} of data, but its shape {format_shape(constant.shape)} "
            f"of {constant.dtype} needs a size of {needed}"
        )


def _from_raw_data(tensor: TensorProto, dtype: str, shape: Shape) -> Array:
    """The usual form, for which `numpy_helper.to_array` takes several times as long."""
    return np.frombuffer(tensor.raw_data, dtype).reshape(shape)


def _decode(tensor: TensorProto, name: str) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ModelError(f"tensor {name!r} cannot be decoded: {error}") from error


def _external(tensor: TensorProto, name: str, dtype: str, model_path: Path | None) -> Constant:
    fields = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    about = f"the external data {location!r} of tensor {name!r}"
    if model_path is None:
        raise ModelError(f"{about} is not loaded; pass the model's path, or load it with its external data")
    try:
        file = (model_path.parent / location).resolve()
        offset, length = int(fields.get("offset") or 0), int(fields.get("length") or -1)
    except (ValueError, RuntimeError) as error:
        raise ModelError(f"{about} has a malformed location, offset or length") from error
    # Download caches link both the model and its data into one store, so the link's target counts as its folder too.
    if not any(file.is_relative_to(folder) for folder in (model_path.parent.resolve(), model_path.resolve().parent)):
        raise ModelError(f"{about} lies outside the model's folder")
    if not file.is_file():
        raise ModelError(f"{about} is missing; keep that file beside the model")
    available = file.stat().st_size - offset
    if length < 0:
        length = _implied_length(tensor, dtype)
    if offset < 0 or not 0 <= length <= available:
        raise ModelError(f"{about} is truncated: the file ends before the tensor does")

    def load() -> Array:
        try:
            if dtype in _TYPED_FIELDS:
                return np.fromfile(file, dtype, constant.size, offset=offset).reshape(constant.shape)
            data = np.fromfile(file, np.uint8, length, offset=offset).tobytes()
        except (OSError, ValueError) as error:
            raise ModelError(f"{about} cannot be read: {error}") from error
        return _decode(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data), name)

    constant = Constant(dtype, tuple(tensor.dims), load, native=tensor, file=str(file))
    if dtype in _TYPED_FIELDS:
        _require_size(name, constant, length, constant.nbytes, "bytes")
    return constant


def _implied_length(tensor: TensorProto, dtype: str) -> int:
    """`length` is optional. Without it a tensor takes the bytes that its shape needs, and others may follow it."""
    count = math.prod(tensor.dims)
    if dtype in _PACKED_PER_BYTE:
        return -(-count // _PACKED_PER_BYTE[dtype])
    return count * item_size(dtype)


def is_sparse(constant: Constant) -> bool:
    """Whether the file stores the constant as indices and values."""
    return isinstance(constant.native, onnx.SparseTensorProto)


def constant_from_sparse(sparse: onnx.SparseTensorProto, name: str, model_path: Path | None) -> Constant:
    values = constant_from_proto(sparse.values, name, model_path)
    indices = constant_from_proto(sparse.indices, name, model_path)
    shape = tuple(sparse.dims)
    require_rank(len(shape), name)

    def load() -> Array:
        try:
            dense, at = np.zeros(shape, values.value().dtype), indices.value()
            dense.flat[np.ravel_multi_index(tuple(at.T), shape) if at.ndim == 2 else at] = values.value()
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise ModelError(f"sparse tensor {name!r} cannot be decoded: {error}") from error
        return dense

    return Constant(values.dtype, shape, load, native=sparse)


def inlined(constant: Constant) -> Constant:
    """An external constant as one that lies in the model. Types that NumPy lacks are copied byte for byte."""
    native = constant.native
    if constant.dtype in _TYPED_FIELDS or constant.file is None or native is None:
        return Constant(constant.dtype, constant.shape, constant.value)
    fields = {entry.key: entry.value for entry in native.external_data}
    length = int(fields.get("length") or _implied_length(native, constant.dtype))
    data = np.fromfile(constant.file, np.uint8, length, offset=int(fields.get("offset") or 0))
    tensor = TensorProto(dims=native.dims, data_type=native.data_type, raw_data=data.tobytes())
    return constant_from_proto(tensor, native.name, None)


def constant_to_proto(constant: Constant, name: str) -> TensorProto:
    """The constant with its data inline, as raw bytes: the only form that TIDL reads for every type."""
    native = inlined(constant).native if constant.file else constant.native
    if isinstance(native, TensorProto) and constant.dtype not in _TYPED_FIELDS:
        copy = TensorProto()
        copy.CopyFrom(native)
        copy.name = name
        return copy
    return numpy_helper.from_array(constant.value(), name)
