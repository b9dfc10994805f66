"""The true shapes of a TFLite graph, with its shape arithmetic and float16 weights worked out."""

import dataclasses

import numpy as np

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.analysis.tflite.inference import output_shapes
from tidlcheck.graph import UNKNOWN, Array, Constant, Graph, Node, Shape, Site, TensorType
from tidlcheck.graph.tflite import activation, quantization, stored_tensor, strided_ranges

_SHAPE_ELEMENTS = 64
_INTEGERS = ("int32", "int64")
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}


def infer_shapes(graph: Graph) -> InferredShapes:
    """An open dim of an input counts at the size that the file gives it, as it does in the runtime."""
    values = dict(graph.constants)
    folded = dataclasses.replace(graph, constants=values)
    types = {name: value.type for name, value in values.items()}
    for name in (*graph.inputs, *(name for node in graph.nodes for name in node.reads)):
        if name not in graph.producers and name not in types:
            stored = graph.stored.get(name, UNKNOWN)
            types[name] = stored if stored.shape is not None else TensorType(stored.dtype, _filed_shape(graph, name))
    invalid: dict[Node, str] = {}
    for node in graph.nodes:
        site = Site(folded, node, types)
        try:
            shapes = output_shapes(site)
        except InvalidNode as error:
            invalid[node] = str(error)
            continue
        for at, name in enumerate(node.outputs):
            stored = graph.stored.get(name, UNKNOWN)
            types[name] = TensorType(stored.dtype, shapes[at]) if shapes else _uninferred(site, name)
        if shapes and (value := _folded(site)) is not None:
            values[node.output] = value
    return InferredShapes(types, values, invalid, {})


def _filed_shape(graph: Graph, name: str) -> Shape | None:
    tensor = stored_tensor(graph, name)
    return None if tensor is None else tensor.shape


def _uninferred(site: Site, name: str) -> TensorType:
    """The file's size for an open dim holds only while the node's inputs have the file's sizes too."""
    graph, stored = site.graph, site.graph.stored.get(name, UNKNOWN)
    unchanged = all(_filed_shape(graph, read) in (None, site.type_of(read).shape) for read in site.node.reads)
    return TensorType(stored.dtype, _filed_shape(graph, name)) if stored.shape is None and unchanged else stored


def _folded(site: Site) -> Constant | None:
    node, result = site.node, site.type_of(site.node.output)
    source = site.constant(0)
    if node.op == "DEQUANTIZE" and source is not None and (source.dtype, result.dtype) == ("float16", "float32"):
        return Constant("float32", source.shape, lambda: source.value().astype(np.float32))
    if result.dtype not in _INTEGERS or quantization(site.graph, node.output) is not None:
        return None
    if node.op == "SHAPE":
        return Constant.of(np.array(site.shape(), result.dtype))
    operands = [site.graph.constants.get(name) for name in node.inputs]
    small = [o.value() for o in operands if o is not None and o.dtype in _INTEGERS and 0 < o.size <= _SHAPE_ELEMENTS]
    if len(small) < len(operands) or activation(site) != "NONE" or (value := _evaluated(site, small)) is None:
        return None
    return Constant.of(np.asarray(value).astype(result.dtype).reshape(result.shape or ()))


def _evaluated(site: Site, operands: list[Array]) -> Array | None:
    op = site.node.op
    if op in _ARITHMETIC:
        return np.asarray(_ARITHMETIC[op](*operands))
    if op in ("PACK", "CONCATENATION"):
        return (
            np.stack(operands, site.attr("axis", 0)) if op == "PACK" else np.concatenate(operands, site.attr("axis", 0))
        )
    if op == "SLICE":
        starts = zip(operands[1].ravel(), site.out_shape() or (), strict=True)
        return operands[0][tuple(slice(start, start + length) for start, length in starts)]
    if op == "STRIDED_SLICE" and (ranges := strided_ranges(site)) and all(ranges):
        return operands[0][np.ix_(*ranges)]
    return operands[0] if op in ("RESHAPE", "CAST", "SQUEEZE") else None
