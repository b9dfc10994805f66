"""The shapes and constant values of a TensorFlow graph, whose file holds those of its inputs only."""

from tidlcheck.analysis import shapes
from tidlcheck.analysis.tensorflow.inference import Inferrer
from tidlcheck.analysis.tensorflow.values import evaluate
from tidlcheck.graph import Graph


def infer_shapes(graph: Graph, fold_bytes: int | None = None) -> shapes.InferredShapes:
    return shapes.infer_shapes(graph, fold_bytes, Inferrer(graph), evaluate)
