"""Any set of a model's nodes, as a model of its own."""

from collections.abc import Collection, Iterable, Sequence

from tidlcheck.analysis.routes import fixed_tensors
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError, Option, SettingsError, unknown_name
from tidlcheck.graph import UNKNOWN, Graph, Node

START = Option("start", "--from")
END = Option("end", "--to")
INPUT_SHAPES = Option("input_shapes", "--input-shape")


def part_of(cutter: Cutter, chosen: Collection[Node], outputs: Sequence[str] | None = None) -> Graph:
    """A tensor from outside becomes a constant or an input. If it can be neither, the nodes that make it come along."""
    graph = cutter.graph

    def can_enter(name: str) -> bool:
        return name in cutter.values or (name in cutter.depths and _is_declarable(cutter, name))

    found = set(chosen)
    found.update(cutter.behind([name for node in chosen for name in node.reads if not can_enter(name)], can_enter))
    nodes = sorted(found, key=cutter.places.__getitem__)
    if outputs is None:
        read = {name for node in nodes for name in node.reads}
        outputs = [
            name
            for node in nodes
            for name in node.outputs
            if name in graph.output_set
            or (name and name not in read and (graph.readers(name) or read.isdisjoint(node.outputs)))
        ]
    return cutter.piece(nodes, outputs)


def without_stray_constants(graph: Graph, chosen: Sequence[Node]) -> list[Node]:
    """A Constant cut off from its readers would be an output, on which a tool fails for a reason of our making."""
    read = {name for node in chosen for name in node.reads}
    return [n for n in chosen if n.output not in graph.constants or n.output in read or not graph.readers(n.output)]


def _is_declarable(cutter: Cutter, name: str) -> bool:
    found = cutter.types.get(name, UNKNOWN)
    return found.dtype is not None and (found.dims is not None or cutter.graph.format == "tensorflow")


def between(cutter: Cutter, starts: Iterable[str], ends: Iterable[str]) -> tuple[Graph, list[str]]:
    """The part, and the inputs that it needs beside those asked for, as for a skip connection."""
    graph = cutter.graph
    first = _tensors(cutter, starts, is_start=True)
    last = _tensors(cutter, ends, is_start=False) or list(graph.outputs)
    for name in last:
        if name not in graph.producers or name in first:
            raise SettingsError(END, f" {name!r}: no node of the part would compute it")
    for name in first:
        if name not in cutter.depths:
            raise SettingsError(START, f" {name!r}: that is a constant")
        if not _is_declarable(cutter, name):
            raise ModelError(START, f" {name!r}: its shape is unknown; give ", INPUT_SHAPES, ", or cut elsewhere")
    nodes = cutter.behind(last, set(first).__contains__)
    if first:
        reached = set(first)
        for node in nodes:
            if not reached.isdisjoint(node.reads):
                reached.update(node.outputs)
        read = {name for node in nodes for name in node.reads}
        for name in first:
            if name not in read:
                raise SettingsError(START, f" {name!r} does not lead to {', '.join(map(repr, last))}")
        if unreached := [name for name in last if name not in reached]:
            if list(ends):
                raise SettingsError(END, f" {unreached[0]!r} does not depend on {', '.join(map(repr, first))}")
            last = [name for name in last if name in reached]
        # Constant nodes and their like stay nodes, since an importer may stumble over just that.
        fixed = fixed_tensors(graph)
        nodes = cutter.behind(last, lambda name: name in first or not (name in reached or name in fixed))
    part = part_of(cutter, nodes, last)
    return part, [name for name in part.inputs if first and name not in first]


def _tensors(cutter: Cutter, names: Iterable[str], *, is_start: bool) -> list[str]:
    """A node's name stands for what it reads, or for what it makes. A tensor's name comes first."""
    graph, found = cutter.graph, []
    for given in names:
        name = given.removesuffix(":0") if graph.format == "tensorflow" else given
        nodes = [node for node in graph.nodes if name and node.name == name]
        if name in graph.producers or name in graph.inputs or name in graph.constants:
            found.append(name)
        elif len(nodes) > 1:
            raise SettingsError(f"{len(nodes)} nodes are called {name!r}; name a tensor, such as {nodes[0].output!r}")
        elif nodes and is_start:
            found += [read for read in nodes[0].reads if read in cutter.depths] or [nodes[0].output]
        elif nodes:
            found += filter(None, nodes[0].outputs)
        else:
            raise unknown_name(
                "tensor or node", name, [*graph.inputs, *graph.producers, *(n.label for n in graph.nodes)]
            )
    return list(dict.fromkeys(found))
