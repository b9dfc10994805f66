"""What `simulate` shows on a page."""

from collections.abc import Iterator

import msgspec

from tidlcheck.graph import Graph, Node
from tidlcheck.quantization.advice import reasons_for
from tidlcheck.quantization.layers import Kind
from tidlcheck.quantization.results import Culprit, LayerResult, Simulation
from tidlcheck.render import simulate as text
from tidlcheck.render.html.charts import Reading, depths_of, error_chart, series_of
from tidlcheck.render.html.drawing import Drawing, links_to
from tidlcheck.render.html.view import Cell, Column, Entry, Links, Look, Note, Row, Section, Table, View

_GRAPH = "graph"
_LOSSY_SNR = 25.0
"""In dB. A layer that only rounds to 8 bits keeps 30 or more."""
_IN_FLOAT = Look("neutral", "in float, or no layer", "-")
_LAYER_COLUMNS = (
    Column("Layer", "name"),
    Column("Kind"),
    Column("Bits", "number"),
    Column("Scale", "number"),
    Column("Range", "number"),
    Column("SNR", "number"),
    Column("Own SNR", "number"),
    Column("Causes"),
)


def simulation_views(result: Simulation, graph: Graph | None) -> list[View]:
    """`graph` is the simulated model."""
    drawing = simulation_drawing(result, graph)
    own = series_of("own", readings_of(result, graph, own=True), drawing.by_tensor, "dots")
    total = series_of("accumulated", readings_of(result, graph), drawing.by_tensor)
    header = View(
        tab=_GRAPH,
        title=result.path or "model",
        verdict=result.outcome(),
        headline=text.headline(result),
        lines=(*text.conditions(result), *text.next_steps(result)),
    )
    chart = error_chart(own, total, limit=text.limit_of(result))
    with_graph = msgspec.structs.replace(header, sections=simulation_sections(result, drawing), chart=chart)
    with_table = msgspec.structs.replace(header, tab="layers", tables=(_layer_table(result, drawing),))
    return [drawing.shown_in(with_graph), with_table]


def simulation_drawing(result: Simulation, graph: Graph | None) -> Drawing:
    return Drawing(graph, lambda drawn: _looks(result, drawn))


def readings_of(result: Simulation, graph: Graph | None, *, own: bool = False) -> Iterator[Reading]:
    """The SNR of each layer against the float model; or with `own`, against the layer in float on the same inputs."""
    depths = {} if graph is None else depths_of(graph)
    culprits = [culprit.layer for culprit in result.culprits]
    worst_parts = {
        output.name: min(output.parts, key=lambda part: part.snr) for output in result.outputs if output.parts
    }
    depth = 0
    for layer in result.layers:
        if layer.kind is Kind.CONSTANT and layer not in culprits:
            continue
        tensor = _tensor_of(layer)
        depth = depths.get(tensor, depth + 1)
        snr = layer.own_snr if own else layer.snr
        label = f"{text.layer_title(layer)}: {_figures(layer)}"
        if not own and layer.name in worst_parts:
            # The SNR of the whole would hide lost scores beside good boxes.
            part = worst_parts[layer.name]
            snr = min(snr, part.snr)
            label += f"; {text.decibel_text(part.snr)} in {part.channels}"
        yield Reading(tensor, depth, snr, label, is_marked=own and layer in culprits)


def _tensor_of(layer: LayerResult) -> str:
    """The output of the node by which the report names it."""
    return layer.node_outputs[0] if layer.node_outputs else layer.name


def _figures(layer: LayerResult) -> str:
    return f"{text.decibel_text(layer.snr)} against float; {text.decibel_text(layer.own_snr)} by its own loss"


def simulation_sections(result: Simulation, drawing: Drawing) -> tuple[Section, ...]:
    culprits = (
        Entry(next(_culprit_notes(culprit)), links_to(drawing.at([_tensor_of(culprit.layer)])))
        for culprit in result.culprits
    )
    return (
        Section("Causes", tuple(culprits)),
        Section("Outputs", tuple(_output_entries(result, drawing))),
        Section("Notes", tuple(_note_entries(result, drawing))),
    )


def _output_entries(result: Simulation, drawing: Drawing) -> Iterator[Entry]:
    for output in sorted(result.outputs, key=lambda output: output.is_usable):
        parts = (
            f"{part.channels}: {text.decibel_text(part.snr)}, {text.part_status(part, text.limit_of(result))}"
            for part in output.parts
        )
        message = f"{text.decibel_text(output.snr)}, {text.output_status(output)}"
        note = Note("usable" if output.is_usable else "unusable", output.name, message, more=tuple(parts))
        yield Entry(note, links_to(drawing.at([output.name])))


def _note_entries(result: Simulation, drawing: Drawing) -> Iterator[Entry]:
    for caveat in result.caveats:
        note = Note("unknown" if caveat.prevents_a_pass else "note", caveat.about.value, text.caveat_text(caveat))
        yield Entry(note, links_to(drawing.named(caveat.nodes)))
    for problem in result.frame_problems:
        yield Entry(Note("warning", problem.name, problem.message, problem.help))
    for message in result.notes:
        yield Entry(Note("note", "", message), links_to(drawing.quoted_in([message])))


def _layer_table(result: Simulation, drawing: Drawing) -> Table:
    rows = []
    for layer in result.layers:
        causes = ", ".join(map(text.reason_title, reasons_for(layer))) if layer.causes else ""
        cells = (
            Cell(layer.nodes[0] if layer.nodes else layer.name),
            Cell(layer.kind.value),
            Cell(str(layer.bits), layer.bits),
            Cell(f"{layer.scale:.4g}", layer.scale),
            Cell(_range_text(layer), layer.range.high - layer.range.low),
            Cell(text.decibel_text(layer.snr), layer.snr),
            Cell(text.decibel_text(layer.own_snr), layer.own_snr, "warning" if layer.own_snr < _LOSSY_SNR else ""),
            Cell(causes),
        )
        boxes = drawing.at([_tensor_of(layer)])
        rows.append(Row(cells, Links(boxes, tab=_GRAPH) if boxes else None))
    caption = "SNR is against the float model, with the loss of all layers before. Own SNR is of this layer's alone."
    return Table("Layers", _LAYER_COLUMNS, tuple(rows), caption)


def _range_text(layer: LayerResult) -> str:
    return f"{layer.range.low:.3g} to {layer.range.high:.3g}"


def _culprit_notes(culprit: Culprit) -> Iterator[Note]:
    first, *others = culprit.reasons
    yield Note("error", text.reason_title(first), f"{first.message}; {text.effect_text(culprit)}", first.help)
    for reason in others:
        yield Note("warning", text.reason_title(reason), reason.message, reason.help)


def _looks(result: Simulation, graph: Graph) -> dict[Node, Look]:
    layers_of: dict[Node, list[LayerResult]] = {}
    for layer in result.layers:
        for tensor in layer.node_outputs:
            if tensor in graph.producers:
                layers_of.setdefault(graph.producers[tensor], []).append(layer)
    looks = {node: _IN_FLOAT for node in graph.nodes if node.output not in graph.constants}
    for node, layers in layers_of.items():
        if node in looks:
            looks[node] = _look(result, node, layers)
    return looks


def _look(result: Simulation, node: Node, layers: list[LayerResult]) -> Look:
    """Of a node that is several layers, the worst decides."""
    culprits = [culprit for culprit in result.culprits if culprit.layer in layers]
    notes = [note for culprit in culprits for note in _culprit_notes(culprit)]
    for layer in layers:
        sign = "signed" if layer.is_signed else "unsigned"
        format = f"{layer.bits} bits, {sign}, scale {layer.scale:.4g}, range {_range_text(layer)}"
        notes.append(Note("note", f"{layer.kind.value}, output {layer.name}", _figures(layer), format))
        if layer.causes and not culprits:
            notes += [Note("note", text.reason_title(reason), reason.message) for reason in reasons_for(layer)]

    own_snr = min(layer.own_snr for layer in layers)
    if culprits:
        tone, loss = "faulty", "makes the loss"
    elif own_snr < _LOSSY_SNR:
        tone, loss = "affected", "much loss"
    else:
        tone, loss = "agrees", "little loss"
    bits = 8
    if any(16 in (layer.bits, layer.weight_bits) for layer in layers):
        bits = 16
        tone += " wide"
    is_named = any(_tensor_of(culprit.layer) == node.output for culprit in culprits)
    return Look(
        tone,
        f"{bits} bits, {loss}",
        f"{bits}b",
        tuple(notes),
        mark="error" if is_named else "",
        stays_open=is_named,
        figure=text.decibel_text(own_snr),
    )
