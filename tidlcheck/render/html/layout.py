"""Where each box goes. Graphviz lays out short bands of the graph, which the page stacks.

A whole DenseNet takes `dot` half a minute, and folding a run would need a new layout. Bands take a time in proportion
to the graph, and fold by leaving some out.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import accumulate, groupby

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.render.html.view import Band, Box, Look, Point

BOX_WIDTH, BOX_HEIGHT = 200, 40
_LONGEST_BAND, _SHORTEST_RUN, _CONTEXT = 40, 5, 6
_MOST_PORTS = 12
_INCH = 72
_HEADER = (
    "digraph { ranksep=0.32; nodesep=0.22; nslimit=4; mclimit=0.5; edge [arrowhead=none];"
    f'node [shape=box, fixedsize=true, label="", width={BOX_WIDTH / _INCH}, height={BOX_HEIGHT / _INCH}];'
)
_HINT = "the page needs Graphviz, which comes with: pip install 'pygraphviz>=2'"


def require_graphviz() -> None:
    if find_spec("pygraphviz") is None:
        raise SettingsError(_HINT)


def lay_out(boxes: Sequence[Box]) -> tuple[Band, ...]:
    require_graphviz()
    sources = [
        sorted({source for port in box.inputs for source in port.boxes if source < at}) for at, box in enumerate(boxes)
    ]
    last_reader = {source: at for at, read in enumerate(sources) for source in read}
    changes = [0] * (len(boxes) + 1)
    for source, reader in last_reader.items():
        changes[source + 1] += 1
        changes[reader + 1] -= 1
    crossing = list(accumulate(changes))
    bands = []
    for number, (stretch, folds) in enumerate(_stretches(boxes, crossing)):
        for span in _short_spans(stretch, crossing):
            band = _band(span, sources, [at for at in span if last_reader.get(at, at) >= span.stop])
            bands.append(msgspec.structs.replace(band, first=span.start, run=number if folds else None))
    return tuple(bands)


def _stretches(boxes: Sequence[Box], crossing: Sequence[int]) -> Iterator[tuple[range, bool]]:
    """The boxes in stretches, and whether each folds. A run stops short, so that a fault is seen in its block."""
    done = 0
    looks = [_folds_as(box.look) for box in boxes]
    for look, members in groupby(range(len(boxes)), looks.__getitem__):
        first, *rest = members
        if look is None or len(rest) < _SHORTEST_RUN + 1:
            continue
        room = min(_CONTEXT, (len(rest) + 1 - _SHORTEST_RUN) // 2)
        start = min(range(first + 1, first + room + 1), key=crossing.__getitem__)
        stop = min(range(rest[-1], rest[-1] - room, -1), key=crossing.__getitem__)
        yield range(done, start), False
        yield range(start, stop), True
        done = stop
    yield range(done, len(boxes)), False


def _folds_as(look: Look) -> tuple[str, str] | None:
    """Neighbours fold together where this is equal. None never folds."""
    if look.stays_open or look.tone == "border":
        return None
    return look.meaning, look.change


def _short_spans(stretch: range, crossing: Sequence[int]) -> Iterator[range]:
    """Cut where the fewest edges pass."""
    start = stretch.start
    while stretch.stop - start > _LONGEST_BAND:
        stop = min(range(start + _LONGEST_BAND, start + _LONGEST_BAND // 2, -1), key=crossing.__getitem__)
        yield range(start, stop)
        start = stop
    if start < stretch.stop:
        yield range(start, stretch.stop)


def _band(span: range, sources: Sequence[Sequence[int]], leaving: Sequence[int]) -> Band:
    """Graphviz sees only numbers, so no name can reach it. Beyond a dozen, edges share their way in or out."""
    entering = sorted({source for at in span for source in sources[at] if source < span.start})
    entries = {source: f"i{min(at, _MOST_PORTS - 1)}" for at, source in enumerate(entering)}
    exits = {source: f"o{min(at, _MOST_PORTS - 1)}" for at, source in enumerate(leaving)}
    edges = [f"{entries.get(source, source - span.start)}->{at - span.start};" for at in span for source in sources[at]]
    edges += [f"{source - span.start}->{port};" for source, port in exits.items()]
    ports = [
        f"{{rank={rank}; node [shape=point, width=0, height=0]; {' '.join(dict.fromkeys(names.values()))}}}"
        for rank, names in (("source", entries), ("sink", exits))
    ]
    width, height, places, curves = _dot(" ".join([*map(str, range(len(span))), *ports, *dict.fromkeys(edges)]))
    return Band(
        width,
        height,
        tuple(places[str(at)] for at in range(len(span))),
        curves,
        {source: places[port][0] for source, port in entries.items()},
        {source: places[port][0] for source, port in exits.items()},
    )


@lru_cache(maxsize=256)
def _dot(statements: str) -> tuple[float, float, dict[str, Point], tuple[tuple[Point, ...], ...]]:
    """Networks repeat their blocks, and so their bands."""
    try:
        import pygraphviz

        graph = pygraphviz.AGraph(string=f"{_HEADER}{statements}}}")
        graph.layout(prog="dot")
    except (ImportError, OSError, ValueError) as error:
        raise SettingsError(f"{_HINT} ({error})") from error
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return round(x - width / 2), round(height - y)

    places = {str(node): point(node.attr["pos"]) for node in graph.nodes()}
    curves = tuple(tuple(map(point, edge.attr["pos"].split())) for edge in graph.edges() if edge.attr["pos"])
    return round(width), round(height), places, curves
