"""The files that a model was read from, which no command may write over."""

import os

from tidlcheck.errors import ModelError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.onnx.save import data_files
from tidlcheck.graph import Graph


def sources_of(model: ModelSource, graph: Graph) -> frozenset[str]:
    """The model's own file, if it has one, and those of its external data."""
    if isinstance(model, str | os.PathLike):
        return data_files(graph) | {os.path.realpath(model)}
    return data_files(graph)


def external_data_of(model: str) -> frozenset[str]:
    """Nothing for a model that cannot be read: the command itself will say why."""
    try:
        return data_files(read_model(model))
    except ModelError:
        return frozenset()


def read_named(model: ModelSource | None) -> Graph | None:
    """For a command whose subject is another file, so that an error must say which model it is about."""
    if model is None:
        return None
    try:
        return read_model(model)
    except ModelError as error:
        name = model if isinstance(model, str | os.PathLike) else "the model"
        raise ModelError(f"{name}: {error}") from error
