"""How a format other than ONNX gets into the layer graph.

TIDL makes the same layers of every format, and merges them with the same code. So a front end spells its nodes as the
ONNX nodes, in NCHW, that would become those layers, and the passes are modelled once. The lowered graph is never run:
it keeps only what the passes look at. A node's outputs keep their names.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Edge, Finding, finding
from tidlcheck.findings.finding import LIKELY
from tidlcheck.graph import UNKNOWN, Array, Constant, Graph, Node, Shape, Site, TensorType
from tidlcheck.graph.tensors import channels_first
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.layers.pipeline import run_passes

OPAQUE = "Atan"
"""Stands for a layer that merges with nothing, and whose result can have either sign."""
RELU6_BOUNDS = {"min": 0.0, "max": 6.0}
_OPSET = 10
"""The last in which Clip, Pad and Resize need no further inputs."""


@dataclass(frozen=True)
class Spelling:
    """An ONNX operator with its operands, for one layer."""

    op: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, Any] | None = None


class Lowering(ABC):
    """One model as ONNX nodes in NCHW, on which TIDL's passes can be run. A format supplies `lower` and `advice`."""

    def __init__(self, source: ImportContext, nodes: Sequence[Node]) -> None:
        self.source = source
        self._constants: dict[str, Constant] = {}
        self._types: dict[str, TensorType] = {}
        for name, tensor in source.inferred.types.items():
            shape = tensor.shape
            self._types[name] = TensorType(tensor.dtype, None if shape is None else channels_first(shape))
        self.lowered: Mapping[Node, Sequence[Node]] = {node: self.lower(source.site(node)) for node in nodes}
        """For each of the model's nodes, the ONNX nodes that stand for it."""
        all_lowered = tuple(lowered for group in self.lowered.values() for lowered in group)
        self._origins: dict[str | None, Node] = {lowered.output: lowered.native for lowered in all_lowered}
        inputs, outputs = source.graph.inputs, source.graph.outputs
        graph = Graph(all_lowered, inputs, outputs, self._constants, self._types, {"": _OPSET})
        inferred = InferredShapes(self._types, self._constants, {}, {})
        self.context = ImportContext.of(graph, source.profile.for_format("onnx"), inferred)
        """Of the lowered graph."""

    @abstractmethod
    def lower(self, site: Site) -> list[Node]:
        """The ONNX nodes for one of the model's, made with `node_for`. The last has the model's outputs."""

    @abstractmethod
    def advice(self, reported: Finding) -> str | None:
        """The cure of a pass's finding in this format's terms, where it differs from the code's own."""

    def node_for(self, origin: Node, spelling: Spelling, outputs: tuple[str, ...] | None = None) -> Node:
        attrs = spelling.attrs or {}
        return Node(origin.label, spelling.op, spelling.inputs, outputs or origin.outputs, attrs, native=origin)

    def new_tensor(self, like: str) -> str:
        """An unused name, for a tensor of the same type."""
        name = like
        while name in self._types:
            name += "\0"
        self._types[name] = self._types.get(like, UNKNOWN)
        return name

    def new_constant(self, owner: Node, role: str, shape: Shape, load: Callable[[], Array]) -> str:
        """A float constant of that shape. The passes read only vectors, so the order of its values does not matter."""
        name = self.new_tensor(f"{owner.output}\0{role}")
        self._constants[name] = Constant("float32", shape, load)
        return name

    def merge_layers(
        self, nodes: Sequence[Node], findings: FindingCollector, *first: Callable[[Network], None]
    ) -> Network:
        """Run the passes on one network of the model's nodes, after the checks in `first`."""
        of_the_passes = FindingCollector(self.context.profile)
        lowered = [each for node in nodes for each in self.lowered[node]]
        network = Network(self.context, of_the_passes, lowered, self.source.graph.format)
        for check in first:
            check(network)
        run_passes(network)
        findings.add(*map(self._on_the_model, of_the_passes.result()))
        return network

    def _on_the_model(self, reported: Finding) -> Finding:
        """The passes were measured on ONNX models. That they treat other formats alike was read in TI's source."""
        edge = reported.edge
        if edge is not None:
            producer = self._origins.get(edge.tensor)
            edge = Edge(edge.tensor if producer is None else producer.output, self._origins[edge.reader].output)
        evidence = "source" if reported.evidence == "measured" else reported.evidence
        message = reported.message.removesuffix(LIKELY)
        node = self._origins.get(reported.output)
        return finding(reported.name, reported.effect, node, message, evidence, help=self.advice(reported), edge=edge)
