"""An ONNX file or message, into the graph."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.extent import check_counts, check_extent
from tidlcheck.formats.onnx.nodes import constant_of, node_from_proto, standard_domain
from tidlcheck.formats.onnx.skim import skim
from tidlcheck.formats.onnx.tensors import constant_from_proto, constant_from_sparse, text, type_from_proto
from tidlcheck.formats.onnx.validate import validate
from tidlcheck.graph import Constant, Graph
from tidlcheck.graph.order import topological


def read_file(path: Path) -> Graph:
    with _parsing():
        # From bytes, since `onnx.load` would choose its parser by the file's suffix.
        model = onnx.load_model_from_string(path.read_bytes())
    return read_proto(model, path)


def skim_file(file: BinaryIO, path: Path) -> Graph:
    """As `read_file`, but large weights are read from the open file when they are asked for."""
    with _parsing():
        model, left_in_file = skim(file)
    return read_proto(model, path, left_in_file)


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # Old protobuf warns of trailing bytes, which are an error here.
            warnings.simplefilter("ignore", RuntimeWarning)
            yield
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError("the file does not parse as ONNX: it is truncated, corrupt, or of another format") from error


def read_proto(
    model: onnx.ModelProto, path: Path | None = None, left_in_file: Mapping[int, Constant] | None = None
) -> Graph:
    """`left_in_file` has, by their positions, the initializers whose values the message lacks."""
    body = model.graph
    if not body.output:
        raise ModelError("this is not a complete ONNX model: it has no graph outputs; is the file truncated?")
    opsets = {standard_domain(entry.domain): entry.version for entry in model.opset_import}
    if not opsets:
        raise ModelError("this is not a complete ONNX model: it names no opset; is the file truncated?")
    check_counts(body)
    left_in_file = left_in_file or {}
    constants = {}
    for index, tensor in enumerate(body.initializer):
        name = text(tensor.name)
        constants[name] = left_in_file.get(index) or constant_from_proto(tensor, name, path)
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
