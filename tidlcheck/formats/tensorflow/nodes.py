"""Nodes, from and to their messages. A tensor is named as in a GraphDef: "node" or, past the first, "node:1"."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tidlcheck.formats.onnx.tensors import text
from tidlcheck.formats.tensorflow.schema import NodeDef
from tidlcheck.formats.tensorflow.tensors import NUMBERS, dtype_name
from tidlcheck.graph import Node

_TYPE_ATTRS = frozenset({"T", "Tidx", "Tperm", "Tshape", "Tpaddings", "U", "Index", "dtype"})


def tensor_name(spelled: str) -> str:
    return text(spelled).removesuffix(":0")


def attrs_of(proto: Any) -> dict[str, Any]:
    """Numbers, text, type names and tuples of integers. Other values stay in the message alone."""
    attrs: dict[str, Any] = {}
    for attr in proto.attr:
        for field, value in attr.value.ListFields():
            if field.name in ("i", "f", "b"):
                attrs[attr.key] = value
            elif field.name == "s":
                attrs[attr.key] = value.decode(errors="replace")
            elif field.name == "type":
                attrs[attr.key] = dtype_name(value)
            elif field.name == "list":
                attrs[attr.key] = tuple(value.i)
    return attrs


def with_attrs(node: Node, op: str, attrs: Mapping[str, Any]) -> Node:
    """The node under another operator, and with these attributes set. None drops one."""
    proto = NodeDef()
    proto.CopyFrom(node.native)
    drop_attrs(proto, list(attrs))
    for key, given in attrs.items():
        if given is None:
            continue
        value = proto.attr.add(key=key).value
        if key in _TYPE_ATTRS:
            value.type = NUMBERS[given]
        elif isinstance(given, str):
            value.s = given.encode()
        elif isinstance(given, tuple | list):
            value.list.SetInParent()
            value.list.i.extend(given)
        else:
            setattr(value, {bool: "b", int: "i", float: "f"}[type(given)], given)
    return msgspec.structs.replace(node, op=op, attrs=attrs_of(proto), native=proto)


def drop_attrs(proto: Any, keys: Sequence[str]) -> None:
    for index in reversed(range(len(proto.attr))):
        if proto.attr[index].key in keys:
            del proto.attr[index]


def make_node(op: str, inputs: Sequence[str], name: str, **attrs: Any) -> Node:
    return with_attrs(Node(name, op, tuple(inputs), (name,), native=NodeDef(name=name, op=op, input=inputs)), op, attrs)
