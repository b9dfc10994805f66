"""Fixing TFLite files."""

import dataclasses

from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.errors import ModelError
from tidlcheck.fixes.base import FormatBackend
from tidlcheck.fixes.tflite.rewrites import CATALOGUE
from tidlcheck.fixes.tflite.tidy.constants import fold_constants
from tidlcheck.fixes.tflite.tidy.hints import TfliteCureFinder
from tidlcheck.formats.tflite.read import corruption_refused
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Constant, Graph, Node

_WITH_EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "HASHTABLE_IMPORT")


class TfliteBackend(FormatBackend):
    """TFLite flatbuffers, float or quantised."""

    builder = TfliteBuilder
    catalogue = CATALOGUE
    cure_finder = TfliteCureFinder
    steps = (fold_constants,)
    stores_shapes = False

    def copy(self, graph: Graph, source: str, target: str) -> Node:
        if graph.stored[target].dtype != "float32":
            raise ValueError(f"it would leave the output {target!r} without a node of its own")
        return Node("", "LEAKY_RELU", (source,), (target,), {"alpha": 1.0})

    def model(self, graph: Graph) -> bytes:
        return to_bytes(graph, infer_shapes(graph).types)

    def as_written(self, graph: Graph) -> Graph:
        """The writer moves every buffer inside the flatbuffer."""
        moved = {
            name: Constant(constant.dtype, constant.shape, constant.value, native=constant.native)
            for name, constant in graph.constants.items()
            if constant.file
        }
        return dataclasses.replace(graph, constants={**graph.constants, **moved}) if moved else graph

    def admit(self, graph: Graph) -> None:
        for node in graph.nodes:
            # No output depends on such a node, so it would be dropped, and one run would not show it.
            if node.op in _WITH_EFFECTS or not node.output:
                raise ModelError(f"its {node.op} node keeps state between runs; convert the model without variables")
            with corruption_refused():
                if node.native.LargeCustomOptionsSize():
                    raise ModelError(f"node {node.label!r} keeps its options outside the flatbuffer")
