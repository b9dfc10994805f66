"""TIDL's stand-alone reader of frozen TensorFlow graphs."""

import dataclasses

from tidlcheck.analysis.shapes import Sweep
from tidlcheck.analysis.tensorflow import sweep
from tidlcheck.graph import Graph, Node, TensorType
from tidlcheck.importer.setup import check_device
from tidlcheck.importer.subject import Subject
from tidlcheck.importer.tensorflow.parser import parse
from tidlcheck.importer.tensorflow.setup import check_file, check_soundness


def truth_of(graph: Graph) -> Sweep:
    """The import config gives the batch, so an open one is taken as 1."""
    stored = {
        name: TensorType(given.dtype, (1, *given.dims[1:])) if given.dims and given.dims[0] is None else given
        for name, given in graph.stored.items()
        if name in graph.inputs
    }
    return sweep(dataclasses.replace(graph, stored=stored))


def run(subject: Subject) -> tuple[list[list[Node]], list[Node]]:
    if subject.truth.invalid:
        check_soundness(subject)
        return [], []
    subject.graph = _seen_through(subject.graph)
    subject.nodes = [node for node in subject.nodes if node.output not in subject.graph.constants]
    check_soundness(subject)
    check_device(subject)
    check_file(subject)
    return parse(subject)


def _seen_through(graph: Graph) -> Graph:
    """The importer reads a Const through Identity nodes. Freezing leaves a Const wherever a variable was read."""
    constants = dict(graph.constants)
    for node in graph.nodes:
        source = constants.get(node.input(0))
        if source is not None and (node.op == "Identity" or (node.op == "ReadVariableOp" and source.file)):
            constants[node.output] = source
    return dataclasses.replace(graph, constants=constants)
