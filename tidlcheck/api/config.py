"""`tidlcheck.write_config`."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.lint import checked, report_on
from tidlcheck.api.setups import lint_setup
from tidlcheck.api.sources import sources_of
from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.frames.files import files_behind
from tidlcheck.frames.loader import as_list
from tidlcheck.frames.preprocessing import KEYWORDS, preprocessing
from tidlcheck.graph import Graph
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings, load_settings
from tidlcheck.toolchain.config.folder import model_name, write_folder
from tidlcheck.toolchain.config.osrt import SCRIPT, SCRIPT_ASIDE
from tidlcheck.toolchain.config.plan import Plan, Request, make_plan
from tidlcheck.toolchain.config.standalone import CONFIG, META_ARCH
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import PathLike, is_safe_path
from tidlcheck.toolchain.meta_arch.assume import Answers, Family
from tidlcheck.toolchain.results import ConfigResult

__all__ = ["ConfigResult", "config_with", "write_config"]


def write_config(
    model: ModelSource, folder: PathLike, input_shapes: InputShapes | None = None, *, force: bool = False, **more: Any
) -> ConfigResult:
    """Write what TI's tools need to compile a model into a folder, and lint the model under it.

    `force` replaces files that tidlcheck did not write, or that were edited since.
    Other keywords: `calibration` (paths or arrays), with `mean`, `scale`, `std`, `bgr`, `resize` and `allow_nan`;
    `as_float` and `tools`; for a detector `detector`, `anchors`, `score_threshold`, `iou_threshold`, `max_detections`
    and `background`; and those of `lint`.
    """
    request = take_request(input_shapes, more)
    return config_with(model, Path(folder), checked(load_settings(**more)), request, force)


def take_request(input_shapes: InputShapes | None, keywords: dict[str, Any]) -> Request:
    """Takes its own keywords out."""

    def taken(kind: type[Any]) -> dict[str, Any]:
        given = {field.name: keywords.pop(field.name, None) for field in dataclasses.fields(kind)}
        return {name: value for name, value in given.items() if value is not None}

    answers = Answers(**taken(Answers))
    if answers.detector not in (None, *get_args(Family)):
        raise unknown_name("detector", str(answers.detector), get_args(Family))
    for name in ("score_threshold", "iou_threshold"):
        if not 0 <= (getattr(answers, name) or 0) <= 1:
            raise SettingsError(f"{name} is {getattr(answers, name)}; it must be from 0 to 1")
    if answers.max_detections is not None and not 1 <= answers.max_detections < 2**16:
        raise SettingsError(f"max_detections is {answers.max_detections}; it must be from 1 to {2**16 - 1}")
    if not all(len(size) == 2 and 0 < min(size) <= max(size) < 1e6 for level in answers.anchors for size in level):
        raise SettingsError("each anchor must be a width and a height in pixels, above 0")
    calibration = keywords.pop("calibration", None)
    return Request(
        input_shapes=input_shapes or {},
        calibration=() if calibration is None else as_list(calibration),
        preprocessing=preprocessing(**{name: keywords.pop(name, None) for name in KEYWORDS}),
        as_float=bool(keywords.pop("as_float", False)),
        tools=keywords.pop("tools", None) or os.environ.get("TIDL_TOOLS_PATH") or None,
        answers=answers,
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
