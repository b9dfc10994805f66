"""Writing a model to disk: whole or not at all, and with external data only where ONNX leaves no choice."""

import dataclasses
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx

from tidlcheck.formats.onnx.tensors import constant_to_proto, inlined, is_numpy_type
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.formats.output import staged
from tidlcheck.graph import Constant, Graph
from tidlcheck.graph.model import once_per_graph

INLINE_LIMIT = 2**31 - 2**26
"""Protobuf's limit, less room for the nodes."""
_ALWAYS_INLINE_BYTES = 1024
_ALIGNMENT = 4096


@once_per_graph
def needs_external_data(graph: Graph) -> bool:
    return sum(constant.nbytes for constant in graph.constants.values()) > INLINE_LIMIT


def with_data_placed(graph: Graph) -> Graph:
    """The graph with each constant marked as external or not, as it will be written."""
    outside = _too_large_to_inline(graph)
    moved = {}
    for name, constant in graph.constants.items():
        if name in outside and constant.file is None:
            moved[name] = Constant(constant.dtype, constant.shape, constant.value, file=os.devnull)
        elif name not in outside and constant.file is not None:
            moved[name] = inlined(constant)
    return dataclasses.replace(graph, constants={**graph.constants, **moved}) if moved else graph


def _too_large_to_inline(graph: Graph) -> set[str]:
    """TIDL reads no external data, so only the largest constants go outside, until the rest fits."""
    excess = sum(constant.nbytes for constant in graph.constants.values()) - INLINE_LIMIT
    outside: set[str] = set()
    if excess <= 0:
        return outside
    for name, constant in sorted(graph.constants.items(), key=lambda item: -item[1].nbytes):
        # A type that NumPy lacks survives only in its own message, and a Constant node's value in its node.
        is_movable = name not in graph.producers and (constant.file is not None or is_numpy_type(constant.dtype))
        if excess > 0 and is_movable and constant.nbytes > _ALWAYS_INLINE_BYTES:
            outside.add(name)
            excess -= constant.nbytes
    return outside


def data_files(graph: Graph) -> frozenset[str]:
    constants = [*graph.constants.values(), *(value for node in graph.nodes for value in node.attrs.values())]
    return frozenset(value.file for value in constants if isinstance(value, Constant) and value.file)


def save(
    model: onnx.ModelProto | Graph, path: Path, protected: Iterable[str | Path] = (), *, force: bool = False
) -> None:
    """A graph is written with its largest weights in `path`.data, and a message as it is."""
    data = path.parent / f"{path.name}.data"
    with staged([data, path] if isinstance(model, Graph) else [path], protected, force=force) as folder:
        if isinstance(model, Graph):
            with (folder / data.name).open("wb") as file:
                model = to_proto(with_data_placed(model), partial(_store, file, data.name))
        (folder / path.name).write_bytes(model.SerializeToString())


def _store(file: BinaryIO, location: str, constant: Constant, name: str) -> onnx.TensorProto:
    tensor = constant_to_proto(constant, name)
    if constant.file is None or not tensor.HasField("raw_data"):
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
