"""`tidlcheck.run_import`."""

from pathlib import Path

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.signatures import public
from tidlcheck.compilation.job import make_compile_options
from tidlcheck.compilation.run_import import DEFAULT_SECONDS, Progress, import_model
from tidlcheck.formats import ModelSource
from tidlcheck.frames.loader import Sources
from tidlcheck.keywords import CompileKeywords, File
from tidlcheck.linting.settings import checked_settings
from tidlcheck.toolchain.results import ImportResult


@public
def run_import(
    model: ModelSource,
    folder: File,
    input_shapes: InputShapes | None = None,
    *,
    calibration: Sources | None = None,
    as_float: bool = False,
    tools: File | None = None,
    fix: bool = True,
    force: bool = False,
    timeout: float = DEFAULT_SECONDS,
    progress: Progress = None,
    **keywords: Unpack[CompileKeywords],
) -> ImportResult:
    """Fix a model, write its config into `folder`, run TI's stand-alone importer, and judge by its log.

    A model that would fail or be wrong is run only with `force`, which also replaces files that are not ours.
    `progress` gets each line of the importer's output. The artefacts of an import that does not pass go to
    the subfolder "rejected", and those in "artifacts" stay.
    The rest is as for `write_config`; `tools` is needed, unless TIDL_TOOLS_PATH is set.
    """
    compile_options = make_compile_options(input_shapes, calibration, as_float, tools, keywords)
    return import_model(model, Path(folder), checked_settings(keywords), compile_options, fix, force, timeout, progress)
