"""What a model says about its parts without changing their meaning, carried over to the parts that remain."""

from functools import cache
from typing import Any

import msgspec
import onnx
from google.protobuf.message import DecodeError

from tidlcheck.graph import Graph, Node


def copy_notes(source: Any, target: Any) -> None:
    """Give a message the doc string and metadata of another of its kind. Older `onnx` has no metadata on most."""
    if source.doc_string:
        target.doc_string = as_text(source.doc_string)
    if getattr(source, "metadata_props", None):
        del target.metadata_props[:]
        target.metadata_props.extend(source.metadata_props)


def as_text(value: Any) -> Any:
    """Protobuf reads metadata that is not UTF-8 as bytes, and refuses to write those."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _node_notes() -> Any:
    """A message with a node's metadata_props alone. Before 1.16, `onnx` keeps that field and does not know it."""
    from tidlcheck.formats.messages import declare

    messages = {"Entry": "1 key bytes, 2 value bytes", "Notes": "9 entries *Entry"}
    return declare("tidlcheck.node_notes", messages, {})["Notes"]


def _notes_of(node: onnx.NodeProto) -> Any:
    try:
        notes = _node_notes().FromString(node.SerializeToString())
    except DecodeError:
        return _node_notes()()
    notes.DiscardUnknownFields()
    return notes


def _may_have_metadata(node: onnx.NodeProto) -> bool:
    """Most nodes have none, and this is quicker than to declare a message and parse them again."""
    if hasattr(node, "metadata_props"):
        return bool(node.metadata_props)
    known = onnx.NodeProto()
    known.CopyFrom(node)
    known.DiscardUnknownFields()
    return known.ByteSize() != node.ByteSize()


def node_metadata(node: onnx.NodeProto) -> dict[str, str]:
    """The node's metadata_props, under any release of `onnx`."""
    if not _may_have_metadata(node):
        return {}
    return {as_text(entry.key): as_text(entry.value) for entry in _notes_of(node).entries}


def with_notes(node: Node, source: Node) -> Node:
    """The node with the doc string and metadata of the one whose place it takes."""
    if source.native is None:
        return node
    notes = _notes_of(source.native)
    if not source.native.doc_string and not notes.entries:
        return node
    native = onnx.NodeProto()
    native.CopyFrom(node.native)
    if source.native.doc_string:
        native.doc_string = as_text(source.native.doc_string)
    if notes.entries:
        if hasattr(native, "metadata_props"):
            native.ClearField("metadata_props")
        native.DiscardUnknownFields()
        native.MergeFromString(notes.SerializeToString())
    return msgspec.structs.replace(node, native=native)


def copy_denotations(source: onnx.TypeProto, target: onnx.TypeProto) -> None:
    if source.denotation:
        target.denotation = as_text(source.denotation)
    old_dims, new_dims = source.tensor_type.shape.dim, target.tensor_type.shape.dim
    if len(old_dims) == len(new_dims):
        for old, new in zip(old_dims, new_dims, strict=True):
            if old.denotation:
                new.denotation = as_text(old.denotation)


def quantization_annotations(graph: Graph) -> list[onnx.TensorAnnotation]:
    """Those of the file whose tensor and parameters are still in the graph, under their present names."""
    if not isinstance(graph.native, onnx.ModelProto):
        return []
    kept = []
    for original in graph.native.graph.quantization_annotation:
        names = [original.tensor_name, *(entry.value for entry in original.quant_parameter_tensor_names)]
        names = [graph.new_names.get(name, name) for name in names]
        if all(name in graph.producers or name in graph.constants or name in graph.inputs for name in names):
            annotation = onnx.TensorAnnotation(tensor_name=names[0])
            for entry, name in zip(original.quant_parameter_tensor_names, names[1:], strict=True):
                annotation.quant_parameter_tensor_names.add(key=as_text(entry.key), value=name)
            kept.append(annotation)
    return kept
