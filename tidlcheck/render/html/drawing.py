"""A model's boxes, and the way from a tensor or a name to its box."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import msgspec

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.graph.bounds import MAX_DRAWN_NODES
from tidlcheck.graph.model import once_per_graph
from tidlcheck.render.html.boxes import boxes_of
from tidlcheck.render.html.layout import lay_out
from tidlcheck.render.html.view import Box, Links, Look, View

_QUOTED = re.compile(r"(?<!\w)'([^']+)'(?!\w)")


@once_per_graph
def types_of(graph: Graph) -> Types:
    """The true ones, which several views of one graph share."""
    return infer_any_shapes(graph).types


class Drawing:
    """The boxes of one view. Without a graph, or with one that is too large, it has none and says why."""

    def __init__(
        self,
        graph: Graph | None,
        looks_of: Callable[[Graph], Mapping[Node, Look]],
        *,
        input_looks: Mapping[str, Look] | None = None,
        why_no_graph: str = "There is no model to draw.",
    ) -> None:
        self.boxes: tuple[Box, ...] = ()
        self.by_tensor: dict[str, int] = {}
        self._why_no_graph = ""
        if graph is None:
            self._why_no_graph = why_no_graph
        elif len(graph.nodes) > MAX_DRAWN_NODES:
            count = len(graph.nodes)
            self._why_no_graph = (
                f"The graph is not drawn: it has {count:,} nodes, and the limit is {MAX_DRAWN_NODES:,}."
            )
        else:
            self.boxes, self.by_tensor = boxes_of(graph, types_of(graph), looks_of(graph), input_looks or {})

    def at(self, tensors: Iterable[str | None]) -> tuple[int, ...]:
        """The boxes that make these tensors, each once."""
        return tuple(dict.fromkeys(self.by_tensor[name] for name in tensors if name and name in self.by_tensor))

    def named(self, names: Iterable[str | None]) -> tuple[int, ...]:
        """The boxes of these nodes or tensors. A constant leads to the first node that reads it."""
        return tuple(dict.fromkeys(self._by_name[name] for name in names if name and name in self._by_name))

    def quoted_in(self, messages: Iterable[str]) -> tuple[int, ...]:
        """For a message that belongs to no node: the boxes of the names that a reader would search for."""
        return self.named(name for message in messages for name in _QUOTED.findall(message))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        by_name = dict(self.by_tensor)
        for at, box in enumerate(self.boxes):
            by_name.setdefault(box.name, at)
            for port in box.inputs:
                by_name.setdefault(port.name, at)
        return by_name

    def shown_in(self, view: View) -> View:
        bands = lay_out(self.boxes)
        return msgspec.structs.replace(view, boxes=self.boxes, bands=bands, why_no_graph=self._why_no_graph)


def links_to(boxes: tuple[int, ...], caption: str = "", tab: str | None = None) -> tuple[Links, ...]:
    """None, where there are no boxes."""
    return (Links(boxes, caption, tab),) if boxes else ()
