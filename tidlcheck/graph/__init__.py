"""One small read-only graph for all model formats."""

from tidlcheck.graph.model import FORMATS, Format, Graph, Node
from tidlcheck.graph.site import Site
from tidlcheck.graph.tensors import UNKNOWN, Array, Constant, Dim, Shape, TensorType, Types, format_shape

__all__ = [
    "FORMATS",
    "UNKNOWN",
    "Array",
    "Constant",
    "Dim",
    "Format",
    "Graph",
    "Node",
    "Shape",
    "Site",
    "TensorType",
    "Types",
    "format_shape",
]
