"""The true shapes of a graph of any format."""

from importlib import import_module

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import Graph

_HOMES = {"onnx": "shapes", "tflite": "tflite.shapes", "tensorflow": "tensorflow"}


def infer_any_shapes(graph: Graph) -> InferredShapes:
    """By name, so that only the format in use is imported."""
    found: InferredShapes = import_module(f"tidlcheck.analysis.{_HOMES[graph.format]}").infer_shapes(graph)
    return found
