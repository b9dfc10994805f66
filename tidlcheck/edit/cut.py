"""Cutting a graph of its own out of a larger one."""

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import UNKNOWN, Graph, Node, Types


class Cutter:
    """A cut costs time in proportion to the piece, and not to the whole graph."""

    def __init__(self, graph: Graph, infer_shapes: InferredShapes) -> None:
        self.graph = graph
        self.types = infer_shapes.types
        self.values = infer_shapes.values
        """Stored constants, and what follows from them and from fixed shapes."""
        self.places = {node: place for place, node in enumerate(graph.nodes)}

    @cached_property
    def depths(self) -> Mapping[str, int]:
        """For each tensor that depends on the values of an input: the nodes on the longest path to it."""
        depths = dict.fromkeys(self.graph.inputs, 0)
        for node in self.graph.nodes:
            if found := [depths[name] for name in node.reads if name in depths]:
                depths.update((name, max(found) + 1) for name in node.outputs if name and name not in self.values)
        return depths

    def behind(self, tensors: Iterable[str], stop: Callable[[str], bool]) -> list[Node]:
        """The nodes that make these tensors, back to the tensors at which to stop, in order."""
        producers = self.graph.producers
        found: set[Node] = set()
        pending = [producers[name] for name in tensors if name in producers]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [producers[name] for name in node.reads if name in producers and not stop(name)]
        return sorted(found, key=self.places.__getitem__)

    def needed(self, tensors: Iterable[str], given: Container[str]) -> list[Node]:
        """The nodes to run for these tensors, when some others are at hand."""
        return self.behind(tensors, lambda name: name in given or name in self.values)

    def open_reads(self, nodes: Sequence[Node]) -> list[str]:
        """What the nodes read that none of them makes, and that has no fixed value."""
        made = {name for node in nodes for name in node.outputs}
        reads = dict.fromkeys(name for node in nodes for name in node.reads)
        return [name for name in reads if name not in made and name not in self.values]

    def piece(self, nodes: Sequence[Node], outputs: Sequence[str], types: Types | None = None) -> Graph:
        """What the nodes read from outside becomes a constant or an input. `types` overrule the inferred ones."""
        graph, inputs = self.graph, self.open_reads(nodes)
        made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        reads = dict.fromkeys(name for node in nodes for name in node.reads)
        constants = {name: self.values[name] for name in reads if name in self.values and name not in made}
        constants.update((name, graph.constants[name]) for name in made if name in graph.constants)
        typed = [*inputs, *outputs, *(name for name in made if name in graph.stored)]
        stored = {name: self.types.get(name) or graph.stored.get(name, UNKNOWN) for name in typed}
        return dataclasses.replace(
            graph,
            nodes=tuple(nodes),
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            constants=constants,
            stored={**stored, **(types or {})},
            listed_constants=graph.listed_constants.intersection(constants),
        )
