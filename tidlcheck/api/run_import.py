"""`tidlcheck.run_import`."""

from pathlib import Path

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.fix import accuracy_request
from tidlcheck.api.signatures import public
from tidlcheck.compilation.job import make_compile_options
from tidlcheck.compilation.run_import import DEFAULT_SECONDS, ImportOptions, Progress, import_model
from tidlcheck.fixes.accuracy.results import DEFAULT_MAX_16BIT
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
    python: File | None = None,
    fix: bool = True,
    max_16bit: float | None = None,
    min_snr: float | None = None,
    emulate: bool = True,
    force: bool = False,
    timeout: float = DEFAULT_SECONDS,
    progress: Progress = None,
    **keywords: Unpack[CompileKeywords],
) -> ImportResult:
    """Fix a model, write its config into `folder`, run TI's tools, and judge the log, the artefacts and their results.

    The stand-alone importer runs, unless `flow` is "osrt" or `python` names the Python that has TI's runtime.
    With `calibration` frames, the model is made accurate as by `fix`, under `max_16bit` and `min_snr`; and, unless
    `emulate` is false, TI's PC emulation is compared with the float model and the simulation.
    A model that would fail or be wrong is run only with `force`, which also replaces files that are not ours.
    `progress` gets each line of the importer's output. The artefacts of an import with an error go to
    the subfolder "rejected", and those in "artifacts" stay.
    The rest is as for `write_config`; `tools` is needed, unless TIDL_TOOLS_PATH is set.
    """
    compile_options = make_compile_options(input_shapes, calibration, as_float, tools, keywords)
    request = accuracy_request(calibration, max_16bit, min_snr, None)
    options = ImportOptions(
        fix=fix,
        force=force,
        timeout=timeout,
        python=python,
        emulate=emulate,
        max_16bit=request.max_16bit if request else DEFAULT_MAX_16BIT,
        min_snr=min_snr,
        progress=progress,
    )
    return import_model(model, Path(folder), checked_settings(keywords), compile_options, options)
