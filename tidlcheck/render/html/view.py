"""What a page shows. The script reads these types as JSON, and puts their strings only into text nodes."""

from typing import Literal, TypeAlias

import msgspec


class Note(msgspec.Struct, frozen=True):
    """What is said about one node."""

    label: str
    """`error`, `fallback`, `unknown`, `warning`, `note` or `ignored`, which gives its colour."""
    title: str
    message: str
    help: str = ""
    evidence: str = ""


class Link(msgspec.Struct, frozen=True):
    """A tensor that a node reads or makes."""

    name: str
    type: str
    origin: str = ""
    boxes: tuple[int, ...] = ()
    """Those at its other end."""


class Look(msgspec.Struct, frozen=True):
    """How a report sees a node."""

    tone: str
    """One or more classes of the style sheet."""
    meaning: str
    notes: tuple[Note, ...] = ()
    stays_open: bool = False
    """Whether it is kept out of folded runs."""


class Box(msgspec.Struct, frozen=True):
    """A node, or an input or output of the graph."""

    op: str
    name: str
    shape: str
    look: Look
    inputs: tuple[Link, ...] = ()
    outputs: tuple[Link, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()


Point = tuple[float, float]


class Band(msgspec.Struct, frozen=True):
    """Consecutive boxes, laid out by themselves. x counts from the middle, and y from the top."""

    width: float
    height: float
    places: tuple[Point, ...]
    curves: tuple[tuple[Point, ...], ...]
    """Each a start, and then the three points of each cubic segment."""
    entries: dict[int, float]
    exits: dict[int, float]
    """Where edges cross the top and the bottom, by the box that they come from."""
    first: int = 0
    run: int | None = None
    """The run, if any, with which it folds."""


class Group(msgspec.Struct, frozen=True):
    """An entry of the list beside the graph."""

    note: Note
    where: str = ""
    boxes: tuple[int, ...] = ()


class ChartPoint(msgspec.Struct, frozen=True):
    depth: int
    snr: float
    label: str
    box: int | None
    """The one that it leads to."""
    is_marked: bool = False


SeriesStyle: TypeAlias = Literal["line", "before", "dots"]
"""`line` is the main series. `before` is a line in grey, and `dots` are grey points that no line joins."""


class Series(msgspec.Struct, frozen=True):
    name: str
    style: SeriesStyle
    points: tuple[ChartPoint, ...]


class Chart(msgspec.Struct, frozen=True):
    """Error against depth, above the graph."""

    title: str
    series: tuple[Series, ...]
    limit: float | None
    marked: str
    """What a marked point means."""


class View(msgspec.Struct, frozen=True, kw_only=True):
    tab: str
    title: str
    verdict: str
    headline: str
    lines: tuple[str, ...] = ()
    log: str = ""
    """Set in a fixed width."""
    groups: tuple[Group, ...] = ()
    boxes: tuple[Box, ...] = ()
    bands: tuple[Band, ...] = ()
    chart: Chart | None = None
