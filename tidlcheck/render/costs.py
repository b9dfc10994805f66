"""A profile as tables, CSV or JSON."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from tidlcheck.errors import plain
from tidlcheck.estimate.results import Cost, Costs, Estimate, GroupCost, LayerCost
from tidlcheck.findings import Tensor
from tidlcheck.graph import format_shape
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.text import HEADLINES, counted

_SHOWN_LAYERS, _SHOWN_CUTS, _NAME_WIDTH = 15, 8, 44
_COST_HEADER = ("MACs", "Parameters", "Activations", "Fits", "Estimate, ms")
_CSV_HEADER = (
    *("kind", "name", "op", "shape", "placement", "subgraph", "layers", "multiply_accumulates", "parameters"),
    *("activation_bytes", "fits", "estimate_low_ms", "estimate_high_ms", "bytes_to_cpu", "bytes_to_accelerator"),
)


class CutCost(NamedTuple):
    """Connected nodes on the CPU, and the bytes that cross to and from them. None where a shape is not known."""

    layers: tuple[LayerCost, ...]
    to_cpu: int | None
    to_accelerator: int | None


def render_costs(costs: Costs, verbose: bool = False) -> str:
    headline = f"{costs.path or 'model'}: {costs.verdict} ({HEADLINES[costs.verdict]})"
    lines = [headline, *(f"  {line}" for line in (*conditions(costs), *costs.notes))]
    groups = [[name, f"{group.layers:,}", *_cells(group)] for name, group in named_groups(costs)]
    parts = ["\n".join(map(plain, lines)), _table(("Part", "Nodes", *_COST_HEADER), groups, words=1)]
    if costs.cuts:
        parts.append(_cut_table(costs, verbose))
    return "\n\n".join([*parts, _layer_table(costs.layers, verbose)])


def conditions(costs: Costs) -> Iterator[str]:
    """The target with its memories, and the estimate."""
    target = str(costs.target)
    if costs.l2_bytes and costs.l3_bytes:
        target += f"; on the chip, L2 holds {size_text(costs.l2_bytes)} and L3 {size_text(costs.l3_bytes)}"
    yield target
    if costs.total.estimated_ms:
        yield f"Estimated latency on the accelerator: {range_text(costs.total.estimated_ms)} ms (not measured)"


def _cut_table(costs: Costs, verbose: bool) -> str:
    rows = []
    for cut in cuts_by_traffic(costs):
        first = cut.layers[0]
        sizes = (size_text(cut.to_cpu), size_text(cut.to_accelerator))
        rows.append([_name(first, verbose), first.op, str(len(cut.layers)), *sizes])
    shown = rows if verbose else rows[:_SHOWN_CUTS]
    table = _table(("Cut at", "Operator", "Nodes", "To the CPU", "To the accelerator"), shown, words=2)
    if len(shown) < len(rows):
        table += f"\nand {counted(len(rows) - len(shown), 'smaller cut')}"
    return table


def costliest_first(layers: Sequence[LayerCost]) -> list[LayerCost]:
    def weight(layer: LayerCost) -> tuple[bool, float, int]:
        # Arithmetic on the CPU has no estimate, and is likely to outweigh all that has one.
        is_unmeasured = layer.estimated_ms is None and layer.multiply_accumulates > 0
        return is_unmeasured, layer.estimated_ms.high if layer.estimated_ms else 0, layer.multiply_accumulates

    return sorted(layers, key=weight, reverse=True)


def _layer_table(layers: Sequence[LayerCost], verbose: bool) -> str:
    chosen = {layer.output for layer in costliest_first(layers)[: None if verbose else _SHOWN_LAYERS]}
    rows = [
        [_name(layer, verbose), layer.op, format_shape(layer.shape), _place(layer), *_cells(layer)]
        for layer in layers
        if layer.output in chosen
    ]
    table = _table(("Layer", "Operator", "Output", "Subgraph", *_COST_HEADER), rows, words=3)
    if len(rows) < len(layers):
        table += f"\nThese are the {len(rows)} costliest of {len(layers):,}; --verbose or --format csv lists them all."
    return table


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> str:
    """The first `words` columns are text, and the others figures."""
    sides = ["left"] * words + ["right"] * (len(header) - words) if rows else None
    return tabulate([list(map(plain, row)) for row in rows], header, disable_numparse=True, colalign=sides)


def named_groups(costs: Costs) -> Iterator[tuple[str, GroupCost]]:
    yield from ((f"subgraph {at}", group) for at, group in enumerate(costs.subgraphs))
    if costs.cpu:
        yield "CPU" if costs.target.flow == "osrt" else "refused", costs.cpu
    yield "total", costs.total


def cuts_by_traffic(costs: Costs) -> list[CutCost]:
    """The most first."""
    return sorted(_cuts(costs), key=lambda cut: -(cut.to_cpu or 0) - (cut.to_accelerator or 0))


def _cuts(costs: Costs) -> Iterator[CutCost]:
    def traffic(tensors: Sequence[Tensor]) -> int | None:
        sizes = [tensor.bytes for tensor in tensors]
        return None if None in sizes else sum(filter(None, sizes))

    layers = {layer.output: layer for layer in costs.layers}
    for cut in costs.cuts:
        members = tuple(layers[name] for name in cut.nodes)
        yield CutCost(members, traffic(cut.from_accelerator), traffic(cut.to_accelerator))


def _name(layer: LayerCost, whole: bool) -> str:
    return layer.name if whole or len(layer.name) <= _NAME_WIDTH else "..." + layer.name[3 - _NAME_WIDTH :]


def _place(layer: LayerCost) -> str:
    return layer.placement if layer.subgraph is None else str(layer.subgraph)


def _cells(cost: Cost) -> list[str]:
    counts = (f"{cost.multiply_accumulates:,}", f"{cost.parameters:,}")
    return [*counts, size_text(cost.activation_bytes), cost.fits or "", range_text(cost.estimated_ms)]


def size_text(size: int | None) -> str:
    if size is None:
        return "unknown"
    return f"{size:,} B" if size < 1024 else f"{size / 1024:,.0f} KB"


def range_text(estimate: Estimate | None) -> str:
    """Two digits, which is more than the estimate is worth."""
    if estimate is None:
        return ""
    return " to ".join(f"{ms:,.0f}" if ms >= 9.95 else f"{round(ms, 3):.2g}" for ms in (estimate.low, estimate.high))


def render_costs_json(costs: Costs) -> str:
    return dumps({"schema": SCHEMA, "models": [costs]})


def render_costs_csv(costs: Costs) -> str:
    """One table, whose first column says what a row is."""
    rows: list[dict[str, Any]] = [
        {"kind": "layer", "name": layer.name, "op": layer.op, "shape": format_shape(layer.shape)}
        | {"placement": layer.placement, "subgraph": layer.subgraph, **_columns(layer)}
        for layer in costs.layers
    ]
    for name, group in named_groups(costs):
        kind, _, number = name.lower().partition(" ")
        rows.append({"kind": kind, "subgraph": number, "layers": group.layers, **_columns(group)})
    rows += [
        {"kind": "cut", "name": cut.layers[0].name, "op": cut.layers[0].op, "layers": len(cut.layers)}
        | {"bytes_to_cpu": cut.to_cpu, "bytes_to_accelerator": cut.to_accelerator}
        for cut in _cuts(costs)
    ]
    rows += [{"kind": "note", "name": note} for note in costs.notes]
    file = io.StringIO()
    writer = csv.DictWriter(file, _CSV_HEADER, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: _as_text(value) if isinstance(value, str) else value for key, value in row.items()} for row in rows
    )
    return file.getvalue().removesuffix("\n")


def _columns(cost: Cost) -> dict[str, Any]:
    columns = {name: getattr(cost, name) for name in Cost.__struct_fields__}
    if estimate := columns.pop("estimated_ms"):
        columns |= {"estimate_low_ms": float(f"{estimate.low:.3g}"), "estimate_high_ms": float(f"{estimate.high:.3g}")}
    return columns


def _as_text(cell: str) -> str:
    """A spreadsheet takes these signs for the start of a formula; in some countries, after a semicolon too."""
    return re.sub(r"""(?:^|(?<=;))(?=[ "]*[=+\-@])""", "'", plain(cell))
