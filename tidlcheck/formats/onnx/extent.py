"""How large an ONNX model is with everything unfolded. A small file can stand for any amount of work."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import onnx

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import has_nested_graphs, nested_graphs, standard_domain
from tidlcheck.graph import Graph, bounds

_Key = tuple[str, str]


def check_counts(body: onnx.GraphProto) -> None:
    """Takes no time, and so comes before any node is read."""
    bounds.require_at_most(len(body.node), bounds.MAX_NODES, "nodes")
    described = len(body.input) + len(body.output) + len(body.value_info)
    bounds.require_at_most(
        len(body.initializer) + len(body.sparse_initializer) + described, bounds.MAX_TENSORS, "tensors"
    )


def check_extent(graph: Graph) -> None:
    for name, tensor in graph.stored.items():
        bounds.require_rank(len(tensor.dims or ()), name)
    functions: dict[_Key, tuple[int, int]] = {}
    for key in _callees_first(graph):
        functions[key] = _extent(graph.functions[key].node, functions)
    holders = [node.native for node in graph.nodes if has_nested_graphs(node) or (node.domain, node.op) in functions]
    count, depth = _extent(holders, functions)
    bounds.require_at_most(depth, bounds.MAX_NESTING, "levels of nested graphs and local functions")
    total = len(graph.nodes) - len(holders) + count
    bounds.require_at_most(total, bounds.MAX_NODES, "nodes with its nested graphs and local functions")


def _key(node: onnx.NodeProto) -> _Key:
    return standard_domain(node.domain), node.op_type


def _callees_first(graph: Graph) -> list[_Key]:
    calls = {}
    for key, function in graph.functions.items():
        inner = (n for node in function.node for body in nested_graphs(node) for n in body.node)
        calls[key] = graph.functions.keys() & map(_key, (*function.node, *inner))
    try:
        return list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise ModelError(f"the local function {error.args[1][0][1]!r} calls itself: that is a cycle") from error


def _extent(nodes: Iterable[onnx.NodeProto], functions: Mapping[_Key, tuple[int, int]]) -> tuple[int, int]:
    """The number of nodes, and the levels below these. Functions that call the next twice double it at each level."""
    count = deepest = 0
    pending = [(node, 0) for node in nodes]
    while pending:
        node, level = pending.pop()
        size, below = functions.get(_key(node), (0, -1))
        count, deepest = count + 1 + size, max(deepest, level + 1 + below)
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                deepest = max(deepest, level + 1)
                pending += [(inner, level + 1) for inner in body.node]
    return count, deepest
