"""The analyses that steps and rewrites share, each made once for a graph."""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from tidlcheck.analysis.inference import Inferrer
from tidlcheck.analysis.shapes import InferredShapes, contradicts, infer_shapes, merged
from tidlcheck.findings import verdict_of
from tidlcheck.graph import UNKNOWN, Graph, Site, TensorType, Types
from tidlcheck.importer import Prediction, predict
from tidlcheck.target import Profile

_REMEMBERED_GRAPHS = 4


class AnalysisCache:
    """The shapes of, and the predictions for, the last few graphs. A graph never changes, so neither do they."""

    def __init__(self, profile: Profile, *further: Profile) -> None:
        """The result must suit every profile, and both neighbours of a release between tables."""
        self.profiles = [side for one in (profile, *further) for side in one.sides]
        self.profile = self.profiles[0]
        """The oldest."""
        self._without_optimizer = list(map(_without_optimizer, self.profiles))
        self._inferrers: dict[object, Inferrer] = {}
        self.infer_shapes = lru_cache(_REMEMBERED_GRAPHS)(self._infer_shapes)
        self.with_shapes = lru_cache(_REMEMBERED_GRAPHS)(self._with_shapes)
        self.judge_written = lru_cache(_REMEMBERED_GRAPHS)(self._judge_written)
        self.predict = lru_cache(_REMEMBERED_GRAPHS)(self._predict)

    def types(self, graph: Graph) -> Types:
        return self.infer_shapes(graph).types

    def sites(self, graph: Graph, *ops: str) -> list[Site]:
        """The standard nodes of these operators, under the true shapes."""
        nodes = [node for node in graph.nodes if node.op in ops and not node.domain]
        return [Site(graph, node, self.types(graph)) for node in nodes if ("", node.op) not in graph.functions]

    def inferrer(self, graph: Graph) -> Inferrer:
        """One for all graphs of the same opsets and functions, so that its memo outlives an edit."""
        key = (*graph.opsets.items(), *graph.functions)
        if key not in self._inferrers:
            self._inferrers[key] = Inferrer(graph)
        return self._inferrers[key]

    def _infer_shapes(self, graph: Graph) -> InferredShapes:
        """The true types, worked out from the inputs. Only the format in use is imported."""
        match graph.format:
            case "onnx":
                return infer_shapes(graph, inferrer=self.inferrer(graph))
            case "tflite":
                from tidlcheck.analysis.tflite.shapes import infer_shapes as infer_tflite_shapes

                return infer_tflite_shapes(graph)
            case "tensorflow":
                from tidlcheck.analysis.tensorflow import infer_shapes as infer_tensorflow_shapes

                return infer_tensorflow_shapes(graph)

    def _with_shapes(self, graph: Graph) -> Graph:
        """The graph as it would be written: with the true types stored."""
        types = self.types(graph)
        names = (*graph.inputs, *graph.producers, *graph.outputs)
        stored = {name: _best(graph.stored.get(name, UNKNOWN), types.get(name, UNKNOWN)) for name in names}
        return dataclasses.replace(graph, stored={name: type_ for name, type_ in stored.items() if type_.dtype})

    def _predict(self, graph: Graph) -> Prediction:
        """What TIDL makes of the written graph with ONNX Runtime's optimiser off, which is what rewrites answer."""
        return _judged(self.with_shapes(graph), self._without_optimizer)

    def _judge_written(self, graph: Graph) -> Prediction:
        """What lint would say of the graph once it is written."""
        if self._without_optimizer == self.profiles:
            return self.predict(graph)
        return self.judge(self.with_shapes(graph))

    def judge(self, graph: Graph) -> Prediction:
        """What lint says of the graph as it stands."""
        return _judged(graph, self.profiles)


def _judged(graph: Graph, profiles: Sequence[Profile]) -> Prediction:
    """Of several releases, the findings of all."""
    parts = tuple(predict(graph, profile) for profile in profiles)
    if len(parts) == 1:
        return parts[0]
    findings = tuple(found for part in parts for found in part.findings)
    return dataclasses.replace(parts[0], verdict=verdict_of(findings), findings=findings, parts=parts)


@lru_cache(maxsize=64)
def _without_optimizer(profile: Profile) -> Profile:
    if profile.format != "onnx" or not profile.is_osrt or profile.options.ort_optimizer == "off":
        return profile
    return dataclasses.replace(profile, options=msgspec.structs.replace(profile.options, ort_optimizer="off"))


def _best(stored: TensorType, true: TensorType) -> TensorType:
    """The file may know more than inference does, as behind a custom operator."""
    if (true.dtype and true.shape is not None) or contradicts(stored, true):
        return true
    both = merged(stored, true)
    if both.dims is None:
        return both
    return TensorType(both.dtype, tuple(None if isinstance(dim, int) and dim < 0 else dim for dim in both.dims))
