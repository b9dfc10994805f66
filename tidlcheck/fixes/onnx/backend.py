"""Fixing ONNX models."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.edit.apply import onnx_identity
from tidlcheck.edit.builder import Builder
from tidlcheck.errors import ModelError
from tidlcheck.fixes.backend import FormatBackend
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.catalogue import catalogue
from tidlcheck.fixes.onnx.tidy.hints import OnnxHinter
from tidlcheck.fixes.onnx.tidy.steps import STEPS
from tidlcheck.fixes.rewrite import Rewrite
from tidlcheck.formats.onnx.save import needs_external_data, save, with_data_placed
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Graph, Node


class OnnxKit(FormatBackend):
    builder = Builder
    cure_finder = OnnxHinter
    steps = STEPS

    def rewrites(self) -> Sequence[Rewrite]:
        return catalogue()

    def infer_shapes(self, graph: Graph, analyses: AnalysisCache) -> InferredShapes:
        return infer_shapes(graph, inferrer=analyses.inferrer(graph))

    def copy(self, graph: Graph, source: str, target: str) -> Node:
        return onnx_identity(graph, source, target)

    def model(self, graph: Graph) -> onnx.ModelProto:
        return to_proto(graph)

    def admit(self, graph: Graph) -> None:
        if len(graph.native.functions) != len(graph.functions):
            raise ModelError("it has overloaded local functions; inline them first, with onnx.inliner")

    def as_written(self, graph: Graph) -> Graph:
        return with_data_placed(graph)

    def save(self, graph: Graph, path: Path, protected: Iterable[str], *, force: bool = False) -> None:
        save(graph if needs_external_data(graph) else to_proto(graph), path, protected, force=force)


BACKEND = OnnxKit()
