"""Writing a model to disk: whole or not at all, and with external data only where ONNX leaves no choice."""

import dataclasses
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx

from tidlcheck.formats.onnx.tensors import constant_to_proto, inlined
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.formats.output import staged
from tidlcheck.graph import Constant, Graph

INLINE_LIMIT = 2**31 - 2**26
"""Protobuf's limit, less room for the nodes."""
_ALWAYS_INLINE_BYTES = 1024
_ALIGNMENT = 4096


def needs_external_data(graph: Graph) -> bool:
    return sum(constant.nbytes for constant in graph.constants.values()) > INLINE_LIMIT


def with_data_placed(graph: Graph) -> Graph:
    """The graph with each constant marked as external or not, as it will be written."""
    is_large = needs_external_data(graph)
    moved = {}
    for name, constant in graph.constants.items():
        if is_large and _goes_outside(constant):
            if constant.file is None and constant.native is None:
                moved[name] = Constant(constant.dtype, constant.shape, constant.value, file=os.devnull)
        elif constant.file is not None:
            moved[name] = inlined(constant)
    return dataclasses.replace(graph, constants={**graph.constants, **moved}) if moved else graph


def data_files(graph: Graph) -> frozenset[str]:
    constants = [*graph.constants.values(), *(value for node in graph.nodes for value in node.attrs.values())]
    return frozenset(value.file for value in constants if isinstance(value, Constant) and value.file)


def save(
    model: onnx.ModelProto | Graph, path: Path, protected: Iterable[str | Path] = (), *, force: bool = False
) -> None:
    """A graph is written with its weights in `path`.data, and a message as it is."""
    data = path.parent / f"{path.name}.data"
    with staged([data, path] if isinstance(model, Graph) else [path], protected, force=force) as folder:
        if isinstance(model, Graph):
            with (folder / data.name).open("wb") as file:
                model = to_proto(model, partial(_store, file, data.name))
        (folder / path.name).write_bytes(model.SerializeToString())


def _goes_outside(constant: Constant) -> bool:
    return constant.nbytes > _ALWAYS_INLINE_BYTES and constant.dtype != "string"


def _store(file: BinaryIO, location: str, constant: Constant, name: str) -> onnx.TensorProto:
    tensor = constant_to_proto(constant, name)
    if not _goes_outside(constant) or not tensor.HasField("raw_data"):
        return tensor
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    length = file.write(tensor.raw_data)
    outside = onnx.TensorProto(
        name=name, dims=tensor.dims, data_type=tensor.data_type, data_location=onnx.TensorProto.EXTERNAL
    )
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        outside.external_data.add(key=key, value=str(value))
    return outside
