"""What `simulate` shows on a page."""

from collections.abc import Iterator, Mapping

from tidlcheck.graph import Graph, Node, Types
from tidlcheck.quantization.advice import reasons_for
from tidlcheck.quantization.layers import Kind
from tidlcheck.quantization.results import Culprit, LayerResult, Simulation
from tidlcheck.render import simulate as text
from tidlcheck.render.html.boxes import boxes_of
from tidlcheck.render.html.charts import Reading, error_chart, series_of
from tidlcheck.render.html.layout import lay_out
from tidlcheck.render.html.view import Group, Look, Note, View

_LOSSY_SNR = 25.0
"""In dB. A layer that only rounds to 8 bits keeps 30 or more."""
_IN_FLOAT = Look("neutral", "in float")


def simulation_view(
    result: Simulation, drawn: tuple[Graph, Types] | None, depths: Mapping[str, int], tab: str = "simulate"
) -> View:
    """`drawn` is the simulated model, and `depths` are those of its tensors."""
    boxes, place = boxes_of(*drawn, _looks(result, drawn[0])) if drawn else ((), {})
    own = series_of("each layer's own", readings_of(result, depths, own=True), place, "dots")
    total = series_of("with all before it", readings_of(result, depths), place)
    return View(
        tab=tab,
        title=result.path or "model",
        verdict=result.outcome(),
        headline=text.headline(result),
        lines=(*text.conditions(result), *text.next_steps(result)),
        groups=tuple(_groups(result, place)),
        boxes=boxes,
        bands=lay_out(boxes),
        chart=error_chart(own, total, limit=text.limit_of(result)),
    )


def readings_of(result: Simulation, depths: Mapping[str, int], *, own: bool = False) -> Iterator[Reading]:
    """The SNR of each layer against the float model; or with `own`, against the layer in float on the same inputs."""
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


def _groups(result: Simulation, place: Mapping[str, int]) -> Iterator[Group]:
    def boxes(tensor: str) -> tuple[int, ...]:
        return (place[tensor],) if tensor in place else ()

    for culprit in result.culprits:
        yield Group(next(_culprit_notes(culprit)), boxes=boxes(_tensor_of(culprit.layer)))
    for caveat in result.caveats:
        yield Group(Note("unknown" if caveat.prevents_a_pass else "note", caveat.about.value, text.caveat_text(caveat)))
    for problem in result.frame_problems:
        yield Group(Note("warning", problem.name, problem.message, problem.help))
    for output in sorted(result.outputs, key=lambda output: output.is_usable):
        parts = (
            f"{part.channels}: {text.decibel_text(part.snr)}, {text.part_status(part, text.limit_of(result))}"
            for part in output.parts
        )
        message = f"{text.decibel_text(output.snr)}, {text.output_status(output)}"
        note = Note("note" if output.is_usable else "warning", f"output {output.name}", message, "; ".join(parts))
        yield Group(note, boxes=boxes(output.name))
    yield from (Group(Note("note", "", note)) for note in result.notes)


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
        format = (
            f"{layer.bits} bits, {sign}, scale {layer.scale:.4g}, range {layer.range.low:.3g} to {layer.range.high:.3g}"
        )
        notes.append(Note("note", f"{layer.kind.value}, output {layer.name}", _figures(layer), format))
        if layer.causes and not culprits:
            notes += [Note("note", text.reason_title(reason), reason.message) for reason in reasons_for(layer)]

    if culprits:
        tone, meaning = "faulty", "makes the loss"
    elif min(layer.own_snr for layer in layers) < _LOSSY_SNR:
        tone, meaning = "affected", "much loss"
    else:
        tone, meaning = "agrees", "little loss"
    is_named = any(_tensor_of(culprit.layer) == node.output for culprit in culprits)
    if any(16 in (layer.bits, layer.weight_bits) for layer in layers):
        return Look(f"{tone} wide", f"16 bits, {meaning}", tuple(notes), is_named)
    return Look(tone, f"8 bits, {meaning}", tuple(notes), is_named)
