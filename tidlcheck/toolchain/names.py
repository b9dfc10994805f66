"""Names that TI's configs and lists can hold."""

import dataclasses
import re
from collections.abc import Container, Mapping

import msgspec

from tidlcheck.edit.apply import renamed
from tidlcheck.graph import Graph
from tidlcheck.toolchain.files import is_safe_name


def fresh_name(graph: Graph, wanted: str, also_taken: Container[str] = ()) -> str:
    taken = {*graph.producers, *graph.inputs, *graph.constants, *(node.name for node in graph.nodes)}
    while wanted in taken or wanted in also_taken:
        wanted += "_"
    return wanted


def with_safe_names(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """An ONNX graph whose nodes and tensors can all be listed, and the new names by the old."""
    nested = {name for node in graph.nodes for name in node.captures}
    names = [*graph.inputs, *graph.outputs, *graph.producers, *(node.name for node in graph.nodes)]
    renames: dict[str, str] = {}
    for name in dict.fromkeys(name for name in names if not is_safe_name(name) and name not in nested):
        renames[name] = fresh_name(graph, re.sub(r"[^\w./:-]", "_", name), renames.values())
    return with_names(graph, renames), renames


def with_names(graph: Graph, renames: Mapping[str, str]) -> Graph:
    """The graph with new names for these nodes and tensors."""
    if not renames:
        return graph
    nodes = (msgspec.structs.replace(renamed(n, renames), name=renames.get(n.name, n.name)) for n in graph.nodes)
    return dataclasses.replace(
        graph,
        nodes=tuple(nodes),
        inputs=tuple(renames.get(name, name) for name in graph.inputs),
        outputs=tuple(renames.get(name, name) for name in graph.outputs),
        constants={renames.get(name, name): value for name, value in graph.constants.items()},
        stored={renames.get(name, name): given for name, given in graph.stored.items()},
    )
