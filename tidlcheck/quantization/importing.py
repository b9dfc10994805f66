"""Asking the importer's model for the networks that are to be simulated."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.errors import ModelError
from tidlcheck.graph import Graph, Node
from tidlcheck.graph.tflite import quantization
from tidlcheck.importer import predict
from tidlcheck.importer.layers.parameters import MergedNetwork, merged_as_one, view_of
from tidlcheck.importer.prediction import Prediction
from tidlcheck.quantization.tflite import as_onnx
from tidlcheck.target import Profile


@dataclass(frozen=True, eq=False)
class ImportedModel:
    prediction: Prediction
    inferred: InferredShapes
    networks: Sequence[MergedNetwork]
    is_prequantized: bool = False
    stand_ins: Mapping[Node, Node] = field(default_factory=dict)
    """For a TFLite model, whose networks are made of ONNX nodes: the node that each of those stands for."""

    def origins(self, nodes: Iterable[Node]) -> list[Node]:
        return list(dict.fromkeys(self.stand_ins.get(node, node) for node in nodes))


def import_model(graph: Graph, profile: Profile) -> ImportedModel:
    """With inferred shapes, as in the copy of the model that `config` writes."""
    if graph.format == "tensorflow":
        raise ModelError("only ONNX and float TFLite models can be simulated; convert this one")
    if graph.format == "tflite" and any(quantization(graph, name) for node in graph.nodes for name in node.reads):
        raise ModelError("this TFLite file has quantised tensors, and only float ones can be simulated")
    changes: dict[str, object] = {"shape_inference": True} if graph.format == "onnx" else {}
    if profile.options.quantization_scale_type == 4:
        changes["pre_batchnorm_fold"] = 0
    # Between two releases, the later one's layers are nearer to those whose arithmetic is known.
    side = profile.sides[-1]
    prediction = predict(graph, dataclasses.replace(side, options=msgspec.structs.replace(side.options, **changes)))
    context = prediction.context
    if context.inferred.invalid:
        node, reason = next(iter(context.inferred.invalid.items()))
        raise ModelError(f"{node.op} {node.label!r} is not valid: {reason}")
    if graph.format == "onnx":
        return ImportedModel(
            prediction, context.inferred, [view_of(network) for network in prediction.networks], context.prequantized
        )
    networks, stand_ins = [], {}
    for nodes in prediction.subgraphs:
        converted, origins = as_onnx(graph, context.inferred, nodes)
        if converted.nodes:
            networks.append(merged_as_one(converted, context.profile))
            stand_ins.update(origins)
    return ImportedModel(prediction, context.inferred, networks, stand_ins=stand_ins)
