"""The changes to an ONNX graph without which no meta-architecture file can describe it."""

import dataclasses
from collections.abc import Sequence

import msgspec
import numpy as np

from tidlcheck.analysis.detectors.decoding import Decoding
from tidlcheck.edit.apply import pruned
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Array, Constant, Graph, TensorType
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


def with_rescaled_boxes(graph: Graph, own: Decoding, stated: Decoding) -> Graph | None:
    """The graph whose box heads give, from the `stated` anchors, the boxes that they gave from their `own`.

    A box's centre moves by offset * anchor, and its size is exp(offset) * anchor. So another anchor is a factor on
    the first two channels and a term on the other two, and both go into the last Conv. What follows the heads no
    longer fits them. None unless each box head is a Conv with stored float weights.
    """
    constants = dict(graph.constants)
    changed = {}
    order = [1, 0, 3, 2] if own.coding == "offsets-yx" else [0, 1, 2, 3]
    for level, other in zip(own.levels, stated.levels, strict=True):
        conv = graph.producers[level.heads[0]]
        ratios = np.array(level.anchors) / np.array(other.anchors)
        factors = np.hstack([ratios, np.ones_like(ratios)])[:, order].ravel()
        terms = np.hstack([np.zeros_like(ratios), np.log(ratios) / own.variances[2:]])[:, order].ravel()
        weights = _stored_floats(graph, conv.input(1))
        bias = _stored_floats(graph, conv.input(2)) if conv.input(2) else np.zeros(len(factors))
        if conv.op != "Conv" or weights is None or bias is None:
            return None
        # Levels may share their weights, so each gets its own.
        names = [fresh_name(graph, f"{conv.output}_{part}") for part in ("weights", "bias")]
        constants[names[0]] = Constant.of((weights * factors.reshape(-1, 1, 1, 1)).astype(weights.dtype))
        constants[names[1]] = Constant.of((bias * factors + terms).astype(weights.dtype))
        changed[conv] = msgspec.structs.replace(conv, inputs=(conv.input(0), *names))
    return dataclasses.replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes), constants=constants)


def _stored_floats(graph: Graph, name: str) -> Array | None:
    while name in graph.producers and graph.producers[name].op == "Identity":
        name = graph.producers[name].input(0)
    constant = graph.constants.get(name)
    return constant.value() if constant is not None and constant.dtype.startswith("float") else None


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
