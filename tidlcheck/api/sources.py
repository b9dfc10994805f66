"""The files that a model was read from, which no command may write over."""

import os

from tidlcheck.errors import ModelError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.onnx.save import data_files
from tidlcheck.graph import Graph


def sources_of(model: ModelSource, graph: Graph) -> frozenset[str]:
    return data_files(graph) | ({os.path.realpath(model)} if isinstance(model, str | os.PathLike) else set())


def external_data_of(model: str) -> frozenset[str]:
    """Nothing for a model that cannot be read: the command itself will say why."""
    try:
        return data_files(read_model(model))
    except ModelError:
        return frozenset()
