"""The chart of error against depth, for the pages of `simulate`, `verify` and `fix`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.edit.cut import Cutter
from tidlcheck.graph import Graph
from tidlcheck.graph.model import once_per_graph
from tidlcheck.render.html.view import Chart, ChartPoint, Series, SeriesStyle

_TITLE = "Error against depth"


class Reading(NamedTuple):
    """The error of one tensor."""

    tensor: str
    depth: int
    snr: float
    label: str
    """What pointing at it shows."""
    is_marked: bool = False


@once_per_graph
def depths_of(graph: Graph) -> Mapping[str, int]:
    """Of each tensor."""
    return Cutter(graph, infer_any_shapes(graph)).depths


def series_of(name: str, readings: Iterable[Reading], boxes: Mapping[str, int], style: SeriesStyle = "line") -> Series:
    """`boxes` gives the box of each tensor in the drawn graph, as a `Drawing` does. A point leads to its tensor's."""
    points = (
        ChartPoint(reading.depth, round(reading.snr, 1), reading.label, boxes.get(reading.tensor), reading.is_marked)
        for reading in readings
    )
    return Series(name, style, tuple(points))


def error_chart(*series: Series, limit: float | None = None, marked: str = "makes the loss") -> Chart | None:
    """Later series are drawn over earlier ones. `limit` is an SNR in dB. None if there is nothing to draw."""
    filled = tuple(one for one in series if one.points)
    return Chart(_TITLE, filled, limit, marked) if filled else None
