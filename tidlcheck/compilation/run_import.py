"""Fixing a model, running TI's stand-alone importer on it, and judging the outcome."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tidlcheck.compilation.job import inputs_of, only_profile, path_of, write_plan
from tidlcheck.compilation.log import as_text, report_on_log
from tidlcheck.errors import Option, SettingsError
from tidlcheck.findings import VERDICTS, Report, finding, verdict_of
from tidlcheck.fixes.driver.run import Outcome, fix_graph
from tidlcheck.fixes.driver.selection import FixOptions, choose
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.marks import content_digest
from tidlcheck.formats.output import refuse_to_overwrite, write_text, writing
from tidlcheck.graph import Graph
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config.calibration import random_frames
from tidlcheck.toolchain.config.folder import model_name
from tidlcheck.toolchain.config.plan import CompileOptions, CompilePlan, make_plan
from tidlcheck.toolchain.config.standalone import CONFIG, DESCRIPTOR, NETWORK, standalone_files
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import is_safe_path, read_bytes
from tidlcheck.toolchain.installation import file_fault
from tidlcheck.toolchain.provenance import ARTIFACTS, Provenance, digests, keep_artifacts
from tidlcheck.toolchain.results import ImportResult
from tidlcheck.toolchain.run import Ending, run_importer

LOG = "import.log"
_NOT_RUN = "tidlcheck did not run the importer on the model that is now in this folder.\n"
_WORKPLACE_PREFIX = ".tidlcheck-"
DEFAULT_SECONDS = 3600.0
Progress = Callable[[str], None] | None


def import_model(
    model: ModelSource,
    folder: Path,
    settings: Settings,
    compile_options: CompileOptions,
    fix: bool,
    force: bool,
    timeout: float,
    progress: Progress,
) -> ImportResult:
    """See `tidlcheck.run_import`."""
    tools = _tools_folder(compile_options)
    settings = _standalone(settings)
    if not timeout > 0:
        raise SettingsError(f"the time limit is {timeout}; it must be above 0")
    graph = read_model(model)
    plan, outcomes = _fixed_plan(graph, settings, compile_options, fix, path_of(model))
    applied = tuple(change.name for outcome in outcomes for change in outcome.applied)
    protected = [*inputs_of(model, graph, compile_options), *settings.sources]
    log = folder / LOG
    if os.path.lexists(log):
        refuse_to_overwrite(log, protected, force=force)
    config = write_plan(plan, folder, None, protected, settings, force)
    if refusal := _refusal(config.report, outcomes, settings, force):
        if log.exists():  # That of an earlier model must not pass for this one's.
            write_text(log, _NOT_RUN, protected, force=force)
        return ImportResult(applied, config, None, None, (), refusal)
    write_text(log, "", protected, force=force)
    # Before the run, as the user may export the model again meanwhile.
    job = digests(folder, map(Path, config.files))
    models = [job[model_name(plan)]]
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        models.append(content_digest(Path(model)).hex())
    with _workplace(plan, folder, tools, config.files) as (scratch, plain_tools):
        command = [str(plain_tools / installation_facts().importer), CONFIG]
        ending = run_importer(command, scratch, plain_tools, log, timeout, progress)
        made = [path for path in (scratch / NETWORK, scratch / f"{DESCRIPTOR}1.bin") if path.is_file()]
        report = _report_on_run(log, ending, scratch, plan, config.report, settings)
        record = Provenance(digests(scratch / ARTIFACTS, made), job, models, is_sound=report.passes("error"))
        place = keep_artifacts(scratch / ARTIFACTS, folder, record, protected, force)
    return ImportResult(
        applied, config, str(log), ending.status, tuple(str(place / path.name) for path in made), report
    )


def _refusal(predicted: Report, outcomes: Sequence[Outcome], settings: Settings, force: bool) -> Report | None:
    """Why the importer is not to be run, if it is not."""
    for outcome in outcomes:
        if settings.require_verified and outcome.changed and not outcome.verification.verified:
            message = f"the model was changed, and could not be run against the original: {outcome.verification.reason}"
            help = outcome.verification.remedy or None
            unverified = finding("unverified-fix", "unknown", None, message, "measured", help=help)
            verdict = min(predicted.verdict, "unknown", key=VERDICTS.index)
            return msgspec.structs.replace(predicted, verdict=verdict, findings=(unverified, *predicted.findings))
    if predicted.verdict in ("fails", "wrong") and not predicted.passes("error") and not force:
        return predicted
    return None


def _tools_folder(compile_options: CompileOptions) -> Path:
    if not compile_options.tools:
        raise SettingsError("give TI's tools folder with ", Option("tools"), ", or in TIDL_TOOLS_PATH")
    importer = Path(os.path.abspath(compile_options.tools)) / installation_facts().importer
    if fault := file_fault(importer):
        raise SettingsError(f"{importer} {fault}; 'tidlcheck doctor --flow standalone' checks the whole folder")
    return importer.parent


def _standalone(settings: Settings) -> Settings:
    profile = settings.profile
    if profile.flow_is_chosen and profile.is_osrt:
        raise SettingsError("import runs the stand-alone importer; for osrt, 'tidlcheck config' writes a script")
    target = msgspec.structs.replace(profile.target, flow="standalone")
    return dataclasses.replace(settings, profile=dataclasses.replace(profile, target=target, flow_is_chosen=True))


def _fixed_plan(
    graph: Graph, settings: Settings, compile_options: CompileOptions, fix: bool, source: Path | None
) -> tuple[CompilePlan, list[Outcome]]:
    outcomes: list[Outcome] = []

    def fixed(part: Graph) -> Graph:
        outcomes.append(fix_graph(part, [profile.for_format(graph.format)], choose(FixOptions(), graph.format), {}))
        return outcomes[0].graph

    profile = only_profile(settings)
    plan = make_plan(graph, profile, compile_options, fixed if fix else None, source)
    changed = (outcome.verification for outcome in outcomes if outcome.changed)
    unverified = (verification.reason for verification in changed if not verification.verified)
    notes = [*plan.notes, *(f"The fixes are UNVERIFIED: {reason}." for reason in unverified)]
    if not plan.frames:
        notes.append("Calibrated on random frames, so the accuracy means nothing. Give --calibration for real use.")
    return dataclasses.replace(plan, frames=plan.frames or random_frames(plan.graph), notes=notes), outcomes


@contextmanager
def _workplace(plan: CompilePlan, folder: Path, tools: Path, files: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """A folder for the importer alone, so that it cannot harm the last good artefacts; and the path to its tools.

    The importer puts its paths into shell commands as they are, so it gets the job's files as links with plain names.
    """
    folder_path = os.path.abspath(folder)
    parent = folder_path if is_safe_path(os.path.join(folder_path, _WORKPLACE_PREFIX + "x" * 8)) else None
    with writing(folder), tempfile.TemporaryDirectory(prefix=_WORKPLACE_PREFIX, dir=parent) as name:
        scratch = Path(name)
        if not is_safe_path(scratch):
            raise SettingsError(f"TI's importer cannot work in '{scratch.parent}'; set TMPDIR to a plain path")
        if not is_safe_path(tools):
            (scratch / "tools").symlink_to(tools)
            tools = scratch / "tools"
        (scratch / ARTIFACTS).mkdir()
        own = standalone_files(plan, str(scratch / model_name(plan)), name, str(tools))
        for file, data in own.items():
            (scratch / file).write_bytes(data)
        for entry in {Path(file).relative_to(folder).parts[0] for file in files}.difference(own):
            (scratch / entry).symlink_to(os.path.join(folder_path, entry))
        yield scratch, tools


def _report_on_run(
    log: Path, ending: Ending, scratch: Path, plan: CompilePlan, predicted: Report, settings: Settings
) -> Report:
    """The log's findings, and what the log cannot show."""
    settings_of_plan = dataclasses.replace(settings, profile=plan.profile)
    text = as_text(read_bytes(log))
    report = report_on_log(
        text, settings_of_plan, plan.graph, str(log), is_release_given=True, is_float=plan.compile_options.as_float
    )
    # The config's own report has the silent faults under their own names.
    findings = [item for item in (*report.findings, *report.ignored) if item.name != "unlogged-fault"]
    verdict = verdict_of(findings)
    absent = [Path(name).name for name in (NETWORK, f"{DESCRIPTOR}1.bin") if file_fault(scratch / name)]
    if ending.stopped:
        message = f"the importer was stopped after {ending.seconds:.0f} s, as {ending.stopped}"
        help = "If the log shows progress, raise --timeout or calibrate on fewer frames."
        findings = [item for item in findings if item.name != "no-outcome"]
        findings.insert(0, finding("no-outcome", "fails", None, message, "measured", help=help))
    elif verdict != "fails" and ending.status:
        message = f"the importer's exit status is {ending.status}"
        findings.insert(0, finding("import-error", "fails", None, message, "measured"))
    elif verdict == "accelerated" and absent:
        message = f"the log shows success, but the importer left no {' and no '.join(absent)}"
        help = "Check the free disk space."
        findings.insert(0, finding("incomplete-artifacts", "fails", None, message, "measured", help=help))
    if verdict != "fails":
        logged = {(item.name, item.output) for item in findings}
        silent = (item for item in predicted.findings if item.effect == "wrong")
        findings += [item for item in silent if (item.name, item.output) not in logged]
    return with_findings(msgspec.structs.replace(report, verdict=verdict_of(findings)), findings, settings)
