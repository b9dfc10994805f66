"""The shapes and constant values of a TensorFlow graph, whose file holds those of its inputs only."""

from tidlcheck.analysis import shapes
from tidlcheck.analysis.tensorflow.inference import Inferrer
from tidlcheck.analysis.tensorflow.values import evaluate
from tidlcheck.graph import Graph


def sweep(graph: Graph, fold_bytes: int | None = None) -> shapes.Sweep:
    return shapes.sweep(graph, fold_bytes, Inferrer(graph), evaluate)
