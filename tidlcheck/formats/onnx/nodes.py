"""ONNX's nodes, to and from the graph's own."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.tensors import constant_from_proto, constant_from_sparse, constant_to_proto, text
from tidlcheck.graph import Constant, Node

_GRAPH_TYPES = frozenset({onnx.GraphProto, list})


@cache
def schema_for(op: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def node_from_proto(proto: onnx.NodeProto, model_path: Path | None = None) -> Node:
    outputs = tuple(map(text, proto.output[:]))  # A slice is quicker than protobuf's iterator.
    owner = outputs[0] if outputs else text(proto.name)
    attrs = {text(attribute.name): _attribute(attribute, owner, model_path) for attribute in proto.attribute[:]}
    captures = _captures(proto, model_path) if _holds_graphs(attrs) else ()
    inputs = tuple(map(text, proto.input[:]))
    return Node(
        text(proto.name), text(proto.op_type), inputs, outputs, attrs, standard_domain(proto.domain), captures, proto
    )


def make_node(op: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", **attrs: Any) -> Node:
    """A new standard node. Attributes that are None are left out."""
    given = {key: value for key, value in attrs.items() if value is not None}
    return node_from_proto(onnx.helper.make_node(op, list(inputs), list(outputs), name or None, **given))


def node_to_proto(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto()
    proto.CopyFrom(node.native)
    if tuple(proto.input[:]) != node.inputs:
        proto.input[:] = node.inputs
    if tuple(proto.output[:]) != node.outputs:
        proto.output[:] = node.outputs
    if proto.name != node.name:
        proto.name = node.name
    for key, value in node.attrs.items():
        if isinstance(value, Constant) and value.file is not None:
            tensor = next(attribute.t for attribute in proto.attribute if attribute.name == key)
            tensor.CopyFrom(constant_to_proto(value, tensor.name))
    return proto


def constant_of(node: Node) -> Constant | None:
    """The value of a Constant node."""
    if node.op != "Constant" or node.domain:
        return None
    if len(node.attrs) != 1:
        raise ModelError(f"Constant node {node.label!r} must have exactly one value")
    ((kind, value),) = node.attrs.items()
    if isinstance(value, Constant):
        return value
    if kind.startswith("value_string"):
        return Constant("string", np.shape(value), lambda: np.array(value, object))
    try:
        return Constant.of(np.array(value, np.float32 if kind.startswith("value_float") else np.int64))
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"Constant node {node.label!r} has a malformed value") from error


def _attribute(attribute: AttributeProto, owner: str, model_path: Path | None) -> Any:
    match attribute.type:
        case AttributeProto.INTS:
            return tuple(attribute.ints[:])
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.TENSOR:
            return constant_from_proto(attribute.t, owner, model_path)
        case AttributeProto.SPARSE_TENSOR:
            return constant_from_sparse(attribute.sparse_tensor, owner, model_path)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(item.decode(errors="replace") for item in attribute.strings)
        case AttributeProto.GRAPH:
            return attribute.g
        case AttributeProto.GRAPHS:
            return list(attribute.graphs)
    return None


def _holds_graphs(attrs: Mapping[str, Any]) -> bool:
    return not _GRAPH_TYPES.isdisjoint(map(type, attrs.values()))


def has_nested_graphs(node: Node) -> bool:
    return bool(node.attrs) and _holds_graphs(node.attrs)


def nested_graphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Every graph inside a node, at any depth."""
    pending = [proto]
    while pending:
        for attribute in pending.pop().attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield graph
                pending.extend(graph.node)


def _captures(proto: onnx.NodeProto, model_path: Path | None) -> tuple[str, ...]:
    defined: set[str] = set()
    read: dict[str, None] = {}
    for graph in nested_graphs(proto):
        held = [attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")]
        for tensor in (*graph.initializer, *held):
            # Nested graphs travel as messages, away from their folder. Only a model read from a file gets here.
            if (constant := constant_from_proto(tensor, text(tensor.name), model_path)).file is not None:
                tensor.CopyFrom(constant_to_proto(constant, tensor.name))
        defined.update(tensor.name for tensor in graph.initializer)
        defined.update(value.name for value in graph.input)
        defined.update(sparse.values.name for sparse in graph.sparse_initializer)
        defined.update(name for node in graph.node for name in node.output)
        read.update(dict.fromkeys(text(name) for node in graph.node for name in node.input))
        read.update(dict.fromkeys(text(value.name) for value in graph.output))
    return tuple(name for name in read if name and name not in defined)


def attribute_defaults(op: str, opset: int) -> dict[str, Any]:
    """The values that a standard operator's attributes have when they are left out."""
    schema = schema_for(op, "", opset)
    given = sorted(schema.attributes.items()) if schema is not None else []
    return {name: _attribute(entry.default_value, op, None) for name, entry in given if entry.default_value.name}
