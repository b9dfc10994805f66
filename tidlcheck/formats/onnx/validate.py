"""The faults that leave nothing to judge, or that would kill `onnx`'s native shape inference."""

from collections.abc import Iterator, Set
from functools import cache
from typing import Any

import onnx

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import has_nested_graphs, nested_graphs, schema_for, standard_domain
from tidlcheck.graph import Graph, Node

_POSITIVE = {"strides": "a stride", "dilations": "a dilation", "kernel_shape": "a kernel size"}
_POSITIVE_SCALARS = {"group": "a group count", "blocksize": "a block size", "num_outputs": "an output count"}


def validate(graph: Graph, defined: Set[str]) -> None:
    for node in graph.nodes:
        if not node.output:
            raise ModelError(f"{node.op} node {node.label!r} has no output")
        for name in node.reads:
            if name not in defined:
                raise ModelError(f"node {node.label!r} has a dangling input: nothing defines the tensor {name!r}")
        if not node.domain and node.attrs:
            _check_attributes(node.native, node.label, graph.opset)
        if has_nested_graphs(node):
            for inner in _inner_nodes(node):
                _check_attributes(inner, inner.name or node.label, graph.opset)
    for name in graph.outputs:
        if name not in defined:
            raise ModelError(f"the graph output {name!r} is dangling: nothing defines it")
    _check_functions(graph)


def _inner_nodes(node: Node) -> Iterator[onnx.NodeProto]:
    return (inner for body in nested_graphs(node.native) for inner in body.node)


@cache
def _attribute_types(op: str, opset: int) -> dict[str, int]:
    schema = schema_for(op, "", opset)
    attributes: dict[str, Any] = {} if schema is None else schema.attributes
    return {name: int(attribute.type) for name, attribute in attributes.items()}


def _check_attributes(proto: onnx.NodeProto, label: str, opset: int) -> None:
    if not standard_domain(proto.domain) and (malformed := malformed_attribute(proto, opset)):
        raise ModelError(f"{proto.op_type} node {label!r} has {malformed}")


def malformed_attribute(proto: onnx.NodeProto, opset: int) -> str | None:
    """The first attribute whose type or value the standard operator of this name cannot have, in words."""
    expected = _attribute_types(proto.op_type, opset)
    for attribute in proto.attribute:
        name = attribute.name
        if attribute.ref_attr_name:
            continue
        if expected.get(name, attribute.type) != attribute.type:
            return f"its attribute {name!r} in the wrong type"
        if name in _POSITIVE or name in _POSITIVE_SCALARS:
            least = min(attribute.ints, default=1) if name in _POSITIVE else attribute.i
            if least < 1:
                return f"{(_POSITIVE | _POSITIVE_SCALARS)[name]} of {least}; it must be 1 or more"
    return None


def _check_functions(graph: Graph) -> None:
    for key, function in graph.functions.items():
        nodes = [*function.node, *(n for node in function.node for body in nested_graphs(node) for n in body.node)]
        for node in nodes:
            _check_attributes(node, node.name or key[1], graph.opset)
