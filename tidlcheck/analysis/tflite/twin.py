"""A TFLite graph as the layers that TIDL makes of it, spelt as ONNX nodes in NCHW.

TIDL's limits on layers, and its merges, are the same for every format; the twin lets them be modelled once.
It is never run, and keeps only what they look at. A node's output keeps its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node, Shape, Site, TensorType
from tidlcheck.graph.tensors import channels_first
from tidlcheck.graph.tflite import (
    ARITHMETIC,
    CONVOLUTIONS,
    POOLS,
    RESIZES,
    activation,
    data_index,
    nominal_pads,
    real_values,
    window,
)

OPAQUE = "Atan"
"""Stands for a layer that merges with nothing, and whose result can have either sign."""
_NAMES = {
    "RELU": "Relu",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    "RESHAPE": "Reshape",
    "MEAN": "GlobalAveragePool",
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
}
_OPSET = 10
_NUMBERS = ("float32", "int32", "int8", "uint8")


@dataclass(frozen=True)
class Twin:
    graph: Graph
    inferred: InferredShapes
    layers: Mapping[Node, list[Node]]
    """For each TFLite node, its layer, and then its fused activation if that is a ReLU or ReLU6."""


def twin_of(graph: Graph, inferred: InferredShapes) -> Twin:
    producer = _Maker(graph, inferred)
    layers = {node: producer.layers(Site(graph, node, inferred.types)) for node in graph.nodes}
    nodes = tuple(layer for made in layers.values() for layer in made)
    twin = Graph(nodes, graph.inputs, graph.outputs, producer.constants, producer.types, {"": _OPSET})
    return Twin(twin, InferredShapes(producer.types, producer.constants, {}, {}), layers)


class _Maker:
    def __init__(self, graph: Graph, inferred: InferredShapes) -> None:
        self._graph = graph
        self.constants: dict[str, Constant] = {}
        self.types = {
            name: TensorType(tensor.dtype, None if tensor.shape is None else channels_first(tensor.shape))
            for name, tensor in inferred.types.items()
        }

    def layers(self, site: Site) -> list[Node]:
        node = site.node
        op, inputs, attrs = self._layer(site) or (OPAQUE, self._variables(site), {})
        fused = activation(site)
        if fused == "NONE":
            return [Node(node.label, op, inputs, node.outputs, attrs)]
        inner = self._fresh(node.output)
        self.types[inner] = self.types.get(node.output, UNKNOWN)
        after, bounds = {"RELU": ("Relu", {}), "RELU6": ("Clip", {"min": 0.0, "max": 6.0})}.get(fused, (OPAQUE, {}))
        return [Node(node.label, op, inputs, (inner,), attrs), Node(node.label, after, (inner,), node.outputs, bounds)]

    def _fresh(self, name: str) -> str:
        while name in self.types:
            name += "\0"
        self.types[name] = UNKNOWN
        return name

    def _variables(self, site: Site) -> tuple[str, ...]:
        return tuple(name for name in site.node.reads if name not in self._graph.constants)

    def _stored(self, site: Site, index: int, shape: Shape) -> str:
        """An input as a constant of that shape. Only vectors are ever read, so the order of values is left."""
        source, name = site.node.input(index), self._fresh(f"{site.node.output}\0{index}")
        if source in self._graph.constants and site.dtype(index) in _NUMBERS:
            self.constants[name] = Constant("float32", shape, partial(real_values, self._graph, source))
        else:
            self.constants[name] = Constant("float32", shape, partial(np.zeros, 1, np.float32))
        return name

    def _layer(self, site: Site) -> tuple[str, tuple[str, ...], dict[str, Any]] | None:
        op, x = site.node.op, site.node.input(data_index(site))
        shape, result = site.shape(data_index(site)), site.out_shape() if site.node.outputs else None
        if shape is None or result is None or any(site.type_of(name).shape is None for name in site.node.reads):
            return None
        if op in ARITHMETIC and self._variables(site):
            return _NAMES[op], tuple(self._operand(site, at) for at in (0, 1)), {}
        if x in self._graph.constants:
            return None
        if op in (*CONVOLUTIONS, *POOLS, "TRANSPOSE_CONV"):
            return self._windowed(site, x, shape)
        if op == "RELU6":
            return "Clip", (x,), {"min": 0.0, "max": 6.0}
        if op in ("MINIMUM", "MAXIMUM") and site.dtype(1) == "float32" and (bound := site.scalar(1)) is not None:
            return "Clip", (x,), {"max" if op == "MINIMUM" else "min": bound}
        if op == "LEAKY_RELU":
            return "LeakyRelu", (x,), {"alpha": site.attr("alpha", 0.0)}
        if op == "PAD" and len(shape) == 4 and (pads := site.ints(1)):
            return "Pad", (x,), {"pads": channels_first(pads[::2]) + channels_first(pads[1::2])}
        if op in RESIZES and len(result) == 4 and 0 not in shape:
            scales = (1.0, 1.0, result[1] / shape[1], result[2] / shape[2])
            return "Resize", (x,), {"scales": scales, "mode": "linear" if op == "RESIZE_BILINEAR" else "nearest"}
        if op == "CONCATENATION" and len(shape) == 4:
            return "Concat", self._variables(site), {"axis": (0, 2, 3, 1)[site.attr("axis", 0)]}
        return (_NAMES[op], (x,), {}) if op in _NAMES else None

    def _operand(self, site: Site, index: int) -> str:
        if site.constant(index) is None:
            return site.node.input(index)
        shape = site.shape(index) or ()
        is_image = site.rank(1 - index) == 4 and len(shape) <= 4
        return self._stored(site, index, channels_first((1,) * (4 - len(shape)) + shape) if is_image else shape)

    def _windowed(self, site: Site, x: str, shape: Shape) -> tuple[str, tuple[str, ...], dict[str, Any]] | None:
        op, seen, weights = site.node.op, window(site), site.shape(1) or ()
        if seen is None:
            return None
        pads = nominal_pads(site, seen) * 2
        attrs = {"kernel_shape": seen.kernel, "strides": seen.strides, "dilations": seen.dilations, "pads": pads}
        if op == "AVERAGE_POOL_2D" and seen.kernel == shape[1:3]:
            return "GlobalAveragePool", (x,), {}
        if op in POOLS:
            return "MaxPool" if op == "MAX_POOL_2D" else "AveragePool", (x,), attrs
        if op == "TRANSPOSE_CONV":
            return "ConvTranspose", (x, self._stored(site, 1, (shape[3], weights[0], *seen.kernel))), attrs
        is_depthwise = op == "DEPTHWISE_CONV_2D"
        filters = (weights[3], 1) if is_depthwise else (weights[0], weights[3])
        bias = (self._stored(site, 2, filters[:1]),) if site.node.input(2) else ()
        inputs = (x, self._stored(site, 1, (*filters, *seen.kernel)), *bias)
        return "Conv", inputs, {**attrs, "group": shape[3] if is_depthwise else 1}
