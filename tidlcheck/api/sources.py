"""The files that a model was read from, which no command may write over."""

import os

from tidlcheck.formats import ModelSource
from tidlcheck.formats.onnx.save import data_files
from tidlcheck.graph import Graph


def sources_of(model: ModelSource, graph: Graph) -> frozenset[str]:
    return data_files(graph) | ({os.path.realpath(model)} if isinstance(model, str | os.PathLike) else set())
