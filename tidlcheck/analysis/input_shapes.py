"""Fixed sizes for the graph's inputs."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tidlcheck.errors import ModelError, Option, unknown_name
from tidlcheck.graph import UNKNOWN, Dim, Graph, Shape, TensorType, format_shape

InputShapes: TypeAlias = Mapping[str, Sequence[int]]
_OPTION = Option("input_shapes", "--input-shape")
_MAX_DIM = 2**31 - 1


def pinned(graph: Graph, given: InputShapes) -> tuple[Graph, list[str]]:
    """The graph with every input fixed, and a note on each input that changed. An open batch becomes 1."""
    for name in given:
        if name not in graph.inputs:
            raise ModelError(_OPTION, f": {unknown_name('input', str(name), graph.inputs)}")
    shapes = {name: _checked(name, sizes, graph.stored.get(name, UNKNOWN)) for name, sizes in given.items()}
    symbols = _symbols(graph, shapes)
    stored, notes = dict(graph.stored), []
    for name in graph.inputs:
        before = graph.stored.get(name, UNKNOWN)
        if before.dtype is None or before.shape is not None:
            continue
        shape = shapes[name] if name in shapes else _completed(name, before.dims, symbols)
        stored[name] = TensorType(before.dtype, shape)
        assumed = name not in shapes and before.dims and _is_dynamic(before.dims[0]) and before.dims[0] not in symbols
        note = f"{name} {format_shape(before.dims)} is now {format_shape(shape)}"
        notes.append(note + (" (batch taken as 1)" if assumed else ""))
    return (dataclasses.replace(graph, stored=stored) if notes else graph), notes


def _is_dynamic(dim: Dim) -> bool:
    return not isinstance(dim, int) or dim < 0


def _checked(name: str, sizes: Sequence[int], declared: TensorType) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError as error:
        raise ModelError(_OPTION, f": the shape of {name!r} must be a list of whole numbers") from error
    if not all(1 <= size <= _MAX_DIM for size in shape):
        raise ModelError(_OPTION, f": the sizes of {name!r} must be from 1 to {_MAX_DIM}: {format_shape(shape)}")
    dims = declared.dims if declared.dims is not None else shape
    if len(dims) != len(shape) or any(not _is_dynamic(a) and a != b for a, b in zip(dims, shape, strict=True)):
        raise ModelError(
            _OPTION,
            f": {format_shape(shape)} does not fit the input {name!r}, which is {format_shape(dims)}; "
            "only dynamic dims can be set",
        )
    return shape


def _symbols(graph: Graph, shapes: Mapping[str, Shape]) -> dict[Dim, int]:
    """The symbols that the given shapes settle. Some exporters use one symbol for all dims: that settles nothing."""
    sizes: dict[Dim, set[int]] = {}
    for name, shape in shapes.items():
        for dim, size in zip(graph.stored.get(name, UNKNOWN).dims or (), shape, strict=False):
            if isinstance(dim, str) and dim != "?":
                sizes.setdefault(dim, set()).add(size)
    return {dim: min(found) for dim, found in sizes.items() if len(found) == 1}


def _completed(name: str, dims: Sequence[Dim] | None, symbols: Mapping[Dim, int]) -> Shape:
    """The shape with its symbols filled in, and a batch of 1. Raises ModelError if a dim stays dynamic."""
    sizes: list[Dim] = []
    for axis, dim in enumerate(dims or ()):
        if not _is_dynamic(dim):
            sizes.append(dim)
        elif dim in symbols:
            sizes.append(symbols[dim])
        else:
            sizes.append(1 if axis == 0 else -1)
    shape = TensorType(None, tuple(sizes)).shape
    if dims is None or shape is None:
        example = ",".join("N" if size == -1 else str(size) for size in sizes) or "1,3,224,224"
        raise ModelError(
            f"the input {name!r} has the dynamic shape {format_shape(dims)}; give its sizes with ",
            _OPTION,
            f" {name}={example}",
        )
    return shape
