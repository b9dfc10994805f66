"""Reports as a page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from tidlcheck.api.lint import checked, reports_on
from tidlcheck.findings import Report, worst
from tidlcheck.fixes.bench import Bench
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph, Types
from tidlcheck.graph.bounds import MAX_DRAWN_NODES
from tidlcheck.render.html.document import render_document
from tidlcheck.render.html.reports import report_view, with_changes
from tidlcheck.render.html.view import View
from tidlcheck.targets.settings import Settings, load_settings

if TYPE_CHECKING:
    from tidlcheck.fixes.result import FixResult


def html_report(model: ModelSource, fixed: "FixResult | None" = None, **settings: Any) -> str:
    """The page of `lint`; or with `fixed`, what `fix` returned for this model, the page of before and after.

    The keywords are those of `lint`. Raises SettingsError if pygraphviz is not installed.
    """
    chosen = checked(load_settings(**settings))
    if fixed is not None:
        return page_of_fix(model, fixed, chosen)
    return page_of_reports([(model, reports_on(model, chosen))], chosen)


def page_of_reports(linted: Sequence[tuple[ModelSource, Sequence[Report]]], settings: Settings) -> str:
    """A tab for each model and release. It opens at the worst."""
    views = [view for model, reports in linted for view in _read_views(model, reports, reports[0].path, settings)]
    reports = [report for _, reports in linted for report in reports]
    return render_document(views, reports.index(worst(reports, settings.fail_on)))


def page_of_fix(model: ModelSource, result: "FixResult", settings: Settings) -> str:
    before = _read_views(model, reports_on(model, settings), "before", settings)
    after = [with_changes(view, result) for view in _views(result.graph, result.reports, "after", settings)]
    return render_document([*before, *after], len(before) + result.reports.index(result.report))


def _read_views(model: ModelSource, reports: Sequence[Report], name: str | None, settings: Settings) -> list[View]:
    """A report holds no graph, so that a folder of models need not fit in memory. The file is read again."""
    return _views(None if reports[0].verdict == "unreadable" else read_model(model), reports, name, settings)


def _views(graph: Graph | None, reports: Sequence[Report], name: str | None, settings: Settings) -> list[View]:
    drawn: tuple[Graph, Types] | None = None
    if graph is not None and len(graph.nodes) <= MAX_DRAWN_NODES:
        drawn = graph, Bench(settings.profile.for_format(graph.format)).types(graph)
    views = []
    for report in reports:
        view = report_view(report, drawn, (name or "model") + f", {report.target.release}" * (len(reports) > 1))
        if graph is not None and drawn is None:
            reason = f"The graph is not drawn: it has {len(graph.nodes):,} nodes, and the limit is {MAX_DRAWN_NODES:,}."
            view = msgspec.structs.replace(view, lines=(*view.lines, reason))
        views.append(view)
    return views
