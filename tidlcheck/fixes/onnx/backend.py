"""Fixing ONNX models."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from tidlcheck.edit.apply import onnx_identity
from tidlcheck.edit.builder import Builder
from tidlcheck.errors import ModelError
from tidlcheck.fixes.base import FormatBackend
from tidlcheck.fixes.onnx.rewrites import CATALOGUE
from tidlcheck.fixes.onnx.tidy.hints import OnnxCureFinder
from tidlcheck.fixes.step import Step
from tidlcheck.formats.onnx.save import needs_external_data, save, with_data_placed
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Graph, Node


class OnnxBackend(FormatBackend):
    """ONNX models, whose weights may lie in files beside them."""

    builder = Builder
    catalogue = CATALOGUE
    cure_finder = OnnxCureFinder

    @property
    def steps(self) -> Sequence[Step]:
        """Imported on demand, since `lint` runs none."""
        from tidlcheck.fixes.onnx.tidy.steps import STEPS

        return STEPS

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
