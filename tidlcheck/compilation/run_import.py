"""Fixing a model, running TI's tools on it, and judging the outcome by the log, the artefacts and the emulation."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tidlcheck.compilation.emulation import EmulationCheck, check_emulation
from tidlcheck.compilation.fixing import ImportFixer
from tidlcheck.compilation.flows import EmulationFailed, Flow, RuntimeFlow, StandaloneFlow, Workplace, last_line
from tidlcheck.compilation.job import inputs_of, only_profile, path_of, write_plan
from tidlcheck.compilation.log import as_text, report_on_log
from tidlcheck.errors import Option, SettingsError
from tidlcheck.findings import VERDICTS, Finding, Report, finding, verdict_of
from tidlcheck.fixes.accuracy.results import DEFAULT_MAX_16BIT, Accuracy
from tidlcheck.fixes.accuracy.search import Goal
from tidlcheck.fixes.driver.run import Outcome
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.marks import content_digest
from tidlcheck.formats.output import refuse_to_overwrite, write_text, writing
from tidlcheck.graph import Graph
from tidlcheck.keywords import File
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config.calibration import random_frames
from tidlcheck.toolchain.config.folder import model_name
from tidlcheck.toolchain.config.osrt import INFER
from tidlcheck.toolchain.config.param_yaml import PARAM_YAML
from tidlcheck.toolchain.config.plan import CompileOptions, CompilePlan, make_plan
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.files import is_safe_path, read_bytes
from tidlcheck.toolchain.logs.naming import is_open_after_import
from tidlcheck.toolchain.provenance import (
    ARTIFACTS,
    BOARD,
    Provenance,
    adopt_script_output,
    digests,
    keep_artifacts,
    read_provenance,
)
from tidlcheck.toolchain.results import ImportResult
from tidlcheck.toolchain.run import Ending, run_importer

LOG = "import.log"
DEFAULT_SECONDS = 3600.0
Progress = Callable[[str], None] | None
_NOT_RUN = "tidlcheck did not run the importer on the model that is now in this folder.\n"
_WORKPLACE_PREFIX = ".tidlcheck-"
_PC_ONLY = "not-compiled"
"""The one failure after which the artefacts still run in TI's emulation."""


@dataclass(frozen=True)
class ImportOptions:
    """What the user asks of `import`, beyond the compilation."""

    fix: bool = True
    force: bool = False
    timeout: float = DEFAULT_SECONDS
    python: File | None = None
    emulate: bool = True
    max_16bit: float = DEFAULT_MAX_16BIT
    min_snr: float | None = None
    progress: Progress = None
    """Gets each line of the importer's output."""
    on_step: Progress = None
    """Is told what tidlcheck itself is doing."""

    @property
    def goal(self) -> Goal:
        return Goal(self.min_snr, float(self.max_16bit), is_unsafe=False)

    def tell(self, step: str) -> None:
        if self.on_step is not None:
            self.on_step(step)


def import_model(
    model: ModelSource, folder: Path, settings: Settings, compile_options: CompileOptions, options: ImportOptions
) -> ImportResult:
    """See `tidlcheck.run_import`."""
    if not compile_options.tools:
        raise SettingsError("give TI's tools folder with ", Option("tools"), ", or in TIDL_TOOLS_PATH")
    if not options.timeout > 0:
        raise SettingsError(f"the time limit is {options.timeout}; it must be above 0")
    fixer = ImportFixer(options.goal, options.tell)
    tools = Path(os.path.abspath(compile_options.tools))
    graph = read_model(model)
    settings = _with_flow(settings, graph, tools, compile_options, options)
    is_osrt = settings.profile.is_osrt
    flow: Flow = RuntimeFlow(tools, options.python, graph.format) if is_osrt else StandaloneFlow(tools)
    protected = [*inputs_of(model, graph, compile_options), *settings.sources]
    log = folder / LOG
    _require_replaceable(folder, is_osrt, protected, options.force)

    plan = _fixed_plan(graph, settings, compile_options, fixer if options.fix else None, path_of(model))
    config = write_plan(plan, folder, None, protected, settings, options.force)
    applied = tuple(change.name for change in fixer.outcome.applied) if fixer.outcome else ()
    if refusal := _refusal(config.report, fixer.outcome, settings, options.force):
        if log.exists():  # That of an earlier model must not pass for this one's.
            write_text(log, _NOT_RUN, protected, force=options.force)
        return ImportResult(applied, config, None, None, (), refusal, fixer.accuracy)

    write_text(log, "", protected, force=options.force)
    # Before the run, as the user may export the model again meanwhile.
    sources = digests(folder, map(Path, config.files))
    models = [sources[model_name(plan)]]
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        models.append(content_digest(Path(model)).hex())
    with _workplace(plan, flow, folder, tools, config.files, options.timeout) as place:
        ending = run_importer(flow.command(place), place.folder, place.tools, log, options.timeout, options.progress)
        report, findings = _judge_run(log, ending, flow, place, plan, config.report, settings)
        check = EmulationCheck()
        if options.emulate and compile_options.calibration and not _has_failed(findings):
            options.tell("comparing TI's PC emulation with the simulation")
            check = _emulate(flow, place, plan, options.min_snr)
        findings += check.findings
        if not _has_failed(findings) and not any(item.name == "poor-accuracy" for item in findings):
            findings += _missed_goal(fixer.accuracy)
        # A doubt fails the command, but is no reason to reject the artefacts.
        is_sound = with_findings(report, findings, settings).passes("error")
        if check.emulation is None and not _has_failed(findings):
            findings += filter(is_open_after_import, config.report.findings)
        report = with_findings(msgspec.structs.replace(report, verdict=verdict_of(findings)), findings, settings)

        made = flow.artifacts(place)
        new = place.folder / ARTIFACTS
        record = msgspec.structs.replace(
            read_provenance(new) or Provenance(digests(new, made), {}),
            sources=sources,
            models=models,
            is_sound=is_sound,
            is_pc_only=compile_options.as_float or any(item.name == _PC_ONLY for item in findings),
        )
        kept = keep_artifacts(new, folder, record, protected, options.force)
    has_board = is_osrt and kept.name == ARTIFACTS
    return ImportResult(
        applied=applied,
        config=msgspec.structs.replace(config, notes=(*config.notes, *check.notes)),
        log=str(log),
        status=ending.status,
        artifacts=tuple(str(kept / path.name) for path in made),
        report=report,
        accuracy=fixer.accuracy,
        emulation=check.emulation,
        board=str(folder / BOARD) if has_board else None,
        is_pc_only=record.is_pc_only,
    )


def _with_flow(
    settings: Settings, graph: Graph, tools: Path, compile_options: CompileOptions, options: ImportOptions
) -> Settings:
    """Unless a flow is chosen, the stand-alone importer runs if it is there and nothing asks for the runtimes."""
    profile = only_profile(settings)
    if profile.flow_is_chosen:
        is_osrt = profile.is_osrt
    elif options.python is not None or compile_options.uint8_input:
        is_osrt = True
    else:
        has_importer = os.path.lexists(tools / installation_facts().importer)
        is_osrt = not has_importer and any(tools.glob(f"tidl_model_import_{graph.format}.so"))
    if options.python is not None and not is_osrt:
        raise SettingsError(Option("python"), " is for the flow osrt; the stand-alone importer needs no Python")
    target = msgspec.structs.replace(profile.target, flow="osrt" if is_osrt else "standalone")
    return dataclasses.replace(settings, profile=dataclasses.replace(profile, target=target, flow_is_chosen=True))


def _require_replaceable(folder: Path, is_osrt: bool, protected: Sequence[str], force: bool) -> None:
    """The files that users edit are checked first, to spare the wait."""
    paths = [folder / LOG]
    adopt_script_output(folder)
    if is_osrt:
        paths += [folder / BOARD / PARAM_YAML, folder / BOARD / INFER]
    for path in paths:
        if os.path.lexists(path):
            refuse_to_overwrite(path, protected, force=force)


def _fixed_plan(
    graph: Graph, settings: Settings, compile_options: CompileOptions, fixer: ImportFixer | None, source: Path | None
) -> CompilePlan:
    plan = make_plan(graph, settings.profile, compile_options, fixer, source)
    notes = [*plan.notes, *(fixer.notes if fixer else ())]
    if not plan.frames:
        notes.append("Calibrated on random frames, so the accuracy means nothing. Give --calibration for real use.")
    return dataclasses.replace(plan, frames=plan.frames or random_frames(plan.graph), notes=notes)


def _refusal(predicted: Report, outcome: Outcome | None, settings: Settings, force: bool) -> Report | None:
    """Why the importer is not to be run, if it is not."""
    if outcome and settings.require_verified and outcome.changed and not outcome.verification.verified:
        message = f"the model was changed, and could not be run against the original: {outcome.verification.reason}"
        help = outcome.verification.remedy or None
        unverified = finding("unverified-fix", "unknown", None, message, "measured", help=help)
        verdict = min(predicted.verdict, "unknown", key=VERDICTS.index)
        return msgspec.structs.replace(predicted, verdict=verdict, findings=(unverified, *predicted.findings))
    if predicted.verdict in ("fails", "wrong") and not predicted.passes("error") and not force:
        return predicted
    return None


@contextmanager
def _workplace(
    plan: CompilePlan, flow: Flow, folder: Path, tools: Path, files: Sequence[str], timeout: float
) -> Iterator[Workplace]:
    """The importer puts paths into shell commands unquoted, so it gets the job's files as links with plain names."""
    folder_path = os.path.abspath(folder)
    parent = folder_path if is_safe_path(os.path.join(folder_path, _WORKPLACE_PREFIX + "x" * 8)) else None
    with writing(folder), tempfile.TemporaryDirectory(prefix=_WORKPLACE_PREFIX, dir=parent) as name:
        scratch = Path(name)
        # The script of the runtimes follows links to its own folder.
        if plan.profile.is_osrt and parent and not is_safe_path(os.path.realpath(name)):
            raise SettingsError(f"TI's importer cannot work in '{os.path.realpath(folder)}'; give that path itself")
        if not is_safe_path(scratch):
            raise SettingsError(f"TI's importer cannot work in '{scratch.parent}'; set TMPDIR to a plain path")
        if not is_safe_path(tools):
            (scratch / "tools").symlink_to(tools)
            tools = scratch / "tools"
        place = Workplace(scratch, tools, timeout)
        own = flow.own_files(plan, place)
        for file, data in own.items():
            (scratch / file).write_bytes(data)
        for entry in {Path(file).relative_to(folder).parts[0] for file in files}.difference(own):
            (scratch / entry).symlink_to(os.path.join(folder_path, entry))
        yield place


def _has_failed(findings: Sequence[Finding]) -> bool:
    return any(item.effect == "fails" and item.name != _PC_ONLY for item in findings)


def _judge_run(
    log: Path, ending: Ending, flow: Flow, place: Workplace, plan: CompilePlan, predicted: Report, settings: Settings
) -> tuple[Report, list[Finding]]:
    """The log's report; and its findings, with what the log cannot show."""
    settings_of_plan = dataclasses.replace(settings, profile=plan.profile)
    text = as_text(read_bytes(log))
    report = report_on_log(
        text, settings_of_plan, plan.graph, str(log), is_release_given=True, is_float=plan.compile_options.as_float
    )
    # The config's own report has the silent faults under their own names.
    findings = [item for item in (*report.findings, *report.ignored) if item.name != "unlogged-fault"]
    if plan.meta_arch is not None:
        # The importer says this of every detection layer, whose outputs are floats already.
        findings = [item for item in findings if (item.name, item.effect) != ("boundary-type", "warning")]
    shows_success = not _has_failed(findings) and not any(item.name == "no-outcome" for item in findings)
    if ending.stopped:
        message = f"the importer was stopped after {ending.seconds:.0f} s, as {ending.stopped}"
        help = "If the log shows progress, raise --timeout or calibrate on fewer frames."
        findings = [item for item in findings if item.name != "no-outcome"]
        findings.insert(0, finding("no-outcome", "fails", None, message, "measured", help=help))
    elif ending.status and not _has_failed(findings):
        message = f"the importer's exit status is {ending.status}"
        if plan.profile.is_osrt:
            # The script's own reason comes before its closing line.
            message += f": {last_line(text.partition('The compilation failed: see above')[0])}"
        findings.insert(0, finding("import-error", "fails", None, message, "measured"))
    elif shows_success:
        findings = [*flow.missing_artifacts(plan, place), *findings]
    if not _has_failed(findings):
        logged = {(item.name, item.output) for item in findings}
        silent = (item for item in (*predicted.findings, *predicted.ignored) if item.effect == "wrong")
        findings += [item for item in silent if (item.name, item.output) not in logged]
    return report, findings


def _emulate(flow: Flow, place: Workplace, plan: CompilePlan, min_snr: float | None) -> EmulationCheck:
    try:
        results = flow.emulate(plan, place)
    except EmulationFailed as error:
        if not plan.profile.is_osrt:
            # The traces may lack an output, or be another release's, though the artefacts are sound.
            return EmulationCheck(notes=[f"TI's PC emulation was not compared with the simulation: {error}."])
        message = f"the new artefacts do not run in TI's PC emulation: {error}"
        help = "'tidlcheck doctor' checks TI's tools. --no-emulate leaves this step out."
        return EmulationCheck(findings=[finding("emulation-differs", "fails", None, message, "measured", help=help)])
    return check_emulation(plan, results, min_snr)


def _missed_goal(accuracy: Accuracy | None) -> Iterator[Finding]:
    """The emulation ran on calibration frames, which flatters it. The simulation ran on frames that were held out."""
    if accuracy is None or accuracy.is_met:
        return
    snr = min(accuracy.snr_after, accuracy.snr_with_all_frames)
    message = f"on held-out frames the simulation gives {snr:.1f} dB, and the goal is {accuracy.goal:g} dB"
    if accuracy.fault:
        message = f"in the simulation of held-out frames, {accuracy.fault}"
    yield finding("poor-accuracy", "wrong", None, message, "measured", help=accuracy.remedy or None)
