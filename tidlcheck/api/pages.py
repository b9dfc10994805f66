"""Reports as a page."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.findings import Report
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph
from tidlcheck.keywords import SettingKeywords
from tidlcheck.linting.run import reports_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.render.html.document import render_document
from tidlcheck.render.html.overview import overview
from tidlcheck.render.html.reports import report_view
from tidlcheck.render.html.view import View
from tidlcheck.target.settings import Settings

if TYPE_CHECKING:
    from tidlcheck.estimate.results import Costs
    from tidlcheck.fixes.result import FixResult
    from tidlcheck.quantization.results import Simulation
    from tidlcheck.verification.results import Comparison


@public
def html_report(model: ModelSource, fixed: "FixResult | None" = None, **keywords: Unpack[SettingKeywords]) -> str:
    """The page of `lint`; or with `fixed`, what `fix` returned for this model, the page of before and after.

    Raises SettingsError if pygraphviz is not installed.
    """
    if fixed is not None:
        # The original is judged on the targets for which it was fixed.
        target = fixed.report.target
        releases = [report.target.release for report in fixed.reports]
        targets = {"device": target.device, "release": releases, "flow": target.flow, "bits": target.bits}
        return page_of_fix(model, fixed, checked_settings({**targets, **keywords}))
    chosen = checked_settings(keywords)
    return page_of_reports([(model, reports_on(model, chosen))], chosen)


def page_of_reports(linted: Sequence[tuple[ModelSource | None, Sequence[Report]]], settings: Settings) -> str:
    """A tab for each model and release. If there are several, it opens at an overview."""
    views = []
    names = _short_names([reports[0].path or "model" for _, reports in linted])
    for name, (model, reports) in zip(names, linted, strict=True):
        # A report holds no graph, so that a folder of models need not fit in memory. The file is read again.
        graph = read_model(model) if model is not None and reports[0].nodes else None
        for report in reports:
            views.append(report_view(report, graph, name + _release_suffix(report, reports)))
    if len(views) > 1:
        all_reports = [report for _, reports in linted for report in reports]
        views.insert(0, overview(all_reports, [view.tab for view in views], settings.fail_on))
    return render_document(views)


def _short_names(paths: Sequence[str]) -> list[str]:
    """Tabs are narrow, so they leave out the folder that all the models share."""
    try:
        folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    except ValueError:  # Absolute paths beside relative ones share none.
        return list(paths)
    return [path.removeprefix(folder + os.sep) if folder else path for path in paths]


def page_of_fix(
    model: ModelSource, result: "FixResult", settings: Settings, written: str | None = None, *, is_dry_run: bool = False
) -> str:
    """It opens at the fixed model, on the worst release; or at its accuracy, if that was worked on."""
    from tidlcheck.linting.report import report_on
    from tidlcheck.render.html.fixes import FixViews

    original = read_model(model)
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    maker = FixViews(original, path, result, written, is_dry_run=is_dry_run)
    views: list[View] = []
    shown = 0
    for after in result.reports:
        before = report_on(original, _for_release(settings, after), path)
        views += maker.before_and_after(before, after, _release_suffix(after, result.reports))
        if after is result.report:
            shown = len(views) - 1
    if (second_model := maker.second_model()) is not None:
        views.append(second_model)
    if result.tuning is not None:
        views += maker.accuracy(result.tuning)
        shown = len(views) - 1
    return render_document(views, shown)


def _for_release(settings: Settings, report: Report) -> Settings:
    """The settings of the report's release; if they have none for it, those of their first."""
    by_release = list(settings.by_release())
    return next((one for one in by_release if one.profile.target.release == report.target.release), by_release[0])


def _release_suffix(report: Report, reports: Sequence[Report]) -> str:
    return f", {report.target.release}" if len(reports) > 1 else ""


@public
def html_comparison(result: "Comparison", model: ModelSource | None = None) -> str:
    """The page of `verify`. It draws `model`, by default the first side that is a model file."""
    from tidlcheck.render.html.comparisons import comparison_views

    if model is None:
        files = (side.path for side in (result.reference, result.candidate) if side.kind == "model")
        model = next(filter(os.path.exists, files), None)
    return render_document(comparison_views(result, _graph(model, None)))


@public
def html_simulation(result: "Simulation", model: ModelSource | None = None) -> str:
    """The page of `simulate`. It draws `model`, by default the file that was simulated."""
    from tidlcheck.render.html.simulations import simulation_views

    return render_document(simulation_views(result, _graph(model, result.path)))


@public
def html_profile(result: "Costs", model: ModelSource | None = None) -> str:
    """The page of `profile`. It draws `model`, by default the file that was profiled."""
    from tidlcheck.render.html.profiles import profile_views

    return render_document(profile_views(result, _graph(model, result.path)))


def _graph(model: ModelSource | None, default: str | None) -> Graph | None:
    source = default if model is None else model
    return None if source is None else read_model(source)
