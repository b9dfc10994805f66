"""The back end of each model format."""

from functools import cache

from tidlcheck.fixes.base import FormatBackend
from tidlcheck.graph import Format


@cache
def backend_for(format: Format) -> FormatBackend:
    """Only the format in use is imported, which keeps `lint` quick."""
    match format:
        case "onnx":
            from tidlcheck.fixes.onnx.backend import OnnxBackend

            return OnnxBackend()
        case "tflite":
            from tidlcheck.fixes.tflite.backend import TfliteBackend

            return TfliteBackend()
        case "tensorflow":
            from tidlcheck.fixes.tensorflow.backend import TensorFlowBackend

            return TensorFlowBackend()
