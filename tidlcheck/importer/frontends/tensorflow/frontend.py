"""The stages of a prediction for a frozen graph."""

import dataclasses

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.analysis.tensorflow import infer_shapes
from tidlcheck.graph import Graph, TensorType
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.conclusion import conclude
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.soundness import check_soundness
from tidlcheck.importer.frontends.tensorflow.setup import check_setup
from tidlcheck.importer.frontends.tensorflow.standalone import run_standalone
from tidlcheck.importer.prediction import Offload, Prediction
from tidlcheck.target import Profile

_WITH_WEIGHTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BiasAdd", "FusedBatchNorm", "FusedBatchNormV3")


def run(graph: Graph, profile: Profile) -> Prediction:
    inferred = _shapes_with_a_batch(graph)
    if not inferred.invalid:
        graph = _with_constants_seen_through(graph)
    nodes = tuple(node for node in graph.nodes if node.output not in graph.constants)
    context = ImportContext(graph, profile, inferred, inferred.types, nodes)
    findings = FindingCollector(profile)
    check_soundness(context, findings, _WITH_WEIGHTS, must_be_sorted=False)
    if inferred.invalid:
        return conclude(context, findings.result(), Offload())
    check_setup(context, findings)
    offload = run_standalone(context, findings)
    return conclude(context, findings.result(), offload)


def _shapes_with_a_batch(graph: Graph) -> InferredShapes:
    """The import config gives the batch, so a dynamic one is taken as 1."""
    inputs = {name: tensor for name, tensor in graph.stored.items() if name in graph.inputs}
    for name, tensor in inputs.items():
        if tensor.dims and tensor.dims[0] is None:
            inputs[name] = TensorType(tensor.dtype, (1, *tensor.dims[1:]))
    return infer_shapes(dataclasses.replace(graph, stored=inputs))


def _with_constants_seen_through(graph: Graph) -> Graph:
    """The importer reads a Const through Identity nodes. Freezing leaves a Const wherever a variable was read."""
    constants = dict(graph.constants)
    for node in graph.nodes:
        source = constants.get(node.input(0))
        if source is not None and (node.op == "Identity" or (node.op == "ReadVariableOp" and source.file)):
            constants[node.output] = source
    return dataclasses.replace(graph, constants=constants)
