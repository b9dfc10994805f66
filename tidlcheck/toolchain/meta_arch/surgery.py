"""The changes to an ONNX graph without which no meta-architecture file can describe it."""

import dataclasses
from collections.abc import Sequence

import msgspec
import numpy as np

from tidlcheck.edit.apply import pruned
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Constant, Graph, TensorType
from tidlcheck.graph.order import topological
from tidlcheck.toolchain.names import fresh_name

_OUTPUT_NAMES = ("boxes", "labels")


def joined(graph: Graph, heads: tuple[str, ...]) -> tuple[str, ...]:
    """YOLOX's three layers as the one tensor that TIDL wants, if the graph has it. Other heads stay as they are."""
    for node in graph.readers(heads[0]) if len(heads) == 3 else ():
        if node.op == "Concat" and node.inputs == heads and node.attrs["axis"] in (1, -3):
            return (node.output,)
    return heads


def with_joined(graph: Graph, heads: tuple[str, ...], channels: Sequence[int]) -> Graph:
    """The same function, with the three raw heads joined and split again before anything else reads them."""
    whole = fresh_name(graph, f"{heads[0]}_joined")
    again = {name: fresh_name(graph, f"{name}_again") for name in heads}
    sizes = fresh_name(graph, f"{whole}_sizes")
    nodes = [msgspec.structs.replace(n, inputs=tuple(again.get(x, x) for x in n.inputs)) for n in graph.nodes]
    nodes.append(make_node("Concat", heads, [whole], whole, axis=1))
    if graph.opset < 13:
        nodes.append(make_node("Split", [whole], list(again.values()), sizes, axis=1, split=list(channels)))
    else:
        nodes.append(make_node("Split", [whole, sizes], list(again.values()), sizes, axis=1))
    constants = {**graph.constants, sizes: Constant.of(np.array(channels, np.int64))}
    stored = {**graph.stored, **{new: graph.stored[old] for old, new in again.items() if old in graph.stored}}
    outputs = tuple(again.get(name, name) for name in graph.outputs)
    changed = dataclasses.replace(graph, nodes=topological(nodes), constants=constants, stored=stored, outputs=outputs)
    return pruned(changed)


def with_outputs(graph: Graph, heads: Sequence[str]) -> Graph:
    """The backbone with two outputs that only hold the places of the detection layer's."""
    rows = [fresh_name(graph, f"{name}_flat") for name in heads]
    whole = fresh_name(graph, "all_heads")
    outputs = tuple(fresh_name(graph, name) for name in _OUTPUT_NAMES)
    nodes = [make_node("Flatten", [name], [row], row) for name, row in zip(heads, rows, strict=True)]
    nodes.append(make_node("Concat", rows, [whole], whole, axis=1))
    nodes += [make_node("Identity", [whole], [name], name) for name in outputs]
    stored = {**graph.stored, **dict.fromkeys(outputs, TensorType("float32", (None, None)))}
    return pruned(dataclasses.replace(graph, nodes=(*graph.nodes, *nodes), outputs=outputs, stored=stored))
