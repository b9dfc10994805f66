"""Checking that a machine can compile, and that artefacts are whole."""

import os
from collections.abc import Iterator
from pathlib import Path

from tidlcheck.errors import Option, SettingsError
from tidlcheck.findings import Finding, Report
from tidlcheck.formats import ModelSource
from tidlcheck.formats.sources import read_named
from tidlcheck.keywords import File
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.linting.report import report_on
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain import installation
from tidlcheck.toolchain.artifacts import check_artifacts, compare_placement, find_artifacts
from tidlcheck.toolchain.provenance import check_provenance
from tidlcheck.toolchain.results import Diagnosis
from tidlcheck.toolchain.stamps import check_stamps


def diagnose(tools: File | None, artifacts: File | None, model: ModelSource | None, settings: Settings) -> Diagnosis:
    if model is not None and artifacts is None:
        raise SettingsError(Option("model"), " goes with ", Option("artifacts"))
    results = list(_results(tools, artifacts, model, settings))
    blank = Report(path=None, target=settings.profile.target, verdict="unknown")
    report = with_findings(blank, [result for result in results if isinstance(result, Finding)], settings)
    passed = tuple(result for result in results if isinstance(result, str))
    return Diagnosis(passed, report.findings, settings.fail_on)


def _results(
    tools: File | None, artifacts: File | None, model: ModelSource | None, settings: Settings
) -> Iterator[installation.Result]:
    graph = read_named(model)
    profile = settings.profile.for_format(graph.format) if graph else settings.profile
    if tools is not None or artifacts is None:
        folder = tools or os.environ.get("TIDL_TOOLS_PATH")
        yield from _check_machine(Path(folder) if folder else None, profile, "release" in settings.given)
    if artifacts is None:
        return
    found = find_artifacts(Path(artifacts))
    if found != Path(artifacts):
        yield f"the artefacts are in '{found}'"
    completeness = list(check_artifacts(found, profile.is_osrt, graph.format if graph else None))
    stamps = list(check_stamps(found, profile, settings.given))
    if any(isinstance(result, Finding) and result.effect == "fails" for result in stamps):
        # That they are whole would read as a pass.
        completeness = [result for result in completeness if isinstance(result, Finding)]
    yield from completeness
    yield from stamps
    yield from check_provenance(found, Path(model) if isinstance(model, str | os.PathLike) else None)
    if graph is not None and profile.is_osrt:
        yield from compare_placement(found, report_on(graph, settings), graph.format)


def _check_machine(folder: Path | None, profile: Profile, is_release_given: bool) -> Iterator[installation.Result]:
    use = profile.format if profile.is_osrt else "standalone"
    yield from installation.check_processor()
    yield from installation.check_tools(folder, use, profile)
    tag = None if folder is None else installation.tools_tag(folder)
    if tag is not None:
        yield from installation.check_tools_tag(tag, profile, is_release_given)
    if use == "onnx":
        yield from installation.check_runtime(tag or profile.tools, is_sure=tag is not None or is_release_given)
    elif profile.is_osrt:
        yield from installation.check_tflite_runtime()
