"""What `fix --calibration` shows on a page: the simulation before and after, and what each step won."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from tidlcheck.fixes.accuracy.results import Accuracy, Tuning
from tidlcheck.graph import Graph
from tidlcheck.render.accuracy import accuracy_conclusions
from tidlcheck.render.costs import range_text
from tidlcheck.render.html.changes import counterpart_of
from tidlcheck.render.html.charts import Reading, depths_of, error_chart, series_of
from tidlcheck.render.html.simulations import readings_of, simulation_drawing, simulation_sections
from tidlcheck.render.html.view import Entry, Note, Section, View
from tidlcheck.render.simulate import conditions


def accuracy_views(tuning: Tuning, graph: Graph, title: str, alerts: tuple[str, ...]) -> list[View]:
    """`graph` and `title` are the fixed model's. Both views have the chart of both simulations."""
    accuracy = tuning.accuracy
    before, after = tuning.simulations()
    successors = _successors(tuning.graph_before, graph)
    readings_before = list(_at_depths_of(graph, readings_of(before, tuning.graph_before), successors))
    readings_after = list(readings_of(after, graph))
    goal = f"the goal is {accuracy.goal:g} dB"
    headers = (
        View(
            tab="accuracy before",
            title="",
            verdict="goal met" if accuracy.snr_before >= accuracy.goal else "goal missed",
            headline=f"{accuracy.snr_before:.1f} dB before the work on accuracy; {goal}",
            lines=("the model as the other fixes left it", next(conditions(before))),
        ),
        View(
            tab="accuracy after",
            title=title,
            verdict=_verdict(accuracy),
            headline=f"{accuracy.snr_before:.1f} dB before, {accuracy.snr_after:.1f} dB after; {goal}",
            lines=tuple(filter(None, (next(conditions(after)), accuracy.remedy))),
            alerts=(*alerts, *(f"In doubt: {doubt}." for doubt in accuracy.doubts)),
        ),
    )
    views = []
    for header, simulation, simulated in zip(headers, (before, after), (tuning.graph_before, graph), strict=True):
        drawing = simulation_drawing(simulation, simulated)
        sections = simulation_sections(simulation, drawing)
        if simulation is after:
            sections = (Section("Steps", tuple(_steps(accuracy))), _result(accuracy), *sections)
        boxes = dict(drawing.by_tensor)
        for old, new in successors.items():
            if (box := boxes.get(new if simulation is after else old)) is not None:
                boxes.setdefault(old if simulation is after else new, box)
        series = [series_of("before", readings_before, boxes, "before"), series_of("after", readings_after, boxes)]
        if simulation is before:
            series.reverse()  # The last is the one that goes with the graph.
        chart = error_chart(*series, limit=accuracy.goal)
        views.append(
            drawing.shown_in(msgspec.structs.replace(header, sections=sections, chart=chart, tab_has_verdict=True))
        )
    return views


def _successors(before: Graph, after: Graph) -> dict[str, str]:
    """For each node's output, the tensor that stands in its place after the work on accuracy."""
    # The nodes that replace one are named after it, and the last of them gives its result.
    last_parts = {node.label.rpartition("/")[0]: node for node in after.nodes}
    successors = {}
    for node in before.nodes:
        successor = counterpart_of(node, after) or after.producers.get(node.output) or last_parts.get(node.label)
        if successor is not None:
            successors[node.output] = successor.output
    return successors


def _at_depths_of(graph: Graph, readings: Iterable[Reading], successors: Mapping[str, str]) -> Iterator[Reading]:
    """Added nodes make the graph deeper, and a layer's two points are still to lie one above the other."""
    depths = depths_of(graph)
    shift = 0
    for reading in readings:
        if (depth := depths.get(successors.get(reading.tensor, ""))) is not None:
            shift = depth - reading.depth
        yield reading._replace(depth=reading.depth + shift)


def _verdict(accuracy: Accuracy) -> str:
    if not accuracy.is_met:
        return "goal missed"
    return "unknown" if accuracy.doubts else "goal met"


def _steps(accuracy: Accuracy) -> Iterator[Entry]:
    for earlier, step in zip((None, *accuracy.steps), accuracy.steps, strict=False):
        figure = f"{step.snr:.1f} dB"
        if earlier is not None:
            figure += f" ({step.snr - earlier.snr:+.1f})"
        cost = f"{step.layers:,} layers, {step.share_16bit:.0%} of the work at 16 bits"
        if step.estimated_ms is not None:
            cost += f", about {range_text(step.estimated_ms)} ms"
        yield Entry(Note("step", f"{step.name}: {figure}", step.summary, cost))


def _result(accuracy: Accuracy) -> Section:
    first, *others = accuracy_conclusions(accuracy)
    label = "note" if _verdict(accuracy) == "goal met" else "warning"
    return Section("Result", (Entry(Note(label, "", first, more=tuple(others))),))
