"""The model formats, and the parts that each must supply.

A format's parts lie in several layers of the package. Each method imports its own part when it is called, so `lint`
loads neither another format nor a runtime. A method is called only from the layer that holds its part, and so no layer
reaches one above it through this module. The contract in pyproject.toml names those callers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path
    from types import ModuleType

    from tidlcheck.analysis.shapes import InferredShapes
    from tidlcheck.fixes.base import FormatBackend
    from tidlcheck.graph import Format, Graph
    from tidlcheck.importer.prediction import Prediction
    from tidlcheck.runtimes.session import Runner
    from tidlcheck.target import Profile


class ModelFormat(ABC):
    """All that tidlcheck needs of one file format. A subclass that lacks a part cannot be instantiated."""

    @abstractmethod
    def read_file(self, path: Path) -> Graph:
        """The reader. It refuses a bad file with a ModelError."""

    @abstractmethod
    def infer_shapes(self, graph: Graph) -> InferredShapes:
        """The true shapes, and the values of shape arithmetic."""

    @abstractmethod
    def load_checks(self) -> Sequence[ModuleType]:
        """The modules of checks that the format's rule tables name. Importing one registers its checks."""

    @abstractmethod
    def run_front_end(self, graph: Graph, profile: Profile) -> Prediction:
        """The model of TIDL's parser for the format, which lowers what that accepts into the layer graph."""

    @abstractmethod
    def open_session(self, graph: Graph) -> Runner:
        """The graph, loaded into the format's own runtime."""

    @abstractmethod
    def fix_backend(self) -> FormatBackend:
        """The rewrites, tidying steps and writer that `fix` uses."""


class Onnx(ModelFormat):
    """ONNX files, and models in memory."""

    def read_file(self, path: Path) -> Graph:
        from tidlcheck.formats.onnx.read import read_file

        return read_file(path)

    def infer_shapes(self, graph: Graph) -> InferredShapes:
        from tidlcheck.analysis.shapes import infer_shapes

        return infer_shapes(graph)

    def load_checks(self) -> Sequence[ModuleType]:
        from tidlcheck.checks import FAMILIES

        return FAMILIES

    def run_front_end(self, graph: Graph, profile: Profile) -> Prediction:
        from tidlcheck.importer.frontends.onnx.frontend import run

        return run(graph, profile)

    def open_session(self, graph: Graph) -> Runner:
        from tidlcheck.runtimes.onnx import Session

        return Session(graph)

    def fix_backend(self) -> FormatBackend:
        from tidlcheck.fixes.onnx.backend import OnnxBackend

        return OnnxBackend()


class Tflite(ModelFormat):
    """TFLite flatbuffers."""

    def read_file(self, path: Path) -> Graph:
        from tidlcheck.formats.tflite.read import read_file

        return read_file(path)

    def infer_shapes(self, graph: Graph) -> InferredShapes:
        from tidlcheck.analysis.tflite.shapes import infer_shapes

        return infer_shapes(graph)

    def load_checks(self) -> Sequence[ModuleType]:
        from tidlcheck.checks.tflite import FAMILIES

        return FAMILIES

    def run_front_end(self, graph: Graph, profile: Profile) -> Prediction:
        from tidlcheck.importer.frontends.tflite.frontend import run

        return run(graph, profile)

    def open_session(self, graph: Graph) -> Runner:
        from tidlcheck.runtimes.tflite import Session

        return Session(graph)

    def fix_backend(self) -> FormatBackend:
        from tidlcheck.fixes.tflite.backend import TfliteBackend

        return TfliteBackend()


class TensorFlow(ModelFormat):
    """TensorFlow's frozen graphs."""

    def read_file(self, path: Path) -> Graph:
        from tidlcheck.formats.tensorflow.read import read_file

        return read_file(path)

    def infer_shapes(self, graph: Graph) -> InferredShapes:
        from tidlcheck.analysis.tensorflow import infer_shapes

        return infer_shapes(graph)

    def load_checks(self) -> Sequence[ModuleType]:
        from tidlcheck.checks.tensorflow import FAMILIES

        return FAMILIES

    def run_front_end(self, graph: Graph, profile: Profile) -> Prediction:
        from tidlcheck.importer.frontends.tensorflow.frontend import run

        return run(graph, profile)

    def open_session(self, graph: Graph) -> Runner:
        from tidlcheck.runtimes.tensorflow import Session

        return Session(graph)

    def fix_backend(self) -> FormatBackend:
        from tidlcheck.fixes.tensorflow.backend import TensorFlowBackend

        return TensorFlowBackend()


MODEL_FORMATS: Mapping[Format, ModelFormat] = {"onnx": Onnx(), "tflite": Tflite(), "tensorflow": TensorFlow()}
