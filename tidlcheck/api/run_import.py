"""`tidlcheck.run_import`."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from tidlcheck.api.config import inputs_of, only_profile, take_request, written
from tidlcheck.api.lint import checked, set_aside
from tidlcheck.api.log import as_text, log_with
from tidlcheck.errors import SettingsError
from tidlcheck.findings import VERDICTS, Finding, Report, finding, verdict_of
from tidlcheck.fixes.choice import Choice, choose
from tidlcheck.fixes.driver import Outcome, fix_graph
from tidlcheck.fixes.tidy.inputs import InputShapes
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.output import refuse_to_overwrite
from tidlcheck.graph import Graph
from tidlcheck.targets.settings import Settings, load_settings
from tidlcheck.toolchain.config.calibration import random_frames
from tidlcheck.toolchain.config.folder import model_name
from tidlcheck.toolchain.config.plan import Plan, Request, make_plan
from tidlcheck.toolchain.config.standalone import CONFIG, DESCRIPTOR, NETWORK, standalone_files
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import PathLike, is_safe_path, read_bytes
from tidlcheck.toolchain.installation import file_fault
from tidlcheck.toolchain.results import ImportResult
from tidlcheck.toolchain.run import Ending, run_importer

__all__ = ["ImportResult", "import_with", "run_import"]

LOG = "import.log"
DEFAULT_SECONDS = 3600.0
Progress = Callable[[str], None] | None


def run_import(
    model: ModelSource,
    folder: PathLike,
    input_shapes: InputShapes | None = None,
    *,
    fix: bool = True,
    force: bool = False,
    timeout: float = DEFAULT_SECONDS,
    progress: Progress = None,
    **more: Any,
) -> ImportResult:
    """Fix a model, write its config into `folder`, run TI's stand-alone importer, and judge by its log.

    A model that would fail or be wrong is run only with `force`. `progress` gets each line of the importer's output.
    Other keywords are those of `write_config`; `tools` is needed, unless TIDL_TOOLS_PATH is set.
    """
    request = take_request(input_shapes, more)
    return import_with(model, Path(folder), checked(load_settings(**more)), request, fix, force, timeout, progress)


def import_with(
    model: ModelSource,
    folder: Path,
    settings: Settings,
    request: Request,
    fix: bool,
    force: bool,
    timeout: float,
    progress: Progress,
) -> ImportResult:
    tools, settings = _tools(request), _standalone(settings)
    if not timeout > 0:
        raise SettingsError(f"the time limit is {timeout}; it must be above 0")
    graph = read_model(model)
    plan, applied = _planned(graph, settings, request, fix)
    protected = inputs_of(model, graph, request)
    config = written(plan, folder, None, protected, settings)
    if config.report.verdict in ("fails", "wrong") and not config.report.passes("error") and not force:
        return ImportResult(applied, config, None, None, (), config.report)
    artifacts = [folder / NETWORK, folder / f"{DESCRIPTOR}1.bin"]
    for path in (*artifacts, folder / LOG):
        refuse_to_overwrite(path, protected)
    for path in artifacts:
        path.unlink(missing_ok=True)  # Those of an earlier run must not pass for this one's.
    ending = _run(plan, folder, tools, timeout, progress)
    under = dataclasses.replace(settings, profile=plan.profile)
    text, name = as_text(read_bytes(folder / LOG)), str(folder / LOG)
    report = log_with(text, under, plan.graph, name, plan.profile.target.release, request.as_float)
    report = _with_more(report, list(_beyond_the_log(report, ending, artifacts, config.report)), settings)
    made = tuple(str(path) for path in artifacts if path.is_file())
    return ImportResult(applied, config, name, ending.status, made, report)


def _tools(request: Request) -> Path:
    if not request.tools:
        raise SettingsError("give TI's tools folder with --tools, or in TIDL_TOOLS_PATH")
    importer = Path(os.path.abspath(request.tools)) / installation_facts().importer
    if fault := file_fault(importer):
        raise SettingsError(f"{importer} {fault}; 'tidlcheck doctor --flow standalone' checks the whole folder")
    return importer.parent


def _standalone(settings: Settings) -> Settings:
    profile = settings.profile
    if profile.flow_is_chosen and profile.is_osrt:
        raise SettingsError("import runs the stand-alone importer; for osrt, 'tidlcheck config' writes a script")
    target = msgspec.structs.replace(profile.target, flow="standalone")
    return dataclasses.replace(settings, profile=dataclasses.replace(profile, target=target, flow_is_chosen=True))


def _planned(graph: Graph, settings: Settings, request: Request, fix: bool) -> tuple[Plan, tuple[str, ...]]:
    outcomes: list[Outcome] = []

    def fixed(part: Graph) -> Graph:
        outcomes.append(fix_graph(part, [profile.for_format(graph.format)], choose(Choice(), graph.format), {}))
        return outcomes[0].graph

    profile = only_profile(settings)
    plan = make_plan(graph, profile, request, fixed if fix else None)
    applied = tuple(change.name for outcome in outcomes for change in outcome.applied)
    unverified = (outcome.verification.reason for outcome in outcomes if not outcome.verification.verified)
    notes = [*plan.notes, *(f"The fixes are UNVERIFIED: {reason}." for reason in unverified)]
    if not plan.frames:
        notes.append("Calibrated on random frames, so the accuracy means nothing. Give --calibration for real use.")
    return dataclasses.replace(plan, frames=plan.frames or random_frames(plan.graph), notes=notes), applied


def _run(plan: Plan, folder: Path, tools: Path, timeout: float, progress: Progress) -> Ending:
    importer, folder = installation_facts().importer, Path(os.path.abspath(folder))
    if is_safe_path(folder) and is_safe_path(tools):
        return run_importer([str(tools / importer), CONFIG], folder, tools, folder / LOG, timeout, progress)
    # The importer puts its paths into shell commands as they are, so it gets links with plain names.
    with tempfile.TemporaryDirectory(prefix="tidlcheck-") as name:
        scratch = Path(name)
        if not is_safe_path(scratch):
            raise SettingsError(f"TI's importer cannot work in '{scratch.parent}'; set TMPDIR to a plain path")
        (scratch / "tools").symlink_to(tools)
        files = standalone_files(plan, str(scratch / model_name(plan)), name, str(scratch / "tools"))
        for entry in folder.iterdir():
            if entry.name not in (*files, "tools"):
                (scratch / entry.name).symlink_to(entry)
        for file, data in files.items():
            (scratch / file).write_bytes(data)
        command = [str(scratch / "tools" / importer), CONFIG]
        return run_importer(command, scratch, scratch / "tools", folder / LOG, timeout, progress)


def _beyond_the_log(report: Report, ending: Ending, artifacts: list[Path], predicted: Report) -> Iterator[Finding]:
    if ending.stopped:
        message = f"the importer was stopped after {ending.seconds:.0f} s, as {ending.stopped}"
        help = "If the log shows progress, raise --timeout or calibrate on fewer frames."
        yield finding("no-outcome", "fails", None, message, "measured", help=help)
    elif report.verdict != "fails" and ending.status:
        yield finding("import-error", "fails", None, f"the importer's exit status is {ending.status}", "measured")
    elif report.verdict == "accelerated" and (absent := [path.name for path in artifacts if file_fault(path)]):
        message = f"the log shows success, but the importer left no {' and no '.join(absent)}"
        yield finding("incomplete-artifacts", "fails", None, message, "measured", help="Check the free disk space.")
    if report.verdict == "accelerated":
        # A silent fault leaves a clean log.
        yield from (found for found in predicted.findings if found.effect == "wrong")


def _with_more(report: Report, more: list[Finding], settings: Settings) -> Report:
    verdict = min(report.verdict, verdict_of(more), key=VERDICTS.index)
    superseded = {"unlogged-fault", *(found.name for found in more if found.name == "no-outcome")}
    rest = [found for found in (*report.findings, *report.ignored) if found.name not in superseded]
    return set_aside(msgspec.structs.replace(report, verdict=verdict), [*more, *rest], settings)
