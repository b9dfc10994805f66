"""What a page shows. The scripts read these types as JSON, and put their strings only into text nodes."""

from typing import Literal, TypeAlias

import msgspec


class Note(msgspec.Struct, frozen=True):
    """What is said on one card: a finding, a change, a cut or a figure."""

    label: str
    """A word such as `error`, `fallback` or `applied`, which also gives its colour."""
    title: str
    message: str
    help: str = ""
    evidence: str = ""
    more: tuple[str, ...] = ()
    """Further lines of the message."""
    commands: tuple[tuple[str, str], ...] = ()
    """Each a sentence, and the command that does it."""


class Port(msgspec.Struct, frozen=True):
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
    tag: str = ""
    """The meaning in three characters, so that colour is not the only cue."""
    notes: tuple[Note, ...] = ()
    mark: str = ""
    """The label of the note for which the node has a badge."""
    stays_open: bool = False
    """Whether it is kept out of folded runs."""
    figure: str = ""
    """Shown in place of the shape."""
    share: float = 0.0
    """The length of its bar, from 0 to 1."""
    change: str = ""
    """What `fix` did to it, in one word."""


class Box(msgspec.Struct, frozen=True):
    """A node, or an input or output of the graph."""

    op: str
    name: str
    shape: str
    look: Look
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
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


class Links(msgspec.Struct, frozen=True):
    """The boxes to which something leads."""

    boxes: tuple[int, ...]
    caption: str = ""
    tab: str | None = None
    """The view that they are in, if it is another. Without boxes, the link is to that view itself."""


class Entry(msgspec.Struct, frozen=True):
    """A card in the list beside the graph. A click on it follows the first of its links."""

    note: Note
    links: tuple[Links, ...] = ()


class Section(msgspec.Struct, frozen=True):
    """The entries of the list that are of one kind."""

    title: str
    entries: tuple[Entry, ...]
    if_empty: str = ""
    """Without this, a section that has no entries is left out."""


class Cell(msgspec.Struct, frozen=True, array_like=True):
    """A cell of a table."""

    text: str
    value: float | None = None
    """What it is sorted by, in place of its text."""
    label: str = ""
    """Gives its colour, as a note's does."""


class Row(msgspec.Struct, frozen=True):
    """A row of a table, which may lead to a node or to a view."""

    cells: tuple[Cell, ...]
    link: Links | None = None


class Column(msgspec.Struct, frozen=True):
    """A column of a table. `bar` draws each value beside the largest."""

    title: str
    kind: Literal["text", "name", "number", "bar"] = "text"
    is_minor: bool = False
    """Whether a narrow window leaves it to the node's details."""


class Table(msgspec.Struct, frozen=True):
    """A table that the reader can sort. One without rows is left out."""

    title: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    caption: str = ""


class ChartPoint(msgspec.Struct, frozen=True):
    """The error of one tensor."""

    depth: int
    snr: float
    label: str
    box: int | None
    """The one that it leads to."""
    is_marked: bool = False


SeriesStyle: TypeAlias = Literal["line", "before", "dots"]
"""`line` is the main series. `before` is a dashed line with hollow points, and `dots` are such points alone."""


class Series(msgspec.Struct, frozen=True):
    """The points of a chart that belong together."""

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
    """One tab: a verdict above either tables, or a list with a graph."""

    tab: str
    """Its name, by which links and the page's address know it."""
    title: str
    verdict: str = ""
    headline: str
    qualifier: str = ""
    """Words ahead of the verdict, where that is of a model which does not exist."""
    tab_has_verdict: bool = False
    lines: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()
    """What the verdict alone would hide."""
    sections: tuple[Section, ...] = ()
    boxes: tuple[Box, ...] = ()
    bands: tuple[Band, ...] = ()
    bar: str = ""
    """What the bars in the boxes mean."""
    why_no_graph: str = ""
    chart: Chart | None = None
    tables: tuple[Table, ...] = ()
