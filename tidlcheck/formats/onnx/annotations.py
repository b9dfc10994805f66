"""What a model says about its parts without changing their meaning, carried over to the parts that remain."""

from typing import Any

import msgspec
import onnx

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


def with_notes(node: Node, source: Node) -> Node:
    """The node with the doc string and metadata of the one whose place it takes."""
    if source.native is None or not (source.native.doc_string or getattr(source.native, "metadata_props", None)):
        return node
    native = onnx.NodeProto()
    native.CopyFrom(node.native)
    copy_notes(source.native, native)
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
