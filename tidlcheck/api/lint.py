"""`lint` and the export gate."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import msgspec

from tidlcheck.checks import rulebook
from tidlcheck.errors import ModelError, TidlcheckError
from tidlcheck.estimate.cuts import find_cuts, measure_work
from tidlcheck.findings import Basis, Finding, NodeReport, Report, code_named, finding, worst
from tidlcheck.findings.order import causes_first
from tidlcheck.fixes.hints import fix_hints
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import FORMATS, Graph
from tidlcheck.importer import predict
from tidlcheck.render.text import render_report
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings, load_settings


class CheckFailed(TidlcheckError):
    """The model does not pass. The text is the report's, and `report` is the report."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return render_report(self.report)


def lint(model: ModelSource | None = None, **settings: Any) -> Report:
    """Predict what TIDL does with a model, given as a path or an `onnx.ModelProto`.

    The keywords are the keys of the settings file, such as `device`, `release`, `flow` and `bits`, and `config`.
    A model that cannot be read gets the verdict "unreadable"; a wrong setting raises SettingsError.
    Of several releases, this is the worst report.
    `import_config` and `meta_arch` are TI's files, to check and to judge the model under. The first may name the model.
    """
    files = _take_files(settings)
    return lint_with(model, checked(load_settings(**settings)), **files)


def lint_releases(model: ModelSource, release: str | Sequence[str] = "all", **settings: Any) -> list[Report]:
    """A report for each release, oldest first. The other keywords are those of `lint`."""
    files = _take_files(settings)
    return reports_on(model, checked(load_settings(release=release, **settings)), **files)


def check(model: ModelSource | None = None, **settings: Any) -> Report:
    """The gate: raises CheckFailed where `tidlcheck lint` would exit 1, and ModelError where it would exit 2."""
    files = _take_files(settings)
    chosen = checked(load_settings(**settings))
    report = lint_with(model, chosen, **files)
    if report.verdict == "unreadable":
        raise ModelError(f"{report.path or 'the model'}: {report.findings[0].message}")
    if not report.passes(chosen.fail_on):
        raise CheckFailed(report)
    return report


def checked(settings: Settings) -> Settings:
    """Find mistyped codes and rules before any model is read."""
    for code in (*settings.ignore, *(code for codes in (settings.ignore_nodes or {}).values() for code in codes)):
        code_named(code)
    if settings.has_user_rules:
        for profile, format in product(settings.profiles, FORMATS):
            rulebook(replace(profile, format=format)).validate()
    return settings


def _take_files(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: keywords.pop(name, None) for name in ("import_config", "meta_arch")}


def lint_with(model: ModelSource | None, settings: Settings, **files: Any) -> Report:
    return worst(reports_on(model, settings, **files), settings.fail_on)


def reports_on(model: ModelSource | None, settings: Settings, **files: Any) -> list[Report]:
    """One for each release; a single one for a model that cannot be read."""
    if model is None or any(path is not None for path in files.values()):
        from tidlcheck.api.setups import lint_setup

        return [lint_setup(model, one, **files) for one in settings.by_release()]
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    try:
        graph = read_model(model)
        return [report_on(graph, one, path) for one in settings.by_release()]
    except ModelError as error:
        unreadable = finding("unreadable-file", "unreadable", None, str(error), "documented")
        return [Report(path=path, target=settings.profile.target, verdict="unreadable", findings=(unreadable,))]


def report_on(graph: Graph, settings: Settings, path: str | None = None) -> Report:
    profile = settings.profile.for_format(graph.format)
    prediction = predict(graph, profile)
    findings = causes_first(fix_hints(graph, prediction, profile), graph)
    ignored = [_is_ignored(found, settings) for found in findings]
    subgraph_of = {node: index for index, group in enumerate(prediction.subgraphs) for node in group}
    return Report(
        path=path,
        target=profile.target,
        verdict=prediction.verdict,
        subgraphs=len(prediction.subgraphs),
        nodes=tuple(
            NodeReport(node.name, node.op, node.output, prediction.placements[node], subgraph_of.get(node))
            for node in graph.nodes
        ),
        findings=tuple(found for found, aside in zip(findings, ignored, strict=True) if not aside),
        ignored=tuple(found for found, aside in zip(findings, ignored, strict=True) if aside),
        cuts=find_cuts(prediction),
        work=measure_work(prediction),
        basis=basis_of(profile),
        settings_file=settings.file,
    )


def basis_of(profile: Profile) -> Basis:
    basis, neighbours = profile.release.basis, tuple(key for key, _ in profile.neighbours)
    if not neighbours:
        return Basis(basis.evidence, basis.summary)
    summary = (
        f"answered from {' and '.join(neighbours)}, between which it lies; where they differ, the answer is unknown"
    )
    return Basis("inferred", basis.summary if basis.between else summary, neighbours)


def set_aside(report: Report, findings: Sequence[Finding], settings: Settings) -> Report:
    """The report with these findings, less those that the settings ignore."""
    ignored = tuple(found for found in findings if _is_ignored(found, settings))
    kept = tuple(found for found in findings if not _is_ignored(found, settings))
    return msgspec.structs.replace(report, findings=kept, ignored=ignored, settings_file=settings.file)


def _is_ignored(found: Finding, settings: Settings) -> bool:
    def among(codes: tuple[str, ...]) -> bool:
        return any(code_named(code).name == found.name for code in codes)

    names = [name for name in (found.node, found.output) if name]
    return among(settings.ignore) or any(
        any(name == pattern or fnmatchcase(name, pattern) for name in names) and (not codes or among(codes))
        for pattern, codes in (settings.ignore_nodes or {}).items()
    )
