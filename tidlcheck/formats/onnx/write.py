"""The graph, back into an ONNX message."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from tidlcheck.formats.onnx.annotations import as_text, copy_denotations, copy_notes, quantization_annotations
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
            setattr(model, field, as_text(getattr(source, field)))
    model.metadata_props.extend(entry for entry in source.metadata_props if entry.key not in graph.new_metadata)
    for key, value in graph.new_metadata.items():
        if value:
            model.metadata_props.add(key=key, value=value)
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in graph.opsets.items())
    model.functions.extend(graph.functions.values())
    body = model.graph
    body.name = as_text(source.graph.name) or "main"
    copy_notes(source.graph, body)
    body.quantization_annotation.extend(quantization_annotations(graph))
    body.node.extend(map(node_to_proto, graph.nodes))
    initializers = _by_name(graph, source.graph.initializer)
    for name, constant in graph.constants.items():
        if name not in graph.producers:
            # `append` would serialise the weights and parse them again.
            body.initializer.add().CopyFrom(store(constant, name))
            if name in initializers:
                copy_notes(initializers[name], body.initializer[-1])
            if model.ir_version < _FREE_INITIALIZERS_IR and name not in graph.listed_constants:
                model.ir_version = _FREE_INITIALIZERS_IR
    listed = [name for name in graph.constants if name in graph.listed_constants]
    described = _by_name(graph, source.graph.value_info)
    body.input.extend(_values(graph, [*graph.inputs, *listed], described | _by_name(graph, source.graph.input)))
    body.output.extend(_values(graph, graph.outputs, described | _by_name(graph, source.graph.output)))
    inner = [name for name in graph.producers if name not in graph.output_set and graph.stored.get(name, UNKNOWN).dtype]
    # A constant needs an entry only for the sake of its notes.
    inner += [
        name
        for name in graph.constants
        if name in described and _has_notes(described[name]) and name not in graph.listed_constants
        if name not in graph.producers and name not in graph.output_set
    ]
    body.value_info.extend(_values(graph, inner, described))
    return model


def serialized_in_parts(graph: Graph) -> bytes:
    """Bytes that parse as `to_proto(graph)`, made without holding the weights several times over.

    Protobuf merges messages that follow one another, so each initializer is a model of its own. This is for a runtime,
    and not for a file, whose readers may expect one graph.
    """
    model = to_proto(graph, lambda constant, name: onnx.TensorProto(name=name))
    placeholders = list(model.graph.initializer)
    model.graph.ClearField("initializer")
    stream = io.BytesIO()
    stream.write(model.SerializeToString())
    for placeholder in placeholders:
        part = onnx.ModelProto()
        tensor = part.graph.initializer.add()
        tensor.CopyFrom(constant_to_proto(graph.constants[placeholder.name], placeholder.name))
        copy_notes(placeholder, tensor)
        stream.write(part.SerializeToString())
    return stream.getvalue()


def _by_name(graph: Graph, messages: Iterable[Any]) -> dict[str, Any]:
    return {graph.new_names.get(message.name, message.name): message for message in messages}


def _has_notes(value: onnx.ValueInfoProto) -> bool:
    return bool(value.doc_string or value.type.denotation or getattr(value, "metadata_props", None))


def _values(
    graph: Graph, names: Sequence[str], originals: Mapping[str, onnx.ValueInfoProto]
) -> list[onnx.ValueInfoProto]:
    """Keeps what the graph has no view of, such as doc strings and the types of sequences."""
    values = []
    for name in names:
        value = onnx.ValueInfoProto()
        if name in originals:
            value.CopyFrom(originals[name])
        value.name = name
        tensor_type = graph.constants[name].type if name in graph.constants else graph.stored.get(name, UNKNOWN)
        if tensor_type.dtype:
            value.type.CopyFrom(type_to_proto(tensor_type))
            if name in originals:
                copy_denotations(originals[name].type, value.type)
        values.append(value)
    return values
