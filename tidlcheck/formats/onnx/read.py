"""An ONNX file or message, into the graph."""

import warnings
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.extent import check_counts, check_extent
from tidlcheck.formats.onnx.nodes import constant_of, node_from_proto, standard_domain
from tidlcheck.formats.onnx.tensors import constant_from_proto, constant_from_sparse, text, type_from_proto
from tidlcheck.formats.onnx.validate import validate
from tidlcheck.graph import Graph
from tidlcheck.graph.order import topological


def read_file(path: Path) -> Graph:
    try:
        # From bytes, since `onnx.load` would choose its parser by the file's suffix.
        with warnings.catch_warnings():
            # Old protobuf warns of trailing bytes, before `onnx` raises for them.
            warnings.simplefilter("ignore", RuntimeWarning)
            model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError("the file does not parse as ONNX: it is truncated, corrupt, or of another format") from error
    return read_proto(model, path)


def read_proto(model: onnx.ModelProto, path: Path | None = None) -> Graph:
    body = model.graph
    if not body.output:
        raise ModelError("this is not a complete ONNX model: it has no graph outputs; is the file truncated?")
    opsets = {standard_domain(entry.domain): entry.version for entry in model.opset_import}
    if not opsets:
        raise ModelError("this is not a complete ONNX model: it names no opset; is the file truncated?")
    check_counts(body)
    constants = {text(tensor.name): constant_from_proto(tensor, tensor.name, path) for tensor in body.initializer}
    for sparse in body.sparse_initializer:
        constants[text(sparse.values.name)] = constant_from_sparse(sparse, sparse.values.name, path)
    listed = [text(value.name) for value in body.input]
    inputs = tuple(name for name in listed if name not in constants)
    nodes = tuple(node_from_proto(proto, path) for proto in body.node)
    defined = {*inputs, *constants}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in defined:
                raise ModelError(f"tensor {name!r} is defined twice, the second time by node {node.label!r}")
            defined.add(name)
        if (constant := constant_of(node)) is not None:
            constants[node.output] = constant
    ordered = topological(nodes)
    graph = Graph(
        nodes=ordered,
        inputs=inputs,
        outputs=tuple(text(value.name) for value in body.output),
        constants=constants,
        stored={
            text(value.name): type_from_proto(value.type) for value in (*body.value_info, *body.output, *body.input)
        },
        opsets=opsets,
        ir_version=model.ir_version,
        listed_constants=frozenset(listed).difference(inputs),
        functions={(standard_domain(function.domain), text(function.name)): function for function in model.functions},
        was_sorted=ordered == nodes,
        native=model,
    )
    check_extent(graph)
    validate(graph, defined)
    return graph
