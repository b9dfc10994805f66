"""A model on a back end, as one side of a comparison. It takes and gives real values, whatever it holds inside."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.compare import Precision
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError, SettingsError, unknown_name
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import UNKNOWN, Array, Format, Graph, Node, TensorType
from tidlcheck.graph.tflite import quantization
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.runtimes.onnx import Session
from tidlcheck.runtimes.session import Runner, loadable, open_session
from tidlcheck.verification.results import ComparedSide

BACKENDS: dict[str, Format] = {
    "onnxruntime": "onnx",
    "onnxruntime-optimized": "onnx",
    "tvm": "onnx",
    "litert": "tflite",
    "tensorflow": "tensorflow",
}
"""The format that each runs. The first for a format is its default."""
_QUANTIZERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear", "FakeQuantWithMinMaxVars"})
_KEEPING_VALUES = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "CAST", "RESHAPE"})
_MAKING_LABELS = frozenset(
    {
        *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("ARG_MAX", "ARG_MIN", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    }
)


class Model:
    """A graph with its types and its back end."""

    def __init__(self, graph: Graph, path: str, backend: str | None = None) -> None:
        fitting = [name for name, format in BACKENDS.items() if format == graph.format]
        backend = (backend or fitting[0]).lower().replace("optimised", "optimized")
        if backend not in BACKENDS:
            raise unknown_name("back end", backend, BACKENDS)
        if backend not in fitting:
            raise SettingsError(f"{path}: {backend} does not run this format; choose {' or '.join(fitting)}")
        found = infer_any_shapes(graph)
        for node, fault in found.invalid.items():
            raise ModelError(f"{path}: {node.op} node {node.label!r} is invalid: {fault}")
        for name in graph.inputs:
            if not _is_number(found.types[name].dtype):
                raise ModelError(f"{path}: its input {name!r} is not a tensor of a type that NumPy has")
        self.graph = graph
        self.types = found.types
        self.cutter = Cutter(graph, found)
        self.source = ComparedSide(path, "model", backend)

    @cached_property
    def tensors(self) -> list[str]:
        """The computed tensors of numbers that depend on an input and lead to an output, in order."""
        made = (name for node in self.graph.live_nodes for name in node.outputs if name in self.cutter.depths)
        used = (name for name in made if self.graph.readers(name) or name in self.graph.output_set)
        return [name for name in used if _is_number(self.types.get(name, UNKNOWN).dtype)]

    @cached_property
    def precision(self) -> Precision:
        inner = {self.types[name].dtype for name in self.tensors if self._quantization(name)}
        if inner & {"int8", "uint8"} or any(node.op in _QUANTIZERS for node in self.graph.nodes):
            return "8"
        return "16" if inner or any(self.types[name].dtype == "float16" for name in self.tensors) else "float"

    @cached_property
    def label_outputs(self) -> list[str]:
        """The outputs that hold class labels or a mask, in integers of whatever width."""
        integers = [name for name in self.graph.outputs if "int" in str(self.types.get(name, UNKNOWN).dtype)]
        return [name for name in integers if (node := self.origin(name)) and node.op in _MAKING_LABELS]

    def origin(self, name: str) -> Node | None:
        """The node that computes a tensor's values, ahead of any casts and reshapes."""
        node = self.graph.producers.get(name)
        while node is not None and node.op in _KEEPING_VALUES:
            node = self.graph.producers.get(node.inputs[0])
        return node

    @cached_property
    def _session(self) -> Runner:
        return self.open(self.graph)

    def open(self, graph: Graph) -> Runner:
        if self.source.backend == "tvm":
            from tidlcheck.runtimes import tvm

            return tvm.Session(loadable(graph, keep_shapes=True))
        if self.source.backend == "onnxruntime-optimized":
            return Session(loadable(graph), optimize=True)
        return open_session(loadable(graph))

    def run(self, feeds: Mapping[str, Array]) -> Frame:
        """Raises CannotRun, as do the other ways to run."""
        try:
            results = self._session.run({name: self.native(name, feeds[name]) for name in self.graph.inputs})
        except CannotRun as error:
            raise type(error)(f"{self.source.path}: {error.reason}", error.remedy) from error
        for name, values in results.items():
            if values.dtype.kind not in "fiub":
                raise CannotRun(f"its output {name!r} does not hold numbers", "cut it off with `tidlcheck extract`")
        return {name: self.real(name, values) for name, values in results.items()}

    def run_nodes(self, nodes: Sequence[Node], outputs: Collection[str], given: Mapping[str, Array]) -> Frame:
        """On and to the model's own types. Results are copies, as the runtime's own would keep all its memory."""
        feeds = {name: given[name] for name in self.cutter.open_reads(nodes)}
        types = {name: TensorType(values.dtype.name, values.shape) for name, values in feeds.items()}
        results = self.open(self.cutter.piece(nodes, list(outputs), types)).run(feeds)
        return {name: np.array(values) for name, values in results.items()}

    def _quantization(self, name: str) -> tuple[float, float] | None:
        found = quantization(self.graph, name) if self.graph.format == "tflite" else None
        if found is None or found.scales.size != 1 or "int" not in str(self.types.get(name, UNKNOWN).dtype):
            return None
        return (scale, float(found.zero_points[:1].sum())) if (scale := float(found.scales[0])) > 0 else None

    def is_quantized(self, name: str) -> bool:
        return self._quantization(name) is not None

    def real(self, name: str, values: Array) -> Array:
        if (found := self._quantization(name)) is None:
            return values
        return np.asarray((values.astype(np.float32) - found[1]) * found[0], np.float32)

    def native(self, name: str, values: Array) -> Array:
        dtype = np.dtype(self.types[name].dtype)
        with np.errstate(all="ignore"):
            if found := self._quantization(name):
                values = values / found[0] + found[1]
            if dtype.kind in "iu" and values.dtype != dtype:
                limits = np.iinfo(dtype.name)
                values = np.clip(np.rint(values.astype(np.float64)), limits.min, limits.max)
            return np.asarray(values, dtype)


def _is_number(dtype: str | None) -> bool:
    return dtype == "bool" or (dtype in np.sctypeDict and np.dtype(dtype).kind in "fiu" and "_" not in str(dtype))


class Walk:
    """Runs a model piece by piece, and holds only the tensors that are still to be read or taken."""

    def __init__(self, model: Model, feeds: Mapping[str, Array], wanted: Collection[str]) -> None:
        self._model = model
        self._wanted = set(wanted)
        self._held = {name: model.native(name, feeds[name]) for name in model.graph.inputs}
        self._can_hold = {*model.graph.inputs, *model.tensors}
        self._waiting = set(model.cutter.needed(wanted, ()))

    def take(self, names: Sequence[str]) -> Frame:
        """Each of the wanted tensors can be taken once."""
        model = self._model
        if nodes := model.cutter.needed([name for name in names if name not in self._held], self._held):
            self._waiting.difference_update(nodes)
            made = (name for node in nodes for name in node.outputs if name in self._can_hold)
            self._held.update(model.run_nodes(nodes, list(filter(self._is_needed, made)), self._held))
        taken = {name: model.real(name, self._held[name]) for name in names}
        self._wanted.difference_update(names)
        self._held = {name: values for name, values in self._held.items() if self._is_needed(name)}
        return taken

    def _is_needed(self, name: str) -> bool:
        """What cannot be held, such as a sequence, is made again for each of its readers."""
        pending, seen = [name], set()
        while pending:
            for node in self._model.graph.readers(pending.pop()):
                if node in self._waiting:
                    return True
                if node not in seen:
                    seen.add(node)
                    depths = self._model.cutter.depths
                    pending += [made for made in node.outputs if made in depths and made not in self._can_hold]
        return name in self._wanted
