"""The graph, back into an ONNX message."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import helper

from tidlcheck.formats.onnx.nodes import node_to_proto
from tidlcheck.formats.onnx.tensors import constant_to_proto, type_to_proto
from tidlcheck.graph import UNKNOWN, Constant, Graph

_MODEL_METADATA = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
_FREE_INITIALIZERS_IR = 4
"""Before it, every initializer had to be a graph input too."""


def to_proto(graph: Graph, store: Callable[[Constant, str], onnx.TensorProto] = constant_to_proto) -> onnx.ModelProto:
    """The model with the graph's stored types as its value_info. `store` makes each initializer, by default inline."""
    source: onnx.ModelProto = graph.native
    model = onnx.ModelProto(ir_version=graph.ir_version)
    for field in _MODEL_METADATA:
        if source.HasField(field):
            setattr(model, field, _as_text(getattr(source, field)))
    model.metadata_props.extend(source.metadata_props)
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in graph.opsets.items())
    model.functions.extend(graph.functions.values())
    body = model.graph
    body.name = _as_text(source.graph.name) or "main"
    if source.graph.doc_string:
        body.doc_string = _as_text(source.graph.doc_string)
    body.node.extend(map(node_to_proto, graph.nodes))
    for name, constant in graph.constants.items():
        if name not in graph.producers:
            body.initializer.append(store(constant, name))
            if model.ir_version < _FREE_INITIALIZERS_IR and name not in graph.listed_constants:
                model.ir_version = _FREE_INITIALIZERS_IR
    listed = [name for name in graph.constants if name in graph.listed_constants]
    body.input.extend(_values(graph, [*graph.inputs, *listed], source.graph.input))
    body.output.extend(_values(graph, graph.outputs, source.graph.output))
    inner = (name for name in graph.producers if name not in graph.output_set)
    body.value_info.extend(_values(graph, [name for name in inner if graph.stored.get(name, UNKNOWN).dtype], ()))
    return model


def _as_text(value: Any) -> Any:
    """Protobuf reads metadata that is not UTF-8 as bytes, and refuses to write those."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _values(graph: Graph, names: Sequence[str], originals: Sequence[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """Keeps what the graph has no view of, such as doc strings and the types of sequences."""
    by_name = {value.name: value for value in originals}
    values = []
    for name in names:
        value = onnx.ValueInfoProto(name=name)
        if name in by_name:
            value.CopyFrom(by_name[name])
        tensor_type = graph.constants[name].type if name in graph.constants else graph.stored.get(name, UNKNOWN)
        if tensor_type.dtype:
            value.type.CopyFrom(type_to_proto(tensor_type))
        values.append(value)
    return values
