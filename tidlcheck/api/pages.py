"""Reports as a page."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec
from typing_extensions import Unpack

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.api.signatures import public
from tidlcheck.findings import Report, worst
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph, Types
from tidlcheck.graph.bounds import MAX_DRAWN_NODES
from tidlcheck.keywords import SettingKeywords
from tidlcheck.linting.run import reports_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.render.html.document import render_document
from tidlcheck.render.html.reports import report_view, with_changes
from tidlcheck.render.html.view import View
from tidlcheck.target.settings import Settings

if TYPE_CHECKING:
    from tidlcheck.fixes.result import FixResult
    from tidlcheck.quantization.results import Simulation
    from tidlcheck.verification.results import Comparison


@public
def html_report(model: ModelSource, fixed: "FixResult | None" = None, **keywords: Unpack[SettingKeywords]) -> str:
    """The page of `lint`; or with `fixed`, what `fix` returned for this model, the page of before and after.

    Raises SettingsError if pygraphviz is not installed.
    """
    chosen = checked_settings(keywords)
    if fixed is not None:
        return page_of_fix(model, fixed, chosen)
    return page_of_reports([(model, reports_on(model, chosen))], chosen)


def page_of_reports(linted: Sequence[tuple[ModelSource | None, Sequence[Report]]], settings: Settings) -> str:
    """A tab for each model and release. It opens at the worst."""
    views = [view for model, reports in linted for view in _read_views(model, reports, reports[0].path)]
    reports = [report for _, reports in linted for report in reports]
    return render_document(views, reports.index(worst(reports, settings.fail_on)))


def page_of_fix(model: ModelSource, result: "FixResult", settings: Settings) -> str:
    before = _read_views(model, reports_on(model, settings), "before")
    after = [with_changes(view, result) for view in _views(result.graph, result.reports, "after")]
    if result.tuning is not None:
        simulated_before, simulated_after = result.tuning.simulations()
        gain = view_of_gain(simulated_before, result.tuning.graph_before, simulated_after, result.graph)
        return render_document([*before, *after, gain], len(before) + len(after))
    return render_document([*before, *after], len(before) + result.reports.index(result.report))


@public
def html_comparison(result: "Comparison", model: ModelSource | None = None) -> str:
    """The page of `verify`. It draws `model`, by default the first side that is a model file."""
    from tidlcheck.render.html.comparisons import comparison_view

    if model is None:
        files = (side.path for side in (result.reference, result.candidate) if side.kind == "model")
        model = next(filter(os.path.exists, files), None)
    graph = None if model is None else read_model(model)
    return render_document([_with_reason(comparison_view(result, _drawn(graph)), graph)])


@public
def html_simulation(result: "Simulation", model: ModelSource | None = None) -> str:
    """The page of `simulate`. It draws `model`, by default the file that was simulated."""
    source = result.path if model is None else model
    return render_document([view_of_simulation(result, None if source is None else read_model(source))])


def view_of_simulation(result: "Simulation", graph: Graph | None, tab: str = "simulate") -> View:
    from tidlcheck.render.html.simulations import simulation_view

    depths = {} if graph is None else depths_of(graph)
    return _with_reason(simulation_view(result, _drawn(graph), depths, tab), graph)


def view_of_gain(before: "Simulation", graph_before: Graph, after: "Simulation", graph: Graph) -> View:
    """The simulation of a changed model, whose chart shows the original's error too."""
    from tidlcheck.render.html.charts import before_and_after
    from tidlcheck.render.html.simulations import readings_of
    from tidlcheck.render.simulate import conditions, limit_of

    view = view_of_simulation(after, graph, "simulated")
    boxes = {link.name: place for place, box in enumerate(view.boxes) for link in box.outputs}
    readings_before = readings_of(before, depths_of(graph_before))
    chart = before_and_after(readings_before, readings_of(after, depths_of(graph)), boxes, limit_of(after))
    return msgspec.structs.replace(view, chart=chart, lines=tuple(conditions(after)))


def depths_of(graph: Graph) -> Mapping[str, int]:
    """Of each tensor, for a chart."""
    from tidlcheck.edit.cut import Cutter

    return Cutter(graph, infer_any_shapes(graph)).depths


def _read_views(model: ModelSource | None, reports: Sequence[Report], name: str | None) -> list[View]:
    """A report holds no graph, so that a folder of models need not fit in memory. The file is read again."""
    return _views(read_model(model) if model is not None and reports[0].nodes else None, reports, name)


def _views(graph: Graph | None, reports: Sequence[Report], name: str | None) -> list[View]:
    drawn = _drawn(graph)
    tabs = ((name or "model") + f", {report.target.release}" * (len(reports) > 1) for report in reports)
    return [_with_reason(report_view(report, drawn, tab), graph) for report, tab in zip(reports, tabs, strict=True)]


def _drawn(graph: Graph | None) -> tuple[Graph, Types] | None:
    if graph is None or len(graph.nodes) > MAX_DRAWN_NODES:
        return None
    return graph, infer_any_shapes(graph).types


def _with_reason(view: View, graph: Graph | None) -> View:
    if graph is None or len(graph.nodes) <= MAX_DRAWN_NODES:
        return view
    reason = f"The graph is not drawn: it has {len(graph.nodes):,} nodes, and the limit is {MAX_DRAWN_NODES:,}."
    return msgspec.structs.replace(view, lines=(*view.lines, reason))
