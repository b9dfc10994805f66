"""The files that a model was read from, which no command may write over."""

import os
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.onnx.save import data_files
from tidlcheck.graph import Graph
from tidlcheck.target.settings import Settings


def sources_of(model: ModelSource, graph: Graph) -> frozenset[str]:
    return data_files(graph) | ({os.path.realpath(model)} if isinstance(model, str | os.PathLike) else set())


def files_named_in(import_config: Path, settings: Settings) -> list[str]:
    """The model, prototxt and frames to which an import config or a runtime's options lead."""
    from tidlcheck.toolchain.config.check import base_folder
    from tidlcheck.toolchain.config.options import RuntimeOptions
    from tidlcheck.toolchain.config.parse import parse
    from tidlcheck.toolchain.files import read_bytes

    if import_config.suffix.lower() == ".json":
        options = RuntimeOptions(import_config, settings.profile)
        paths = [options.model, options.meta_arch]
    else:
        config = parse(read_bytes(import_config))
        base = base_folder(config, import_config)
        paths = [base / value for value in config.values.values() if isinstance(value, str)]
    return [str(path) for path in paths if path is not None and os.path.isfile(path)]


def external_data_of(model: str) -> frozenset[str]:
    """Nothing for a model that cannot be read: the command itself will say why."""
    try:
        return data_files(read_model(model))
    except ModelError:
        return frozenset()
