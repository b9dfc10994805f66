"""Weights that the importer reads through a DequantizeLinear, with or without a QuantizeLinear before it."""

import dataclasses
from functools import partial

import numpy as np

from tidlcheck.graph import Array, Constant, Graph, Site
from tidlcheck.target import Profile


def with_dequantized_constants(graph: Graph, profile: Profile) -> Graph:
    """The graph with the outputs of those nodes among its constants, if the release knows the operator."""
    if not profile.operators["DequantizeLinear"].supported:
        return graph
    dequantized: dict[str, Constant] = {}
    for node in graph.nodes:
        if node.op != "DequantizeLinear":
            continue
        producer = graph.producers.get(node.input(0))
        if producer is not None and producer.op == "QuantizeLinear" and producer.input(0) in graph.constants:
            dequantized[node.output] = graph.constants[producer.input(0)]
        elif node.input(0) and node.input(1) and all(name in graph.constants for name in node.reads):
            shape = graph.constants[node.input(0)].shape
            dequantized[node.output] = Constant("float32", shape, partial(_dequantize, Site(graph, node, {})))
    if not dequantized:
        return graph
    return dataclasses.replace(graph, constants={**graph.constants, **dequantized})


def _dequantize(site: Site) -> Array:
    data, scale, zero_point = (_floats(site, index) for index in range(3))
    axis = site.attr("axis", 1) % max(data.ndim, 1)
    shape = [1] * data.ndim
    if scale.size > 1 and data.ndim and data.shape[axis] == scale.size:
        shape[axis] = -1
    else:
        scale, zero_point = scale.ravel()[:1], zero_point.ravel()[:1]
    result: Array = (data - zero_point.reshape(shape)) * scale.reshape(shape)
    return result


def _floats(site: Site, index: int) -> Array:
    """An omitted input is 0."""
    value = site.value(index)
    return np.asarray(0 if value is None else value, np.float32)
