"""A part as the bytes of a file, with nothing in it of the rest of the model."""

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.save import needs_external_data
from tidlcheck.graph import Graph
from tidlcheck.parts.disguise import Disguise


def to_bytes(graph: Graph, disguise: Disguise) -> bytes:
    if needs_external_data(graph):
        raise ModelError("the part is above 2 GB; choose a smaller one")
    if graph.format == "tflite":
        from tidlcheck.parts.tflite import packed
    elif graph.format == "tensorflow":
        from tidlcheck.parts.tensorflow import packed
    else:
        from tidlcheck.parts.onnx import packed
    return packed(graph, disguise)


def as_it_was(graph: Graph) -> bytes:
    """The quickest way to a file. One of TFLite still holds all of the original."""
    if graph.format != "tflite":
        return to_bytes(graph, Disguise())
    from tidlcheck.formats.tflite import write

    return write.to_bytes(graph, infer_any_shapes(graph).types)
