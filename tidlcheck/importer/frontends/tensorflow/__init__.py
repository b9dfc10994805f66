"""TIDL's stand-alone reader of frozen TensorFlow graphs."""

import dataclasses

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.analysis.tensorflow import infer_shapes
from tidlcheck.graph import Graph, Node, TensorType
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.setup import check_device
from tidlcheck.importer.frontends.tensorflow.parser import parse
from tidlcheck.importer.frontends.tensorflow.setup import check_file, check_soundness


def shapes_of(graph: Graph) -> InferredShapes:
    """The import config gives the batch, so an open one is taken as 1."""
    stored = {
        name: TensorType(given.dtype, (1, *given.dims[1:])) if given.dims and given.dims[0] is None else given
        for name, given in graph.stored.items()
        if name in graph.inputs
    }
    return infer_shapes(dataclasses.replace(graph, stored=stored))


def run(context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
    if context.inferred.invalid:
        check_soundness(context)
        return [], []
    context.graph = _seen_through(context.graph)
    context.nodes = [node for node in context.nodes if node.output not in context.graph.constants]
    check_soundness(context)
    check_device(context)
    check_file(context)
    return parse(context)


def _seen_through(graph: Graph) -> Graph:
    """The importer reads a Const through Identity nodes. Freezing leaves a Const wherever a variable was read."""
    constants = dict(graph.constants)
    for node in graph.nodes:
        source = constants.get(node.input(0))
        if source is not None and (node.op == "Identity" or (node.op == "ReadVariableOp" and source.file)):
            constants[node.output] = source
    return dataclasses.replace(graph, constants=constants)
