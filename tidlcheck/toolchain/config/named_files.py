"""The files that an import config or a runtime's options name."""

import os
from pathlib import Path

from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config.check import base_folder
from tidlcheck.toolchain.config.options import RuntimeOptions
from tidlcheck.toolchain.config.parse import parse
from tidlcheck.toolchain.files import read_bytes


def files_named_in(import_config: Path, settings: Settings) -> list[str]:
    """The model, prototxt and frames to which an import config or a runtime's options lead."""

    if import_config.suffix.lower() == ".json":
        options = RuntimeOptions(import_config, settings.profile)
        paths = [options.model, options.meta_arch]
    else:
        config = parse(read_bytes(import_config))
        base = base_folder(config, import_config)
        paths = [base / value for value in config.values.values() if isinstance(value, str)]
    return [str(path) for path in paths if path is not None and os.path.isfile(path)]
