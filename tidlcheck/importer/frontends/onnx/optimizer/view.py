"""The optimised graph, as TI's provider receives it."""

import dataclasses
from collections.abc import Container

import msgspec

from tidlcheck.analysis.shapes import InferredShapes, merged
from tidlcheck.graph import UNKNOWN, Graph, Node, Types
from tidlcheck.importer.frontends.onnx.optimizer.constants import default_attributes, is_shared
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph


class ProviderView(msgspec.Struct, frozen=True):
    """The graph after the optimiser, with its true shapes and with those that the provider can read."""

    graph: Graph
    inferred: InferredShapes
    recorded: Types
    ops: dict[Node, Op]


def is_rewritten(work: WorkingGraph) -> bool:
    """Whether the runtime writes the graph anew for the provider. Sharing one small constant is enough for that."""
    return bool(work.edits) or any(is_shared(work, name) for op in work.ops for name in op.inputs)


def provider_view(work: WorkingGraph, described: Container[str]) -> ProviderView:
    """For a graph that is written anew: in the runtime's order of nodes, and with default attributes filled in.

    Only the tensors that are `described` in the file get a shape, but then the one that the runtime has inferred.
    """
    ops = {_with_defaults(work, op): op for op in work.order()}
    given = work.graph
    used = {*given.inputs, *given.outputs, *(name for node in ops for name in node.reads + node.outputs)}
    constants = {name: constant for name, constant in work.constants.items() if name in used}
    types = {**work.types, **{name: constant.type for name, constant in constants.items()}}
    recorded = {name: merged(given.stored.get(name, UNKNOWN), types[name]) for name in types if name in described}
    recorded.update((name, constant.type) for name, constant in constants.items())
    recorded.update((name, given.stored[name]) for name in given.inputs if name in given.stored)
    graph = dataclasses.replace(
        given, nodes=tuple(ops), constants=constants, stored=recorded, listed_constants=given.listed_constants & used
    )
    return ProviderView(graph, InferredShapes(types, {**work.inferred.values, **constants}, {}, {}), recorded, ops)


def _with_defaults(work: WorkingGraph, op: Op) -> Node:
    node = op.as_node()
    # A new node has a name of the runtime's making, which no deny or allow list holds.
    name = node.name if op.source else f"{op.type}_token_{op.index}"
    defaults = default_attributes(op.type, work.opset) if op.type else {}
    return msgspec.structs.replace(node, name=name, attrs={**defaults, **node.attrs})
