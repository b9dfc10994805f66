"""What `verify` shows on a page."""

from tidlcheck.errors import plain
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.render import verify as text
from tidlcheck.render.html.boxes import boxes_of
from tidlcheck.render.html.layout import lay_out
from tidlcheck.render.html.view import Group, Look, Note, View
from tidlcheck.verification.results import Comparison, Layer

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
        groups.append(Group(Note("unknown", "no diagnosis", text.NO_DIAGNOSIS, text.next_step(first))))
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
        log="\n".join(map(plain, [*text.output_lines(result, True), "", *text.layer_lines(result, False)])).rstrip(),
        groups=tuple(groups),
        boxes=boxes,
        bands=lay_out(boxes),
    )


def _fault(title: str, layer: Layer) -> Note:
    return Note("error", title, f"{text.node_of(layer)}: {text.account(layer)}")


def _looks(result: Comparison, graph: Graph) -> dict[Node, Look]:
    looks = {node: _NOT_COMPARED for node in graph.nodes if node.output not in graph.constants}
    # Of a node with several outputs, one that differs decides.
    for layer in sorted(result.layers, key=lambda layer: layer.role != "agrees"):
        if (node := graph.producers.get(layer.output)) is not None:
            is_cause = layer.role in ("makes", "amplifies") or layer == result.first_divergence
            meaning = text.MEANINGS[layer.role]
            note = _fault(meaning, layer) if is_cause else Note("note", meaning, text.figure(layer.measure))
            looks[node] = Look(_TONES.get(layer.role, "faulty"), meaning, (note,), is_cause)
    return looks
