"""The steps that change what a network computes. Each runs only when it is asked for."""

import dataclasses
from functools import partial

import msgspec
import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import require
from tidlcheck.fixes.step import Proposals, Rebuilt, step
from tidlcheck.formats.onnx.annotations import with_notes
from tidlcheck.formats.onnx.nodes import has_nested_graphs, make_node
from tidlcheck.formats.onnx.tensors import constant_to_proto, dtype_name, dtype_number
from tidlcheck.graph import Array, Constant, Graph, Node, TensorType

OTHER_FLOATS = frozenset({"float16", "float64"})


@step("prelu-to-relu", "retrain")
def prelu_to_relu(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Replace PRelu by Relu. This changes the network, which needs retraining."""
    return [(site.node, partial(_relu, site.node)) for site in analyses.sites(graph, "PRelu")]


def _relu(node: Node, builder: Builder) -> None:
    builder.replace(builder.op("Relu", node.inputs[0]))


@step("float32", "unsafe")
def to_float32(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Turn float16 and float64 inputs, outputs, weights and arithmetic into float32."""
    types = analyses.types(graph)
    if not any(type_.dtype in OTHER_FLOATS for type_ in types.values()):
        return None
    require(not graph.functions and not any(map(has_nested_graphs, graph.nodes)), "it does not enter nested graphs")
    nodes = tuple(map(_retyped, graph.nodes))
    constants = {name: _widened(constant) for name, constant in graph.constants.items()}
    stored = {
        name: TensorType("float32", type_.dims) if type_.dtype in OTHER_FLOATS else type_
        for name, type_ in graph.stored.items()
    }
    converted = dataclasses.replace(graph, nodes=nodes, constants=constants, stored=stored)
    before = {name for name, type_ in types.items() if type_.dtype in OTHER_FLOATS}
    after = {name for name, type_ in analyses.types(converted).items() if type_.dtype in OTHER_FLOATS}
    require(after != before, "an operator of this model makes such a tensor by itself")
    border = [name for name in graph.inputs + graph.outputs if name in before]
    return Rebuilt(converted, detail=f"the interface changes: {', '.join(border)}" if border else "")


def _widened(constant: Constant) -> Constant:
    def load() -> Array:
        with np.errstate(over="ignore"):
            return constant.value().astype(np.float32)

    return Constant("float32", constant.shape, load) if constant.dtype in OTHER_FLOATS else constant


def _retyped(node: Node) -> Node:
    changed: dict[str, object] = {}
    for key, value in node.attrs.items():
        if isinstance(value, Constant) and value.dtype in OTHER_FLOATS:
            changed[key] = constant_to_proto(_widened(value), "")
        elif key in ("to", "dtype", "output_dtype") and dtype_name(value) in OTHER_FLOATS:
            changed[key] = dtype_number("float32")
    if not changed or node.domain:
        return node
    made = make_node(node.op, node.inputs, node.outputs, node.name, **{**node.attrs, **changed})
    return with_notes(msgspec.structs.replace(node, attrs=made.attrs, native=made.native), node)
