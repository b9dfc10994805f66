"""A part as the bytes of a file, with nothing in it of the rest of the model."""

import dataclasses
from collections.abc import Mapping
from importlib import import_module

import onnx

from tidlcheck.analysis.formats import sweep_any
from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import has_nested_graphs
from tidlcheck.formats.onnx.save import needs_external_data
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.formats.tensorflow import write as tensorflow
from tidlcheck.formats.tensorflow.schema import GraphDef
from tidlcheck.graph import Graph


def neutral_names(graph: Graph) -> dict[str, str]:
    """For each tensor, a name that says only what kind it is."""
    names: dict[str, str] = {}
    kinds = {"input": graph.inputs, "output": graph.outputs, "c": graph.constants, "t": graph.producers}
    for stem, members in kinds.items():
        names.update({name: f"{stem}{at}" for at, name in enumerate(name for name in members if name not in names)})
    return names


def to_bytes(graph: Graph, names: Mapping[str, str] | None = None, seed: int | None = None) -> bytes:
    """With `names`, the tensors take those, and all other text goes. With `seed`, TFLite's scales are drawn anew."""
    if needs_external_data(graph):
        raise ModelError("the part is above 2 GB; choose a smaller one")
    if graph.format == "tflite":
        packed: bytes = import_module("tidlcheck.parts.tflite").repacked(graph, names, seed)
        return packed
    return _onnx(graph, names) if graph.format == "onnx" else _tensorflow(graph, names)


def as_it_was(graph: Graph) -> bytes:
    """The quickest way to a file. One of TFLite still holds all of the original."""
    if graph.format != "tflite":
        return to_bytes(graph)
    whole: bytes = import_module("tidlcheck.formats.tflite.write").to_bytes(graph, sweep_any(graph).types)
    return whole


def _onnx(graph: Graph, names: Mapping[str, str] | None) -> bytes:
    nests = [node for node in graph.nodes if has_nested_graphs(node) or (node.domain, node.op) in graph.functions]
    if names is not None and nests:
        raise ModelError(
            f"{nests[0].op} node {nests[0].label!r} holds a graph with names of its own, which would stay; "
            "cut the part without it, or inline it with `tidlcheck fix` first"
        )
    if not nests and (names is not None or graph.functions):
        domains = {"", *(node.domain for node in graph.nodes)}
        opsets = {domain: version for domain, version in graph.opsets.items() if domain in domains}
        graph = dataclasses.replace(graph, functions={}, opsets=opsets)
    model = to_proto(graph)
    return bytes((model if names is None else _scrubbed_onnx(model, names)).SerializeToString())


def _scrubbed_onnx(model: onnx.ModelProto, names: Mapping[str, str]) -> onnx.ModelProto:
    """Built anew from the fields that matter, so that none of a newer ONNX's is overlooked."""
    clean = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    body, symbols = clean.graph, dict[str, str]()
    body.name = "part"
    for index, node in enumerate(model.graph.node):
        inputs, outputs = ([names.get(name, "") for name in side] for side in (node.input, node.output))
        new = body.node.add(name=f"{node.op_type}_{index}", op_type=node.op_type, input=inputs, output=outputs)
        new.domain = node.domain
        new.attribute.extend(node.attribute)
        for attribute in new.attribute:
            attribute.ClearField("doc_string")
            if attribute.HasField("t"):
                _scrub_tensor(attribute.t, "")
    body.initializer.extend(model.graph.initializer)
    for tensor in body.initializer:
        _scrub_tensor(tensor, names[tensor.name])
    for field in ("input", "output", "value_info"):
        for value in getattr(model.graph, field):
            declared = getattr(body, field).add(name=names[value.name], type=value.type).type
            for dim in declared.tensor_type.shape.dim:
                if dim.dim_param:
                    dim.dim_param = symbols.setdefault(dim.dim_param, f"d{len(symbols)}")
    clean.DiscardUnknownFields()
    return clean


def _scrub_tensor(tensor: onnx.TensorProto, name: str) -> None:
    tensor.name = name
    for field, _ in tensor.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            tensor.ClearField(field.name)


def _tensorflow(graph: Graph, names: Mapping[str, str] | None) -> bytes:
    model = tensorflow.to_proto(graph)
    if model.HasField("library"):
        raise ModelError("the part calls functions, which hold the rest of the model; freeze the graph first")
    clean = GraphDef(versions=model.versions)
    for node in model.node:
        if names is None:
            clean.node.append(node)
            continue
        inputs = [_respelled(name, names) for name in node.input]
        attrs = [attr for attr in node.attr if not attr.key.startswith("_")]
        clean.node.add(name=names[node.name], op=node.op, input=inputs, attr=attrs)
    return bytes(clean.SerializeToString())


def _respelled(spelled: str, names: Mapping[str, str]) -> str:
    node, colon, port = spelled.removeprefix("^").partition(":")
    return "^" * spelled.startswith("^") + names[node] + colon + port
