"""Types, shapes and constants, from and to their messages."""

import math
from functools import partial
from typing import Any

import numpy as np

from tidlcheck.errors import ModelError
from tidlcheck.formats.tensorflow.schema import DTYPES, REFERENCE, NodeDef
from tidlcheck.graph import Array, Constant, Dim, Shape, TensorType, format_shape
from tidlcheck.graph.bounds import MAX_RANK

NUMBERS = {name: number for number, (_, name) in DTYPES.items()}
VALUE_FIELDS = {
    **dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32"), "int_val"),
    **{name: f"{name}_val" for name in ("int64", "uint32", "uint64", "bool")},
    "float16": "half_val",
    "float32": "float_val",
    "float64": "double_val",
}
"""The types that NumPy has, each with the field that lists its values one by one."""
MAX_BYTES = 2**31


def dtype_name(number: int) -> str:
    return DTYPES.get(number % REFERENCE, ("", "unknown"))[1]


def dims_of(shape: Any) -> tuple[Dim, ...] | None:
    if len(shape.dim) > MAX_RANK:
        raise ModelError(f"the file is damaged: it has a shape of {len(shape.dim)} dims")
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def set_shape(shape: Any, dims: tuple[Dim, ...] | None) -> None:
    shape.Clear()
    shape.SetInParent()
    if dims is None:
        shape.unknown_rank = True
    for dim in dims or ():
        shape.dim.add(size=dim if isinstance(dim, int) else -1)


def tensor_of(proto: Any) -> Any:
    """The tensor of a Const node."""
    found = [attr.value.tensor for attr in proto.attr if attr.key == "value" and attr.value.HasField("tensor")]
    if not found:
        raise ModelError(f"the constant {proto.name!r} has no value")
    return found[-1]


def constant_from_proto(proto: Any) -> Constant:
    tensor = tensor_of(proto)
    declared = TensorType(dtype_name(tensor.dtype), dims_of(tensor.tensor_shape))
    dtype, shape, size = str(declared.dtype), declared.shape, declared.nbytes or 0
    if shape is None or math.prod(filter(None, shape)) > MAX_BYTES or size > MAX_BYTES:
        raise ModelError(f"the constant {proto.name!r} has the impossible shape {format_shape(declared.dims)}")
    if dtype in VALUE_FIELDS:
        listed = len(getattr(tensor, VALUE_FIELDS[dtype]))
        if len(tensor.tensor_content) not in (0, size) or listed > math.prod(shape):
            raise ModelError(f"the data of the constant {proto.name!r} does not fit its shape {format_shape(shape)}")
    return Constant(dtype, shape, partial(_values, proto.name, tensor, dtype, shape), native=proto)


def _values(name: str, tensor: Any, dtype: str, shape: Shape) -> Array:
    if dtype not in VALUE_FIELDS:
        raise ModelError(f"the constant {name!r} is of type {dtype}, where numbers are needed")
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    listed = np.array(getattr(tensor, VALUE_FIELDS[dtype])[:] or [0])
    values = listed.astype(np.uint16).view(dtype) if dtype == "float16" else listed.astype(dtype)
    # The last value listed stands for all that follow.
    if values.size == 1:
        return np.broadcast_to(values[0], shape)
    return np.pad(values, (0, math.prod(shape) - values.size), "edge").reshape(shape)


def is_axis(constant: Constant) -> bool:
    return constant.shape == () and constant.dtype == "int32"


def is_packed(constant: Constant) -> bool:
    """Whether the values are, or will be written, in `tensor_content`."""
    return not is_axis(constant) if constant.native is None else bool(tensor_of(constant.native).tensor_content)


def is_listed(constant: Constant) -> bool:
    """Whether the values are, or will be written, in `int_val`."""
    return is_axis(constant) if constant.native is None else bool(tensor_of(constant.native).int_val)


def constant_to_proto(constant: Constant, name: str, *, repack: bool = False) -> Any:
    """New values go where TIDL looks for them: an axis in `int_val`, all else in `tensor_content`."""
    proto = NodeDef(op="Const")
    if constant.native is not None:
        proto.CopyFrom(constant.native)
        proto.ClearField("input")
    else:
        proto.attr.add(key="dtype").value.type = NUMBERS[constant.dtype]
        tensor = proto.attr.add(key="value").value.tensor
        tensor.dtype = NUMBERS[constant.dtype]
        set_shape(tensor.tensor_shape, constant.shape)
    proto.name = name
    if repack or constant.native is None:
        tensor = tensor_of(proto)
        tensor.ClearField(VALUE_FIELDS[constant.dtype])
        tensor.ClearField("tensor_content")
        if is_axis(constant):
            tensor.int_val.append(int(constant.value()))
        else:
            tensor.tensor_content = constant.value().tobytes()
    return proto
