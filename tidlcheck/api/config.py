"""`tidlcheck.write_config`."""

from pathlib import Path

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.signatures import public
from tidlcheck.compilation.job import make_compile_options, write_job
from tidlcheck.formats import ModelSource
from tidlcheck.frames.loader import Sources
from tidlcheck.keywords import CompileKeywords, File
from tidlcheck.linting.settings import checked_settings
from tidlcheck.toolchain.results import ConfigResult


@public
def write_config(
    model: ModelSource,
    folder: File,
    input_shapes: InputShapes | None = None,
    *,
    calibration: Sources | None = None,
    as_float: bool = False,
    tools: File | None = None,
    force: bool = False,
    **keywords: Unpack[CompileKeywords],
) -> ConfigResult:
    """Write what TI's tools need to compile a model into a folder, and lint the model under it.

    `calibration` has the frames, as paths or arrays. `as_float` imports in 32-bit float. `tools` is TI's tools folder,
    by default TIDL_TOOLS_PATH. `force` replaces files that tidlcheck did not write, or that were edited since.
    """
    compile_options = make_compile_options(input_shapes, calibration, as_float, tools, keywords)
    return write_job(model, Path(folder), checked_settings(keywords), compile_options, force)
