"""Writing the folder from which TI's tools compile a model, and linting the model under its files."""

import dataclasses
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.errors import SettingsError
from tidlcheck.findings import Report
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.sources import sources_of
from tidlcheck.frames.files import files_behind
from tidlcheck.frames.loader import Sources, as_list
from tidlcheck.frames.preprocessing import preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import DetectorKeywords, File, pick
from tidlcheck.linting.report import report_on
from tidlcheck.linting.setups import lint_setup
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config.folder import model_name, write_folder
from tidlcheck.toolchain.config.osrt import INFER, INFER_ASIDE, SCRIPT, SCRIPT_ASIDE
from tidlcheck.toolchain.config.param_yaml import param_yaml
from tidlcheck.toolchain.config.plan import CompileOptions, CompilePlan, make_plan
from tidlcheck.toolchain.config.standalone import CONFIG, META_ARCH
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import is_safe_path
from tidlcheck.toolchain.meta_arch.assume import DetectorOptions
from tidlcheck.toolchain.results import ConfigResult


def make_compile_options(
    input_shapes: InputShapes | None,
    calibration: Sources | None,
    as_float: bool,
    tools: File | None,
    keywords: Mapping[str, Any],
) -> CompileOptions:
    """`keywords` are those of a call, of which this takes the ones for pre-processing and for detectors."""
    return CompileOptions(
        input_shapes=input_shapes or {},
        calibration=() if calibration is None else as_list(calibration),
        preprocessing=preprocessing_from(keywords),
        as_float=bool(as_float),
        tools=tools or os.environ.get("TIDL_TOOLS_PATH") or None,
        detector_options=DetectorOptions(**pick(DetectorKeywords, keywords)),
        uint8_input=bool(keywords.get("uint8_input")),
        cut_postprocessing=bool(keywords.get("cut_postprocessing")),
    )


def only_profile(settings: Settings) -> Profile:
    """Raises SettingsError if the settings name several releases."""
    if settings.further:
        raise SettingsError("a compilation is for one release; name only that one")
    return settings.profile


def inputs_of(model: ModelSource, graph: Graph, compile_options: CompileOptions) -> list[str]:
    """The files that must not be written over."""
    paths = [os.fspath(source) for source in compile_options.calibration if isinstance(source, str | os.PathLike)]
    return [*sources_of(model, graph), *files_behind(paths)]


def path_of(model: ModelSource) -> Path | None:
    return Path(model) if isinstance(model, str | os.PathLike) else None


def write_job(
    model: ModelSource, folder: Path, settings: Settings, compile_options: CompileOptions, force: bool = False
) -> ConfigResult:
    graph = read_model(model)
    source = path_of(model)
    plan = make_plan(graph, only_profile(settings), compile_options, source=source)
    result = write_plan(plan, folder, source, list(sources_of(model, graph)), settings, force)
    if plan.profile.is_osrt and os.path.exists(folder / "artifacts" / "allowedNode.txt"):
        stale = f"{folder / 'artifacts'} is of an earlier compilation, until the script has run again."
        return msgspec.structs.replace(result, notes=(*result.notes, stale))
    return result


def write_plan(
    plan: CompilePlan,
    folder: Path,
    source: Path | None,
    protected: Sequence[str],
    settings: Settings,
    force: bool = False,
) -> ConfigResult:
    """`source` is the model's file. It is used where it lies, unless the plan has changed the model."""
    files = write_folder(plan, folder, source, [*protected, *settings.sources], force)
    report = _lint_under_files(plan, folder, dataclasses.replace(settings, profile=plan.profile))
    copy = folder / model_name(plan)
    # A copy has lost the decoding that its prototxt was written from, which lint would take for a gap.
    findings = tuple(found for found in report.findings if (found.name, found.effect) != ("meta-arch-boxes", "note"))
    report = msgspec.structs.replace(report, path=str(copy if copy in files else source), findings=findings)
    is_script_aside = folder / SCRIPT_ASIDE in files
    notes = (*plan.notes, *_notes(plan, folder, files))
    return ConfigResult(tuple(map(str, files)), notes, _command(plan, folder, is_script_aside), report)


def _lint_under_files(plan: CompilePlan, folder: Path, settings: Settings) -> Report:
    if not plan.profile.is_osrt:
        return lint_setup(plan.graph, settings, import_config=folder / CONFIG)
    if plan.meta_arch:
        return lint_setup(plan.graph, settings, meta_arch=folder / META_ARCH)
    return report_on(plan.graph, settings)


def _notes(plan: CompilePlan, folder: Path, files: Sequence[Path]) -> Iterator[str]:
    if not plan.frames:
        otherwise = "pass them to the script" if plan.profile.is_osrt else "write the file that inData names"
        yield f"There are no calibration frames yet: give --calibration, or {otherwise}."
    if plan.profile.is_osrt and (obstacles := param_yaml(plan, model_name(plan))[1]):
        yield f"Run it with {INFER}. TI's demo applications will not give its results: {'; '.join(obstacles)}."
    if not is_safe_path(os.path.abspath(folder)):
        yield "TI's shell commands do not survive this folder's path. Use a plainer one, or 'tidlcheck import'."
    if folder / SCRIPT_ASIDE in files:
        yield f"{folder / SCRIPT} is yours or was edited, and is left alone; --force replaces it."
    if folder / INFER_ASIDE in files:
        yield f"{folder / INFER} is yours or was edited, so the script that runs the model is {INFER_ASIDE}."


def _command(plan: CompilePlan, folder: Path, is_script_aside: bool) -> str:
    """What compiles the model, for a shell."""
    if plan.profile.is_osrt:
        script = SCRIPT_ASIDE if is_script_aside else SCRIPT
        return shlex.join(["python", os.path.join(folder, script)])
    importer = installation_facts().importer
    if plan.compile_options.tools:
        importer = os.path.join(os.path.abspath(plan.compile_options.tools), importer)
    return f"cd {shlex.quote(os.path.abspath(folder))} && {shlex.join([importer, CONFIG])}"
