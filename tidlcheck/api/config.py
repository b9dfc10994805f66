"""`tidlcheck.write_config`."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.signatures import public
from tidlcheck.api.sources import sources_of
from tidlcheck.errors import SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.frames.files import files_behind
from tidlcheck.frames.loader import Sources, as_list
from tidlcheck.frames.preprocessing import preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import CompileKeywords, DetectorKeywords, File, pick
from tidlcheck.linting.report import report_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.linting.setups import lint_setup
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config.folder import model_name, write_folder
from tidlcheck.toolchain.config.osrt import SCRIPT, SCRIPT_ASIDE
from tidlcheck.toolchain.config.plan import Plan, Request, make_plan
from tidlcheck.toolchain.config.standalone import CONFIG, META_ARCH
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import is_safe_path
from tidlcheck.toolchain.meta_arch.assume import Answers
from tidlcheck.toolchain.results import ConfigResult

__all__ = ["ConfigResult", "config_with", "write_config"]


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
    request = make_request(input_shapes, calibration, as_float, tools, keywords)
    return config_with(model, Path(folder), checked_settings(keywords), request, force)


def make_request(
    input_shapes: InputShapes | None,
    calibration: Sources | None,
    as_float: bool,
    tools: File | None,
    keywords: Mapping[str, Any],
) -> Request:
    """`keywords` are those of a call, of which this takes the ones for pre-processing and for detectors."""
    return Request(
        input_shapes=input_shapes or {},
        calibration=() if calibration is None else as_list(calibration),
        preprocessing=preprocessing_from(keywords),
        as_float=bool(as_float),
        tools=tools or os.environ.get("TIDL_TOOLS_PATH") or None,
        answers=Answers(**pick(DetectorKeywords, keywords)),
    )


def only_profile(settings: Settings) -> Profile:
    if settings.further:
        raise SettingsError("a compilation is for one release; name only that one")
    return settings.profile


def inputs_of(model: ModelSource, graph: Graph, request: Request) -> list[str]:
    """The files that must not be written over."""
    paths = [os.fspath(source) for source in request.calibration if isinstance(source, str | os.PathLike)]
    return [*sources_of(model, graph), *files_behind(paths)]


def config_with(
    model: ModelSource, folder: Path, settings: Settings, request: Request, force: bool = False
) -> ConfigResult:
    graph = read_model(model)
    plan = make_plan(graph, only_profile(settings), request)
    source = Path(model) if isinstance(model, str | os.PathLike) else None
    return written(plan, folder, source, list(sources_of(model, graph)), settings, force)


def written(
    plan: Plan, folder: Path, source: Path | None, protected: Sequence[str], settings: Settings, force: bool = False
) -> ConfigResult:
    files = write_folder(plan, folder, source, [*protected, *settings.sources], force)
    settings = dataclasses.replace(settings, profile=plan.profile)
    notes = list(plan.notes)
    if not plan.frames:
        otherwise = "pass them to the script" if plan.profile.is_osrt else "write the file that inData names"
        notes.append(f"There are no calibration frames yet: give --calibration, or {otherwise}.")
    if plan.profile.is_osrt and os.path.exists(folder / "artifacts" / "allowedNode.txt"):
        notes.append(f"{folder / 'artifacts'} is of an earlier compilation, until the script has run again.")
    if not is_safe_path(os.path.abspath(folder)):
        notes.append("TI's shell commands do not survive this folder's path. Use a plainer one, or 'tidlcheck import'.")
    if plan.profile.is_osrt:
        script = SCRIPT
        if folder / SCRIPT_ASIDE in files:
            script = SCRIPT_ASIDE
            notes.append(f"{folder / SCRIPT} is yours or was edited, and is left alone; --force replaces it.")
        command = shlex.join(["python", os.path.join(folder, script)])
        described = plan.meta_arch and folder / META_ARCH
        report = lint_setup(plan.graph, settings, None, described) if described else report_on(plan.graph, settings)
    else:
        importer = os.path.join(
            os.path.abspath(plan.request.tools) if plan.request.tools else "", installation_facts().importer
        )
        command = f"cd {shlex.quote(os.path.abspath(folder))} && {shlex.join([importer, CONFIG])}"
        report = lint_setup(plan.graph, settings, folder / CONFIG, None)
    copy = folder / model_name(plan)
    report = msgspec.structs.replace(report, path=str(copy if copy in files else source))
    return ConfigResult(tuple(map(str, files)), tuple(notes), command, report)
