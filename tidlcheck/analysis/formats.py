"""The true shapes of a graph of any format."""

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import Graph
from tidlcheck.model_formats import MODEL_FORMATS


def infer_any_shapes(graph: Graph) -> InferredShapes:
    return MODEL_FORMATS[graph.format].infer_shapes(graph)
