"""What `verify` shows on a page."""

from collections.abc import Mapping

from tidlcheck.compare import closeness
from tidlcheck.errors import plain
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.render import verify as text
from tidlcheck.render.html.boxes import boxes_of
from tidlcheck.render.html.charts import Reading, error_chart, series_of
from tidlcheck.render.html.layout import lay_out
from tidlcheck.render.html.view import Chart, Group, Look, Note, View
from tidlcheck.verification.results import Comparison, LayerComparison

_TONES = {"agrees": "agrees", "undone": "agrees", "passes": "affected", "differs": "affected"}
_NOT_COMPARED = Look("neutral", "not compared")


def comparison_view(result: Comparison, drawn: tuple[Graph, Types] | None) -> View:
    """`drawn` is the model that names the layers, if either side is one."""
    boxes, place = boxes_of(*drawn, _looks(result, drawn[0])) if drawn else ((), {})

    def group(note: Note, *tensors: str) -> Group:
        return Group(note, boxes=tuple(dict.fromkeys(place[name] for name in tensors if name in place)))

    first = result.first_divergence
    groups = [] if first is None else [group(_fault("first divergence", first), first.output)]
    groups += [group(Note("error", one.name, one.message, one.help), *one.tensors) for one in result.diagnoses]
    if not result.matches and not result.diagnoses:
        groups.append(Group(Note("unknown", "no diagnosis", text.NO_DIAGNOSIS, text.next_step(result))))
    if result.prediction is None:
        producers = (layer for layer in result.layers if layer.role == "makes" and layer != first)
        groups += [group(_fault("another error", layer), layer.output) for layer in producers]
    for output in result.outputs:
        label = "note" if output.measure.matches else "warning"
        groups.append(group(Note(label, f"output {output.name}", text.figure(output.measure)), output.name))
    return View(
        tab="verify",
        title=text.sides(result),
        verdict="match" if result.matches else "mismatch",
        headline=text.headline(result),
        lines=(*text.conditions(result), *result.notes),
        log="\n".join(
            map(plain, [*text.output_lines(result, True), "", *text.layer_lines(result, False, with_plot=False)])
        ).rstrip(),
        groups=tuple(groups),
        boxes=boxes,
        bands=lay_out(boxes),
        chart=_chart(result, place),
    )


def _chart(result: Comparison, place: Mapping[str, int]) -> Chart | None:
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
        series_of("predicted", predicted, place, "before"),
        series_of("between the runs", measured, place),
        limit=result.tolerance.min_snr,
        marked="makes an error",
    )


def _fault(title: str, layer: LayerComparison) -> Note:
    return Note("error", title, f"{text.node_of(layer)}: {text.account(layer)}")


def _looks(result: Comparison, graph: Graph) -> dict[Node, Look]:
    looks = {node: _NOT_COMPARED for node in graph.nodes if node.output not in graph.constants}
    # Of a node with several outputs, one that differs decides.
    for layer in sorted(result.layers, key=lambda layer: layer.role != "agrees"):
        if (node := graph.producers.get(layer.output)) is not None:
            makes_an_error = result.prediction is None and layer.role in ("makes", "amplifies")
            is_cause = makes_an_error or layer == result.first_divergence
            meaning = text.MEANINGS[layer.role]
            note = _fault(meaning, layer) if is_cause else Note("note", meaning, text.figure(layer.measure))
            looks[node] = Look(_TONES.get(layer.role, "faulty"), meaning, (note,), is_cause)
    return looks
