"""A GraphDef, binary or text, or a SavedModel, into the graph. Consts become constants, and Placeholders inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tidlcheck.errors import ModelError
from tidlcheck.formats.commands import freeze_checkpoint, freeze_saved_model
from tidlcheck.formats.onnx.tensors import text
from tidlcheck.formats.sniff import saved_model_file, tensorflow_form
from tidlcheck.formats.tensorflow.functions import inlined
from tidlcheck.formats.tensorflow.nodes import attrs_of, tensor_name
from tidlcheck.formats.tensorflow.schema import GraphDef, SavedModel
from tidlcheck.formats.tensorflow.tensors import constant_from_proto, dims_of
from tidlcheck.graph import Array, Constant, Graph, Node, TensorType, bounds
from tidlcheck.graph.order import topological

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_WITHOUT_RESULT = ("NoOp", "Assert")
_MAX_OUTPUTS, _SPARE_OUTPUTS = 4096, 100_000
_NAME = re.compile(r"[^:^\s\x00][^:\s\x00]*")


@dataclass(frozen=True)
class Source:
    """What the graph keeps of its file."""

    proto: Any
    placeholders: Mapping[str, Any]
    obstacles: tuple[str, ...] = ()
    """The ways in which the file is not a plain binary GraphDef."""
    freeze: str = ""
    """The command that freezes the model, if it has variables. These are constants whose values cannot be read."""


def read_file(path: Path) -> Graph:
    file = saved_model_file(path) if path.is_dir() else path
    data = file.read_bytes()
    is_saved, is_text = tensorflow_form(data) or (False, False)
    if path.is_dir() and not is_saved:
        raise ModelError(f"the folder's {file.name} is not a SavedModel")
    message = _parsed(data, SavedModel() if is_saved else GraphDef(), is_text)
    if not is_saved:
        return read_proto(message, ["it is in text form"] if is_text else [], freeze_checkpoint(path))
    meta, key, signature = _served(message)
    outputs = [port.value.name for port in sorted(signature.outputs, key=lambda port: text(port.key))]
    return read_proto(meta.graph_def, ["it is a SavedModel"], freeze_saved_model(file.parent, key), outputs)


def _parsed(data: bytes, message: Any, is_text: bool) -> Any:
    try:
        if is_text:
            text_format.Parse(data.decode(), message, allow_unknown_field=True)
        else:
            message.ParseFromString(data)
    except (DecodeError, text_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise ModelError("the file does not parse as a TensorFlow graph: it is truncated or corrupt") from error
    return message


def _served(model: Any) -> tuple[Any, str, Any]:
    named = ((meta, text(entry.key), entry.value) for meta in model.meta_graphs for entry in meta.signature_def)
    found = [entry for entry in named if not entry[1].startswith("__")]
    chosen = [entry for entry in found if entry[1] == "serving_default"] or found
    if not chosen or len({key for _, key, _ in chosen}) > 1:
        names = ", ".join(repr(key) for _, key, _ in found) or "none"
        raise ModelError(f"the SavedModel needs one signature, or one named 'serving_default'; it has {names}")
    return chosen[0]


def read_proto(proto: Any, obstacles: Sequence[str] = (), freeze: str = "", served: Sequence[str] = ()) -> Graph:
    """Without `served` outputs, they are the nodes that nothing reads, as for TIDL."""
    bounds.require_at_most(len(proto.node), bounds.MAX_NODES, "nodes")
    top = _needed(proto.node, served, {}) if served else list(proto.node)
    protos, renames = inlined(top, proto.library)
    if [node.op for node in protos] != [node.op for node in top]:
        obstacles = [*obstacles, "its operators are inside functions"]
    elif any(text(name).endswith(":0") for node in protos for name in node.input):
        obstacles = [*obstacles, "it spells inputs with ':0'"]
    outputs = [renames.get(name, name) for name in map(tensor_name, served)]
    nodes = _wired(_needed(protos, outputs, renames) if served else protos, renames, outputs)
    if not served:
        read = {name.partition(":")[0] for node in nodes for name in node.reads}
        sources = ("Const", "Placeholder", *_VARIABLES, *_WITHOUT_RESULT)
        outputs = [node.name for node in nodes if node.name not in read and node.op not in sources]
    if not outputs:
        raise ModelError("this is not a complete TensorFlow graph: it has no outputs; is the file truncated?")
    placeholders = {node.name: node.native for node in nodes if node.op == "Placeholder"}
    variables = {node.name: _variable(node.native, freeze) for node in nodes if node.op in _VARIABLES}
    constants = {node.name: constant_from_proto(node.native) for node in nodes if node.op == "Const"} | variables
    operators = [node for node in nodes if node.name not in constants and node.name not in placeholders]
    for node in nodes:
        if len(node.outputs) > 1 and (node.name in constants or node.name in placeholders):
            raise ModelError(f"the {node.op} {node.name!r} has one output, and {node.outputs[-1]!r} is read")
    return Graph(
        nodes=topological(_without_back_edges(operators)),
        inputs=tuple(placeholders),
        outputs=tuple(dict.fromkeys(outputs)),
        constants=constants,
        stored={name: _declared(node, proto.versions.producer) for name, node in placeholders.items()},
        native=Source(proto, placeholders, tuple(obstacles), freeze if variables else ""),
        format="tensorflow",
    )


def _wired(protos: Sequence[Any], renames: Mapping[str, str], outputs: Sequence[str]) -> list[Node]:
    """A node has as many outputs as are read. Control inputs become its captures."""
    counts: dict[str, int] = {}
    for proto in protos:
        if text(proto.name) in counts or not _NAME.fullmatch(proto.name) or not text(proto.op):
            raise ModelError(f"the node {proto.name!r} is defined twice, or lacks a valid name or operator")
        counts[proto.name] = 1
    edges = [[renames.get(name, name) for name in map(tensor_name, proto.input)] for proto in protos]
    for name in (*outputs, *(name.removeprefix("^") for names in edges for name in names)):
        source, colon, port = name.partition(":")
        if source not in counts or (colon and not re.fullmatch("[1-9][0-9]{0,3}", port)):
            raise ModelError(f"the tensor {name!r} is read, and no node makes it; is the file truncated?")
        counts[source] = max(counts[source], int(port or 0) + 1)
    if max(counts.values(), default=0) > _MAX_OUTPUTS or sum(counts.values()) > len(counts) + _SPARE_OUTPUTS:
        raise ModelError("the file is damaged: its nodes have too many outputs")
    return [
        Node(
            proto.name,
            proto.op,
            tuple(name for name in names if not name.startswith("^")),
            (proto.name, *(f"{proto.name}:{index}" for index in range(1, counts[proto.name]))),
            attrs_of(proto),
            captures=tuple(name[1:] for name in names if name.startswith("^")),
            native=proto,
        )
        for proto, names in zip(protos, edges, strict=True)
    ]


def _needed(protos: Sequence[Any], outputs: Sequence[str], renames: Mapping[str, str]) -> list[Any]:
    """A SavedModel also holds the nodes that save and restore it."""
    by_name = {proto.name: proto for proto in protos}
    needed: set[str] = set()
    pending = list(outputs)
    while pending:
        tensor = text(pending.pop())
        name = renames.get(tensor, tensor).removeprefix("^").partition(":")[0]
        if name in by_name and name not in needed:
            needed.add(name)
            pending += by_name[name].input
    return [proto for proto in protos if proto.name in needed]


def _without_back_edges(nodes: Sequence[Node]) -> list[Node]:
    """A while loop is a legal cycle, closed by the edge from NextIteration to Merge."""
    ends = {node.name for node in nodes if node.op in ("NextIteration", "RefNextIteration")}
    return [
        msgspec.structs.replace(node, inputs=tuple(name for name in node.inputs if name not in ends))
        if node.op in ("Merge", "RefMerge")
        else node
        for node in nodes
    ]


def _declared(proto: Any, producer: int = 22) -> TensorType:
    shapes = [attr.value.shape for attr in proto.attr if attr.key == "shape"]
    dims = dims_of(shapes[-1]) if shapes else None
    dtype = attrs_of(proto).get("dtype")
    if not isinstance(dtype, str):
        raise ModelError(f"the {proto.op} {proto.name!r} has no type")
    # Before version 22, an empty shape stood for an unknown one.
    return TensorType(dtype, None if dims == () and producer < 22 else dims)


def _variable(proto: Any, freeze: str) -> Constant:
    declared = _declared(proto)
    return Constant(str(declared.dtype), declared.shape or (), partial(_unfrozen, proto.name, freeze), file=proto.name)


def _unfrozen(name: str, freeze: str) -> Array:
    raise ModelError(f"the value of the variable {name!r} is not in the graph; freeze it first: {freeze}")
