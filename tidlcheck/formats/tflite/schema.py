"""The names of TFLite's schema, from the `tflite` package, and its option tables as attributes."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import tflite


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATORS = _names(tflite.BuiltinOperator)
DTYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
ENUMERATED: Mapping[str, Mapping[int, str]] = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
}
OPTIONS = {
    "ADD": "AddOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "PACK": "PackOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
}
"""The table of each operator whose options matter here. Those of other operators are carried over unread."""


def number_of(name: str, names: Mapping[int, str]) -> int:
    return next(number for number, known in names.items() if known == name)


@cache
def fields(table: str) -> dict[str, str]:
    """Each field's name in the schema, with its spelling in the generated code."""
    adders = (name.removeprefix(f"{table}Add") for name in vars(tflite) if name.startswith(f"{table}Add"))
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower(): field for field in adders}


def read_options(op: str, operator: Any, numbers: Callable[[Any, str], tuple[int, ...]]) -> dict[str, Any]:
    """Empty if the operator has no options of its own kind."""
    table, stored = OPTIONS.get(op), operator.BuiltinOptions()
    if table is None or stored is None or operator.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, table):
        return {}
    options = getattr(tflite, table)()
    options.Init(stored.Bytes, stored.Pos)
    attrs = {}
    for name, field in fields(table).items():
        value = numbers(options, field) if hasattr(options, f"{field}Length") else getattr(options, field)()
        attrs[name] = ENUMERATED[name].get(value, str(value)) if name in ENUMERATED else value  # type: ignore[arg-type]
    return attrs
