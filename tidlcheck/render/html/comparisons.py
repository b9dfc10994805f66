"""What `verify` shows on a page."""

from collections.abc import Iterator

import msgspec

from tidlcheck.compare import closeness
from tidlcheck.graph import Graph, Node, format_shape
from tidlcheck.render import verify as text
from tidlcheck.render.html.charts import Reading, error_chart, series_of
from tidlcheck.render.html.drawing import Drawing, links_to
from tidlcheck.render.html.view import Cell, Chart, Column, Entry, Links, Look, Note, Row, Section, Table, View
from tidlcheck.render.simulate import decibel_text
from tidlcheck.verification.results import Comparison, LayerComparison, OutputComparison

_GRAPH = "graph"
_TONES = {"agrees": "agrees", "undone": "agrees", "passes": "affected", "differs": "affected"}
_TAGS = {"agrees": "=", "undone": "~", "passes": "\N{DOWNWARDS ARROW}", "differs": "\N{NOT EQUAL TO}"}
_NOT_COMPARED = Look("neutral", "not compared", "-")
_LAYER_COLUMNS = (
    Column("Node", "name"),
    Column("Operator"),
    Column("Depth", "number"),
    Column("Role"),
    Column("Between the runs"),
    Column("On equal inputs"),
)


def comparison_views(result: Comparison, graph: Graph | None) -> list[View]:
    """`graph` is the model that names the layers, if either side is one."""
    why_no_graph = "There is no graph to draw, as neither side is a model's file."
    drawing = Drawing(graph, lambda drawn: _looks(result, drawn), why_no_graph=why_no_graph)
    header = View(
        tab=_GRAPH,
        title=text.sides(result),
        verdict="match" if result.matches else "mismatch",
        headline=text.headline(result),
        lines=tuple(text.conditions(result)),
    )
    outputs = sorted(result.outputs, key=lambda output: output.measure.matches)
    sections = (
        Section("Causes", tuple(_causes(result, drawing))),
        Section("Outputs", tuple(Entry(_output_note(one), links_to(drawing.at([one.name]))) for one in outputs)),
        Section("Notes", tuple(Entry(Note("note", "", note)) for note in result.notes)),
    )
    views = [drawing.shown_in(msgspec.structs.replace(header, sections=sections, chart=_chart(result, drawing)))]
    if result.layers:
        views.append(msgspec.structs.replace(header, tab="layers", tables=(_layer_table(result, drawing),)))
    return views


def _causes(result: Comparison, drawing: Drawing) -> Iterator[Entry]:
    first = result.first_divergence
    if first is not None:
        yield Entry(_fault("first divergence", first), links_to(drawing.at([first.output])))
    for cause in result.diagnoses:
        boxes = drawing.at(cause.tensors) or drawing.quoted_in([cause.message])
        yield Entry(Note("error", cause.name, cause.message, cause.help), links_to(boxes))
    if not result.matches and not result.diagnoses:
        yield Entry(Note("unknown", "no diagnosis", text.NO_DIAGNOSIS, text.next_step(result)))
    elif text.needs_locating(result):
        yield Entry(Note("note", "next", result.how_to_locate))
    if result.prediction is None:
        for layer in result.layers:
            if layer.role == "makes" and layer != first:
                yield Entry(_fault("another error", layer), links_to(drawing.at([layer.output])))


def _output_note(output: OutputComparison) -> Note:
    more = [format_shape(output.shape)]
    if output.measure.cosine is not None:
        more[0] += f", cosine {output.measure.cosine:.6f}"
    if output.candidate not in (None, output.name):
        more.append(f"paired with the candidate's {output.candidate!r}")
    label = "agrees" if output.measure.matches else "differs"
    return Note(label, output.name, text.figure(output.measure), more=tuple(more))


def _chart(result: Comparison, drawing: Drawing) -> Chart | None:
    measured = []
    predicted = []
    for layer in result.layers:
        label = f"{text.node_of(layer)} {text.MEANINGS[layer.role]}: {text.figure(layer.measure)}"
        is_marked = layer == result.first_divergence or (result.prediction is None and layer.role == "makes")
        measured.append(Reading(layer.output, layer.depth, closeness(layer.measure), label, is_marked))
        if layer.predicted_snr is not None:
            label = f"{text.node_of(layer)}: {layer.predicted_snr:.1f} dB predicted"
            predicted.append(Reading(layer.output, layer.depth, layer.predicted_snr, label))
    return error_chart(
        series_of("predicted", predicted, drawing.by_tensor, "before"),
        series_of("between the runs", measured, drawing.by_tensor),
        limit=result.tolerance.min_snr,
        marked="makes an error",
    )


def _layer_table(result: Comparison, drawing: Drawing) -> Table:
    rows = []
    for layer in result.layers:
        cells = (
            Cell(layer.node),
            Cell(layer.op),
            Cell(str(layer.depth), layer.depth),
            Cell(text.MEANINGS[layer.role], label="error" if _is_cause(result, layer) else ""),
            Cell(text.figure(layer.measure), closeness(layer.measure)),
            Cell(text.figure(layer.own), closeness(layer.own)) if layer.own else Cell(""),
        )
        boxes = drawing.at([layer.output])
        rows.append(Row(cells, Links(boxes, tab=_GRAPH) if boxes else None))
    return Table("Layers", _LAYER_COLUMNS, tuple(rows), "The tensors that both sides have, in their order.")


def _fault(title: str, layer: LayerComparison) -> Note:
    return Note("error", title, f"{text.node_of(layer)}: {text.account(layer)}")


def _is_cause(result: Comparison, layer: LayerComparison) -> bool:
    makes_an_error = result.prediction is None and layer.role in ("makes", "amplifies")
    return makes_an_error or layer == result.first_divergence


def _looks(result: Comparison, graph: Graph) -> dict[Node, Look]:
    looks = {node: _NOT_COMPARED for node in graph.nodes if node.output not in graph.constants}
    # Of a node with several outputs, one that differs decides.
    for output in sorted(result.outputs, key=lambda output: not output.measure.matches):
        if (node := graph.producers.get(output.name)) is not None:
            role = "agrees" if output.measure.matches else "differs"
            looks[node] = Look(_TONES[role], role, _TAGS[role], (_output_note(output),))
    for layer in sorted(result.layers, key=lambda layer: layer.role != "agrees"):
        if (node := graph.producers.get(layer.output)) is not None:
            looks[node] = _look(result, layer)
    return looks


def _look(result: Comparison, layer: LayerComparison) -> Look:
    meaning = text.MEANINGS[layer.role]
    tone = _TONES.get(layer.role, "faulty")
    tag = _TAGS.get(layer.role, "\N{MULTIPLICATION SIGN}")
    figure = "" if layer.measure.snr is None else decibel_text(layer.measure.snr)
    if not _is_cause(result, layer):
        return Look(tone, meaning, tag, (Note("note", meaning, text.figure(layer.measure)),), figure=figure)
    title = "first divergence" if layer == result.first_divergence else meaning
    return Look(tone, meaning, tag, (_fault(title, layer),), mark="error", stays_open=True, figure=figure)
