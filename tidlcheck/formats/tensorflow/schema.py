"""The few TensorFlow messages that are read. Fields that are not declared pass through as unknown ones."""

from typing import Any

from tidlcheck.formats.messages import declare

DTYPES = {
    1: ("FLOAT", "float32"),
    2: ("DOUBLE", "float64"),
    3: ("INT32", "int32"),
    4: ("UINT8", "uint8"),
    5: ("INT16", "int16"),
    6: ("INT8", "int8"),
    7: ("STRING", "string"),
    8: ("COMPLEX64", "complex64"),
    9: ("INT64", "int64"),
    10: ("BOOL", "bool"),
    11: ("QINT8", "qint8"),
    12: ("QUINT8", "quint8"),
    13: ("QINT32", "qint32"),
    14: ("BFLOAT16", "bfloat16"),
    15: ("QINT16", "qint16"),
    16: ("QUINT16", "quint16"),
    17: ("UINT16", "uint16"),
    18: ("COMPLEX128", "complex128"),
    19: ("HALF", "float16"),
    20: ("RESOURCE", "resource"),
    21: ("VARIANT", "variant"),
    22: ("UINT32", "uint32"),
    23: ("UINT64", "uint64"),
}
"""By number: TensorFlow's name, and NumPy's."""
REFERENCE = 100
"""Added to a type's number for a reference to a variable of that type."""

# A map is a repeated entry, on the wire and in text.
_MESSAGES = {
    "Dim": "1 size int64, 2 name string",
    "Shape": "2 dim *Dim, 3 unknown_rank bool",
    "Tensor": "1 dtype Type, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val *float, 6 double_val *double, "
    "7 int_val *int32, 8 string_val *bytes, 9 scomplex_val *float, 10 int64_val *int64, 11 bool_val *bool, "
    "12 dcomplex_val *double, 13 half_val *int32, 16 uint32_val *uint32, 17 uint64_val *uint64",
    "List": "2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *Type, 7 shape *Shape, 8 tensor *Tensor, "
    "9 func *Callee",
    "Value": "1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type Type, 7 shape Shape, 8 tensor Tensor, "
    "9 placeholder string, 10 func Callee",
    "Attr": "1 key string, 2 value Value",
    "Callee": "1 name string, 2 attr *Attr",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 4 device string, 5 attr *Attr",
    "Argument": "1 name string, 3 type Type",
    "Header": "1 name string, 2 input_arg *Argument, 3 output_arg *Argument",
    "Result": "1 key string, 2 value string",
    "Function": "1 signature Header, 3 node_def *NodeDef, 4 ret *Result",
    "Library": "1 function *Function",
    "Versions": "1 producer int32, 2 min_consumer int32",
    "GraphDef": "1 node *NodeDef, 2 library Library, 4 versions Versions",
    "TensorInfo": "1 name string",
    "Port": "1 key string, 2 value TensorInfo",
    "Signature": "1 inputs *Port, 2 outputs *Port",
    "NamedSignature": "1 key string, 2 value Signature",
    "MetaGraph": "2 graph_def GraphDef, 5 signature_def *NamedSignature",
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs *MetaGraph",
}
_TYPES = {
    "DT_INVALID": 0,
    **{f"DT_{name}": number for number, (name, _) in DTYPES.items()},
    **{f"DT_{name}_REF": number + REFERENCE for number, (name, _) in DTYPES.items()},
}

_CLASSES = declare("tidlcheck.tensorflow", _MESSAGES, {"Type": _TYPES})
GraphDef: Any = _CLASSES["GraphDef"]
NodeDef: Any = _CLASSES["NodeDef"]
SavedModel: Any = _CLASSES["SavedModel"]
