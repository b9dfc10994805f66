"""One reader per file format, into the graph. Bad files are refused with a ModelError."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from onnx import ModelProto

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.read import read_proto, skim_file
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
    with _reading():
        return MODEL_FORMATS[format_of(path)].read_file(path)


@contextmanager
def skimmed_model(source: ModelSource) -> Iterator[Graph]:
    """As `read_model`, for work that needs few weights. An ONNX file's large ones stay on disk until they are read.

    The graph must not outlive the `with` block, which keeps the file open.
    """
    with ExitStack() as stack:
        with _reading():
            if isinstance(source, str | os.PathLike) and format_of(Path(source)) == "onnx":
                graph = skim_file(stack.enter_context(open(source, "rb")), Path(source))
            else:
                graph = read_model(source)
        yield graph


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror or error}") from error
