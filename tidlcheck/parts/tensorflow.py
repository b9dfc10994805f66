"""A part of a frozen graph, in its disguise."""

from collections.abc import Mapping
from typing import Any

from tidlcheck.analysis.tensorflow.inference import KNOWN_OPERATORS
from tidlcheck.analysis.tensorflow.values import FOLDED
from tidlcheck.errors import ModelError
from tidlcheck.formats.tensorflow.nodes import drop_attrs
from tidlcheck.formats.tensorflow.schema import GraphDef
from tidlcheck.formats.tensorflow.tensors import NUMBERS
from tidlcheck.formats.tensorflow.write import to_proto
from tidlcheck.graph import Graph
from tidlcheck.parts.disguise import Disguise, neutral_texts, would_stay

_MORE_OPERATORS = """
    Const Placeholder PlaceholderWithDefault NoOp Identity IdentityN Assert CheckNumerics Switch Merge Cast Shape Size
    Rank Range Fill Tile Pack Unpack Split SplitV Slice StridedSlice Gather GatherV2 GatherNd ScatterNd OneHot Where
    Select SelectV2 TopKV2 Cumsum ReverseV2 BroadcastTo ZerosLike OnesLike AddN FloorMod Equal NotEqual Less LessEqual
    Greater GreaterEqual LogicalAnd LogicalOr LogicalNot All Any Erf Erfc Sin Cos Tan Atan Log Log1p Exp Expm1 Sign
    Floor Ceil Round Reciprocal Elu Selu Softplus Softsign LogSoftmax LRN ClipByValue Einsum BatchMatMul BatchMatMulV2
    Conv2DBackpropInput Conv3D MaxPoolV2 MaxPool3D AvgPool3D MaxPoolWithArgmax MirrorPad PadV2 SpaceToDepth DepthToSpace
    SpaceToBatchND BatchToSpaceND ResizeBicubic ResizeArea CropAndResize NonMaxSuppressionV2 NonMaxSuppressionV3
    NonMaxSuppressionV4 NonMaxSuppressionV5 CombinedNonMaxSuppression FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 RandomUniform
"""
_STANDARD_OPERATORS = frozenset({*KNOWN_OPERATORS, *FOLDED, *_MORE_OPERATORS.split()})
"""Any other may be the user's own, and its name theirs."""
_CHOICES = ("padding", "data_format", "mode", "method", "equation", "round_mode")
"""The attributes whose text is one of a few words of TensorFlow's."""


def packed(graph: Graph, disguise: Disguise) -> bytes:
    model = to_proto(graph)
    if model.HasField("library"):
        raise ModelError("the part calls functions, which hold the rest of the model; freeze the graph first")
    clean = GraphDef(versions=model.versions)
    for node in model.node:
        if disguise.hides_anything:
            _disguise_node(node, disguise)
        clean.node.append(node)
        if disguise.names is not None:
            _scrub(clean.node[-1], disguise.names)
    if disguise.hides_anything:
        clean.DiscardUnknownFields()
    return bytes(clean.SerializeToString())


def _disguise_node(node: Any, disguise: Disguise) -> None:
    if node.op not in _STANDARD_OPERATORS:
        node.op = disguise.custom_operator(node.op)
        drop_attrs(node, [attr.key for attr in node.attr if attr.key != "T"])
    drop_attrs(node, [attr.key for attr in node.attr if attr.key.startswith("_")])
    for attr in node.attr:
        value = attr.value
        is_own_value = node.op == "Const" and attr.key == "value"
        if value.list.tensor or (value.HasField("tensor") and not is_own_value):
            raise would_stay(node.op, node.name, f"a tensor in {attr.key!r}")
        if disguise.drawer is not None and attr.key != "epsilon":
            if value.HasField("f"):
                value.f = disguise.drawer.number(value.f)
            if value.list.f:
                value.list.f[:] = [disguise.drawer.number(number) for number in value.list.f]


def _scrub(node: Any, names: Mapping[str, str]) -> None:
    node.name = names[node.name]
    node.input[:] = [_respelled(name, names) for name in node.input]
    node.ClearField("device")
    texts = [attr.key for attr in node.attr if attr.value.s or attr.value.list.s or attr.value.placeholder]
    for attr in node.attr:
        value = attr.value
        if attr.key in texts and attr.key not in _CHOICES:
            is_list = value.HasField("list")
            value.Clear()
            if is_list:
                value.list.SetInParent()
            else:
                value.s = b""
        if value.tensor.dtype == NUMBERS["string"]:
            value.tensor.ClearField("tensor_content")
            value.tensor.string_val[:] = neutral_texts(len(value.tensor.string_val))
        for shape in (value.shape, value.tensor.tensor_shape, *value.list.shape):
            for dim in shape.dim:
                dim.ClearField("name")


def _respelled(spelled: str, names: Mapping[str, str]) -> str:
    node, colon, port = spelled.removeprefix("^").partition(":")
    control = "^" if spelled.startswith("^") else ""
    return control + names[node] + colon + port
