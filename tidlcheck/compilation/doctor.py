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
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain import installation
from tidlcheck.toolchain.artifacts import check_artifacts, compare_placement
from tidlcheck.toolchain.provenance import check_provenance
from tidlcheck.toolchain.results import Diagnosis


def diagnose(tools: File | None, artifacts: File | None, model: ModelSource | None, settings: Settings) -> Diagnosis:
    if model is not None and artifacts is None:
        raise SettingsError(Option("model"), " goes with ", Option("artifacts"))
    results = list(_results(tools, artifacts, model, settings))
    blank = Report(path=None, target=settings.profile.target, verdict="unknown")
    report = with_findings(blank, [result for result in results if isinstance(result, Finding)], settings)
    return Diagnosis(tuple(result for result in results if isinstance(result, str)), report.findings)


def _results(
    tools: File | None, artifacts: File | None, model: ModelSource | None, settings: Settings
) -> Iterator[installation.Result]:
    graph = read_named(model)
    profile = settings.profile.for_format(graph.format) if graph else settings.profile
    if tools is not None or artifacts is None:
        folder = tools or os.environ.get("TIDL_TOOLS_PATH")
        use = profile.format if profile.is_osrt else "standalone"
        yield from installation.check_processor()
        yield from installation.check_tools(Path(folder) if folder else None, use, profile)
        if use == "onnx":
            yield from installation.check_runtime(profile)
        elif profile.is_osrt:
            yield from installation.check_tflite_runtime()
    if artifacts is not None:
        yield from check_artifacts(Path(artifacts), profile.is_osrt, graph.format if graph else None)
        yield from check_provenance(Path(artifacts), Path(model) if isinstance(model, str | os.PathLike) else None)
        if graph is not None and profile.is_osrt:
            yield from compare_placement(Path(artifacts), report_on(graph, settings), graph.format)
