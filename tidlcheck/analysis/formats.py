"""The true shapes of a graph of any format."""

from importlib import import_module

from tidlcheck.analysis.shapes import Sweep
from tidlcheck.graph import Graph

_HOMES = {"onnx": "shapes", "tflite": "tflite.sweep", "tensorflow": "tensorflow"}


def sweep_any(graph: Graph) -> Sweep:
    """By name, so that only the format in use is imported."""
    found: Sweep = import_module(f"tidlcheck.analysis.{_HOMES[graph.format]}").sweep(graph)
    return found
