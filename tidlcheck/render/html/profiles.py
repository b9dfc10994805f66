"""What `profile` shows on a page: its tables, and the graph with each node's cost."""

from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.estimate.results import Cost, Costs, LayerCost
from tidlcheck.findings import NodeReport, Report
from tidlcheck.graph import Graph, Node, format_shape
from tidlcheck.render import costs as text
from tidlcheck.render.html.drawing import Drawing, links_to
from tidlcheck.render.html.reports import node_looks
from tidlcheck.render.html.view import Cell, Column, Entry, Links, Look, Note, Row, Section, Table, View
from tidlcheck.render.text import HEADLINES, counted, placement_of

_GRAPH = "graph"
_COSTLIEST = 10
_WORK_COLUMNS = (Column("Multiply-accumulates", "bar"), Column("Parameters", "number"))
_MEMORY_COLUMN = Column("Activations", "number")
_COST_COLUMNS = (*_WORK_COLUMNS, _MEMORY_COLUMN, Column("Fits"), Column("Estimate, ms", "bar"))
_NODE_COLUMNS = (Column("Node", "name"), Column("Operator"), Column("Output", is_minor=True))
_CUT_COLUMNS = (
    Column("Cut at", "name"),
    Column("Operator"),
    Column("Nodes", "number"),
    Column("Multiply-accumulates", "bar"),
    Column("To the CPU", "bar"),
    Column("To the accelerator", "bar"),
)


def profile_views(costs: Costs, graph: Graph | None) -> list[View]:
    """`graph` is the model that was profiled."""
    nodes = tuple(NodeReport(one.name, one.op, one.output, one.placement, one.subgraph) for one in costs.layers)
    report = Report(path=costs.path, target=costs.target, verdict=costs.verdict, nodes=nodes)
    places = {node.output: placement_of(node, report) for node in nodes}
    costliest = text.costliest_first(costs.layers)
    drawing = Drawing(graph, lambda drawn: _looks(report, drawn, costliest))
    header = _header(costs)
    tables = (
        _parts_table(costs, drawing),
        _cuts_table(costs, drawing),
        _cpu_table(costs, costliest, drawing),
        _layers_table(costliest, places, drawing),
    )
    sections = (
        Section("Costliest", tuple(_layer_entry(layer, places, drawing) for layer in costliest[:_COSTLIEST])),
        Section("Cuts", tuple(_cut_entries(costs, drawing))),
        Section("Parts", tuple(_part_entries(costs, drawing))),
    )
    with_graph = msgspec.structs.replace(header, tab=_GRAPH, sections=sections, bar="multiply-accumulates")
    return [msgspec.structs.replace(header, tables=tables), drawing.shown_in(with_graph)]


def _header(costs: Costs) -> View:
    target, *estimate = text.conditions(costs)
    work = counted(costs.total.multiply_accumulates, "multiply-accumulate")
    alerts = []
    if costs.verdict != "accelerated":
        alerts.append(f"The verdict is '{costs.verdict}': {HEADLINES[costs.verdict]}. 'tidlcheck lint' says why.")
    return View(
        tab="costs",
        title=costs.path or "model",
        headline=estimate[0] if estimate else work,
        lines=(target, *costs.notes),
        alerts=tuple(alerts),
    )


def _count(count: int) -> Cell:
    return Cell(f"{count:,}", count)


def _size(size: int | None) -> Cell:
    return Cell(text.size_text(size), size)


def _cost_cells(cost: Cost) -> tuple[Cell, ...]:
    estimate = cost.estimated_ms
    time = Cell(text.range_text(estimate), estimate.high if estimate else None)
    work = (_count(cost.multiply_accumulates), _count(cost.parameters))
    return (*work, _size(cost.activation_bytes), Cell(cost.fits or ""), time)


def _node_cells(layer: LayerCost) -> tuple[Cell, ...]:
    return Cell(layer.name), Cell(layer.op), Cell(format_shape(layer.shape))


def _link(layers: Sequence[LayerCost], drawing: Drawing) -> Links | None:
    """To the first of them."""
    boxes = drawing.at(layer.output for layer in layers)
    return Links(boxes[:1], tab=_GRAPH) if boxes else None


def _parts(costs: Costs) -> Iterator[tuple[str, int, Cost, list[LayerCost]]]:
    """Each with its name, its number of nodes, its cost and its layers."""
    for at, (name, group) in enumerate(text.named_groups(costs)):
        if group is costs.total:
            members = []
        elif group is costs.cpu:
            members = [layer for layer in costs.layers if layer.placement == "cpu"]
        else:
            members = [layer for layer in costs.layers if layer.subgraph == at]
        yield name, group.layers, group, members


def _parts_table(costs: Costs, drawing: Drawing) -> Table:
    rows = (
        Row((Cell(name), _count(count), *_cost_cells(cost)), _link(members, drawing))
        for name, count, cost, members in _parts(costs)
    )
    caption = "Activations are a layer's inputs and outputs together; of a part, those of its largest layer."
    return Table("Parts", (Column("Part", "name"), Column("Nodes", "number"), *_COST_COLUMNS), tuple(rows), caption)


def _cuts_table(costs: Costs, drawing: Drawing) -> Table:
    rows = []
    for cut in text.cuts_by_traffic(costs):
        first = cut.layers[0]
        work = sum(layer.multiply_accumulates for layer in cut.layers)
        figures = (_count(len(cut.layers)), _count(work), _size(cut.to_cpu), _size(cut.to_accelerator))
        rows.append(Row((Cell(first.name), Cell(first.op), *figures), _link(cut.layers, drawing)))
    caption = "Connected nodes on the CPU, and the data that crosses to and from them for each frame."
    return Table("Cuts", _CUT_COLUMNS, tuple(rows), caption)


def _cpu_table(costs: Costs, layers: Sequence[LayerCost], drawing: Drawing) -> Table:
    rows = []
    on_cpu = [layer for layer in layers if layer.placement == "cpu"]
    for layer in sorted(on_cpu, key=lambda layer: (-layer.multiply_accumulates, -(layer.activation_bytes or 0))):
        figures = (_count(layer.multiply_accumulates), _count(layer.parameters), _size(layer.activation_bytes))
        rows.append(Row((*_node_cells(layer), *figures), _link([layer], drawing)))
    title = "Nodes on the CPU" if costs.target.flow == "osrt" else "Refused nodes"
    columns = (*_NODE_COLUMNS, *_WORK_COLUMNS, _MEMORY_COLUMN)
    return Table(title, columns, tuple(rows), "Their time is in no estimate.")


def _layers_table(layers: Sequence[LayerCost], places: dict[str, str], drawing: Drawing) -> Table:
    rows = (
        Row(
            (*_node_cells(layer), Cell(places[layer.output], layer.subgraph), *_cost_cells(layer)),
            _link([layer], drawing),
        )
        for layer in layers
    )
    return Table("All nodes", (*_NODE_COLUMNS, Column("Runs in"), *_COST_COLUMNS), tuple(rows), "The costliest first.")


def _cost_note(title: str, cost: Cost) -> Note:
    activations = f"{text.size_text(cost.activation_bytes)} of activations"
    if cost.fits in ("L2", "L3", "DDR"):
        activations += f", in {cost.fits}"
    more = [f"{counted(cost.parameters, 'parameter')}; {activations}"]
    if cost.estimated_ms is not None:
        more.append(f"an estimated {text.range_text(cost.estimated_ms)} ms")
    return Note("cost", title, counted(cost.multiply_accumulates, "multiply-accumulate"), more=tuple(more))


def _layer_entry(layer: LayerCost, places: dict[str, str], drawing: Drawing) -> Entry:
    return Entry(_cost_note(_layer_title(layer, places[layer.output]), layer), links_to(drawing.at([layer.output])))


def _layer_title(layer: LayerCost, place: str) -> str:
    return f"{layer.op}, {place}"


def _cut_entries(costs: Costs, drawing: Drawing) -> Iterator[Entry]:
    for cut in text.cuts_by_traffic(costs):
        work = sum(layer.multiply_accumulates for layer in cut.layers)
        traffic = f"{text.size_text(cut.to_cpu)} to the CPU; {text.size_text(cut.to_accelerator)} to the accelerator"
        note = Note("cut", counted(len(cut.layers), "node"), traffic, more=(counted(work, "multiply-accumulate"),))
        yield Entry(note, links_to(drawing.at(layer.output for layer in cut.layers)))


def _part_entries(costs: Costs, drawing: Drawing) -> Iterator[Entry]:
    for name, count, cost, members in _parts(costs):
        note = _cost_note(f"{name}, {counted(count, 'node')}", cost)
        yield Entry(note, links_to(drawing.at(layer.output for layer in members)))


def _looks(report: Report, graph: Graph, costliest: Sequence[LayerCost]) -> dict[Node, Look]:
    looks = node_looks(report, graph)
    most = max((layer.multiply_accumulates for layer in costliest), default=0) or 1
    for rank, layer in enumerate(costliest):
        node = graph.producers.get(layer.output)
        if node is None or node not in looks:
            continue
        looks[node] = msgspec.structs.replace(
            looks[node],
            notes=(_cost_note(_layer_title(layer, looks[node].meaning), layer),),
            stays_open=rank < _COSTLIEST,
            figure=_short_count(layer.multiply_accumulates),
            share=round(layer.multiply_accumulates / most, 3),
        )
    return looks


def _short_count(multiply_accumulates: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1)):
        if multiply_accumulates >= size:
            return f"{multiply_accumulates / size:.4g} {unit}MAC"
    return ""
