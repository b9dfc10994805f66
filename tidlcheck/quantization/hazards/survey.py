"""What the checks know of one subgraph."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from tidlcheck.analysis.ranges import Range, value_ranges
from tidlcheck.analysis.roles import is_large
from tidlcheck.findings import Edge, Effect
from tidlcheck.graph import Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.faults import Fault
from tidlcheck.importer.layers.parameters import MergedNetwork
from tidlcheck.quantization.layers import KEEP_THE_FORMAT, Kind, Layer
from tidlcheck.quantization.lowering import lower
from tidlcheck.quantization.precision import output_is_signed, widths
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.target import Evidence

_MEASURED_DEVICE = "tda4vm"


class Survey:
    """The layers of one subgraph with their widths and signs, and the place to report on them."""

    def __init__(
        self,
        network: MergedNetwork,
        scheme: Scheme,
        collector: FindingCollector,
        stand_ins: Mapping[Node, Node],
        *,
        is_osrt: bool,
    ) -> None:
        """Raises ModelError if a shape is not known."""
        self.graph = network.graph
        self.inferred = network.inferred
        self.scheme = scheme
        self.is_osrt = is_osrt
        self.subgraph = lower(network, scheme.asymmetric)
        self.widths = widths(self.subgraph, scheme)
        self._collector = collector
        self._stand_ins = stand_ins

    def layers(self, *kinds: Kind) -> Iterator[Layer]:
        return (layer for layer in self.subgraph.layers if layer.kind in kinds)

    def source(self, layer: Layer) -> Layer:
        return self.subgraph.producers[layer.inputs[0]]

    def scale_source(self, layer: Layer) -> Layer:
        """The layer that chooses this one's scale: itself, unless it only moves data."""
        while layer.kind in KEEP_THE_FORMAT and layer.inputs:
            layer = self.source(layer)
        return layer

    @cached_property
    def signed(self) -> Mapping[Layer, bool]:
        signed: dict[Layer, bool] = {}
        for layer in self.subgraph.layers:
            if layer.kind is Kind.CONSTANT and self.has_large_weights(layer):
                signed[layer] = True
            else:
                inputs_signed = [signed[source] for source in self.subgraph.sources(layer)]
                signed[layer] = output_is_signed(layer, layer.activation, inputs_signed)
        return signed

    def bits(self, layer: Layer) -> int:
        return self.widths[layer].output

    def limit(self, layer: Layer) -> int:
        """The number of steps from 0 to the end of the output's range."""
        if self.signed[layer]:
            return 1 << (self.bits(layer) - 1)
        return 1 << self.bits(layer)

    def bounds(self, tensor: str) -> Range:
        """What can be proved of a tensor of the model. The first call costs a pass over the graph."""
        return value_ranges(self.graph)[tensor]

    def has_large_weights(self, layer: Layer) -> bool:
        constants = self.inferred.values
        return any(name in constants and is_large(constants[name]) for node in layer.nodes for name in node.reads)

    def report(
        self, fault: Fault, node: Node, message: str, *, effect: Effect | None = None, edge: Edge | None = None
    ) -> None:
        if node in self._stand_ins:
            node, edge = self._stand_ins[node], None
        evidence: Evidence | None = None
        if self.scheme.device != _MEASURED_DEVICE or self.scheme.asymmetric:
            evidence = "source"
        self._collector.report_fault(fault, node, message, edge, effect=effect, evidence=evidence)


def node_of(layer: Layer, *ops: str) -> Node:
    """The layer's first node of one of these operators, or else its first."""
    return next((node for node in layer.nodes if node.op in ops), layer.nodes[0])
