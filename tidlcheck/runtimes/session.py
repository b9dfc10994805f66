"""A session for a graph of any format."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import msgspec

from tidlcheck.graph import Array, Graph, TensorType
from tidlcheck.model_formats import MODEL_FORMATS

_LOADABLE_IR = 8


class Runner(Protocol):
    """A loaded model. Loading and running both raise CannotRun."""

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The graph's outputs by name. Feeds that the graph has no input for are ignored."""


def open_session(graph: Graph) -> Runner:
    """With the format's own runtime. Only that one is imported."""
    return MODEL_FORMATS[graph.format].open_session(graph)


def loadable(graph: Graph, *, keep_shapes: bool = False) -> Graph:
    """The same computation, without what runtimes refuse for form's sake: IR version, node names, stored shapes."""
    if graph.format != "onnx":
        return graph
    stored = {name: TensorType(graph.stored[name].dtype) for name in graph.outputs if name in graph.stored}
    stored.update((name, graph.stored[name]) for name in graph.inputs if name in graph.stored)
    nodes = graph.nodes
    if len({node.name for node in nodes}) < len(nodes):
        nodes = tuple(msgspec.structs.replace(node, name="") for node in nodes)
    return dataclasses.replace(
        graph, nodes=nodes, stored=graph.stored if keep_shapes else stored, ir_version=_LOADABLE_IR
    )
