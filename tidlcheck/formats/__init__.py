"""One reader per file format, into the graph. Bad files are refused with a ModelError."""

import os
from pathlib import Path
from typing import TypeAlias

from onnx import ModelProto

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.read import read_proto
from tidlcheck.formats.sniff import format_of
from tidlcheck.graph import Graph
from tidlcheck.model_formats import MODEL_FORMATS

ModelSource: TypeAlias = str | os.PathLike[str] | ModelProto


def read_model(source: ModelSource) -> Graph:
    """Read a file or a model in memory. The graph refers to the model's weights and never changes them."""
    if isinstance(source, ModelProto):
        return read_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"expected a path or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        return MODEL_FORMATS[format_of(path)].read_file(path)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror or error}") from error
