"""The importer's layer graph, on which its merges are replayed. Each layer keeps the nodes that it came from."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.checks import CheckSite
from tidlcheck.checks.registry import SLOTS
from tidlcheck.findings import Edge, Effect
from tidlcheck.graph import Format, Node, Shape, Site
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.faults import Fault
from tidlcheck.importer.layers.affine import Affine
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind

CHANNELS, HEIGHT, WIDTH = -3, -2, -1
_ONE_INPUT_KINDS = (
    LayerKind.ACTIVATION,
    LayerKind.CLIP,
    LayerKind.PAD,
    LayerKind.EXPAND,
    LayerKind.POW,
    LayerKind.RESHAPE,
    LayerKind.RESIZE,
    LayerKind.QUANTIZE,
)
"""The importer reads their further inputs as parameters."""


def slots(shape: Shape) -> Shape:
    """A shape right-aligned into TIDL's six dims."""
    return ((1,) * SLOTS + shape)[-SLOTS:]


def named(node: Node) -> str:
    """For a message. A lowered node goes by the operator of the model's own node."""
    origin = node.native if isinstance(node.native, Node) else node
    return f"{origin.op} '{origin.label}'"


class Layer(msgspec.Struct, eq=False):
    """One layer of TIDL's network. It starts as one node, and the passes merge other layers into it."""

    kind: LayerKind
    node: Node
    """The node that the layer stands for. For an input or output, a stand-in."""
    inputs: list[str]
    """Variable inputs only."""
    outputs: list[str]
    entry: Node
    """The node that reads the layer's input in the model."""
    nodes: list[Node] = msgspec.field(default_factory=list)
    """All the nodes that have gone into it, in order."""
    consumer_count: int = 0
    """As the importer counts them: at parsing, and not again when a pattern is fused."""
    order: int = 0
    """The place in processing order."""
    activation: ActivationType | None = None
    activation_node: Node | None = None
    """The first Relu or Clip that was merged into it."""
    lowest: float = -math.inf
    """The least value that a merged Relu or Clip lets through."""
    pad: Node | None = None
    """A merged Pad."""
    affine: Affine | None = None
    """Of a BatchNorm layer, unless that only carries a fused inverse sigmoid or Swish."""
    input_affine: Affine | None = None
    """Of a convolution: what is folded into it from before."""
    output_affines: list[Affine] = msgspec.field(default_factory=list)
    """Of a convolution: what is folded into it from behind, in order."""
    nodes_through_concat: list[Node] = msgspec.field(default_factory=list)
    """Of a convolution: the nodes behind a Concat that it shares with the Concat's other inputs."""

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def fused_activation(self) -> ActivationType | None:
        """The function that a chain of nodes was fused into, if the layer stands for one."""
        if self.activation is not None and self.activation.is_fused:
            return self.activation
        return None

    @property
    def is_open_to_merges(self) -> bool:
        """Whether a scale can move across its output: nothing else reads that, and no activation is in the way."""
        return self.consumer_count == 1 and self.activation is None


class Network:
    """The layers of one subgraph, with the edits that passes make to them and the reports that they give."""

    def __init__(
        self, context: ImportContext, findings: FindingCollector, nodes: Sequence[Node], format: Format = "onnx"
    ) -> None:
        """`nodes` come in the order in which they are parsed, which breaks ties in the processing order."""
        self.context = context
        self.findings = findings
        self.nodes = nodes
        self.format = format
        """Of the model. The nodes are spelt as in ONNX whatever it is."""
        self.faulty: set[Node] = set()
        """Nodes at which a merge has been reported."""
        self.fused: set[Node] = set()
        """Members of fused patterns: their own rules do not apply."""
        self.dissolved: set[Node] = set()
        """Nodes that are not a layer of their own type any more, and so escape the model check."""

        layers = [self._parse(node) for node in nodes]
        entering = _tensors_from_outside(layers)
        self.inputs = [name for name in entering if not self._is_transposed_constant(name)]
        self.outputs = self._tensors_that_leave()
        borders = [_border(LayerKind.INPUT, [], [name]) for name in entering]
        borders += [_border(LayerKind.OUTPUT, [name], []) for name in self.outputs]

        self._layers = dict.fromkeys(borders + layers)
        self._producers = {name: layer for layer in self._layers for name in layer.outputs}
        self._consumers: dict[str, list[Layer]] = {}
        for layer in self._layers:
            for name in layer.inputs:
                self._consumers.setdefault(name, []).append(layer)
        for layer in self._layers:
            if layer.outputs:
                layer.consumer_count = len(self._consumers.get(layer.output, ()))
        self._sort()

    def _parse(self, node: Node) -> Layer:
        kind = self.context.profile.release.onnx[node.op].layer
        inputs = self.variable_inputs(node)
        if kind in _ONE_INPUT_KINDS:
            inputs = inputs[:1]
        outputs = [name for name in node.outputs if name]
        return Layer(kind, node, inputs, outputs, entry=node, nodes=[node])

    def _is_transposed_constant(self, tensor: str) -> bool:
        producer = self.context.graph.producers.get(tensor)
        return producer is not None and producer.op == "Transpose" and self.context.is_constant_node(producer)

    def _tensors_that_leave(self) -> list[str]:
        graph = self.context.graph
        members = set(self.nodes)
        is_osrt = self.context.profile.is_osrt
        leaving = []
        for node in self.nodes:
            for name in node.outputs:
                outside = [consumer for consumer in graph.readers(name) if consumer not in members]
                if not is_osrt:
                    outside = [consumer for consumer in outside if consumer in self.context.live]
                if outside or name in graph.output_set:
                    leaving.append(name)
        return leaving

    def _sort(self) -> None:
        """Put the layers in processing order: breadth first, and in the order of parsing among equals."""
        parsed_at = {layer: at for at, layer in enumerate(self._layers)}
        missing_inputs = {layer: len(layer.inputs) for layer in self._layers}
        ready = deque(layer for layer in self._layers if not layer.inputs)
        ordered: list[Layer] = []
        while ready:
            layer = ready.popleft()
            layer.order = len(ordered)
            ordered.append(layer)
            consumers = [consumer for name in layer.outputs for consumer in self._consumers.get(name, ())]
            for consumer in sorted(consumers, key=parsed_at.__getitem__):
                missing_inputs[consumer] -= 1
                if not missing_inputs[consumer]:
                    ready.append(consumer)
        self._layers = dict.fromkeys(ordered)

    # Finding layers

    def __iter__(self) -> Iterator[Layer]:
        """In processing order, skipping layers that are removed meanwhile."""
        return (layer for layer in list(self._layers) if layer in self._layers)

    def of_kind(self, *kinds: LayerKind) -> Iterator[Layer]:
        return (layer for layer in list(self._layers) if layer.kind in kinds and layer in self._layers)

    def producer(self, tensor: str) -> Layer:
        return self._producers[tensor]

    def source(self, layer: Layer) -> Layer:
        """The producer of the layer's first input."""
        return self._producers[layer.inputs[0]]

    def consumers(self, tensor: str) -> list[Layer]:
        """In processing order."""
        consumers = self._consumers.get(tensor, ())
        if len(consumers) < 2:
            return list(consumers)
        return sorted(dict.fromkeys(consumers), key=lambda layer: layer.order)

    def other_consumers(self, tensor: str, layer: Layer) -> list[Layer]:
        return [consumer for consumer in self.consumers(tensor) if consumer is not layer]

    def consumers_of_all_outputs(self, layer: Layer) -> list[Layer]:
        return [consumer for name in layer.outputs for consumer in self.consumers(name)]

    def first_consumers(self, layer: Layer) -> list[Layer]:
        """The consumer that the importer looks at, which is the first in processing order.

        In osrt it is all that could be first, since ties hang on ONNX Runtime's order of nodes.
        """
        consumers = self.consumers(layer.output)
        if len(consumers) < 2 or not self.context.profile.is_osrt or consumers[0].kind is LayerKind.OUTPUT:
            return consumers[:1]
        ready_at = {consumer: max(self._producers[name].order for name in consumer.inputs) for consumer in consumers}
        earliest = min(ready_at.values())
        return [consumer for consumer in consumers if ready_at[consumer] == earliest]

    def first_consumer(self, layer: Layer, *kinds: LayerKind) -> Layer | None:
        """The first consumer, if it is of one of these kinds."""
        return next((consumer for consumer in self.first_consumers(layer) if consumer.kind in kinds), None)

    def makes_output(self, layer: Layer) -> bool:
        return self.first_consumer(layer, LayerKind.OUTPUT) is not None

    def is_between_borders(self, layer: Layer) -> bool:
        """Whether it leads from an input straight to an output. The importer never removes such a layer."""
        return self.source(layer).kind is LayerKind.INPUT and self.makes_output(layer)

    # Reading the model

    def site(self, layer: Layer) -> Site:
        """The layer's node under the true shapes."""
        return self.context.site(layer.node)

    def as_read(self, layer: Layer) -> CheckSite:
        """The layer's node under the shapes that the importer reads."""
        return self.context.as_read(layer.node)

    def variable_inputs(self, node: Node) -> list[str]:
        return [name for name in node.inputs if name and name not in self.context.graph.constants]

    def shape(self, tensor: str) -> Shape | None:
        """The true shape, in six slots."""
        tensor_type = self.context.inferred.types.get(tensor)
        if tensor_type is None or tensor_type.shape is None:
            return None
        return slots(tensor_type.shape)

    def plane(self, tensor: str) -> Shape:
        """The height and width. Empty if the shape is not known."""
        return (self.shape(tensor) or ())[HEIGHT:]

    def outer_dims(self, tensor: str) -> Shape:
        """The three dims left of the channels. Empty if the shape is not known."""
        return (self.shape(tensor) or ())[:CHANNELS]

    def keeps_shape(self, layer: Layer) -> bool:
        shape = self.shape(layer.output)
        return shape is not None and shape == self.shape(layer.inputs[0])

    # Editing

    def rewire(self, layer: Layer, inputs: Sequence[str]) -> None:
        for name in layer.inputs:
            self._consumers[name].remove(layer)
        layer.inputs = list(inputs)
        for name in inputs:
            self._consumers.setdefault(name, []).append(layer)

    def replace_input(self, layer: Layer, old: str, new: str) -> None:
        self.rewire(layer, [new if name == old else name for name in layer.inputs])

    def remove(self, layer: Layer) -> None:
        self.rewire(layer, [])
        self.dissolved.update(layer.nodes)
        del self._layers[layer]

    def convert(self, layer: Layer, kind: LayerKind) -> None:
        """Make it a layer of another kind, to which its operator's constraints do not apply."""
        layer.kind = kind
        self.dissolved.add(layer.node)

    def take_output(self, layer: Layer, other: Layer) -> None:
        layer.nodes += other.nodes
        layer.outputs[0] = other.output
        self._producers[other.output] = layer

    def absorb_consumer(self, producer: Layer, consumer: Layer) -> None:
        """The producer takes over its consumer's output. The caller sees to other consumers of the old output."""
        self.remove(consumer)
        self.take_output(producer, consumer)
        producer.consumer_count = consumer.consumer_count

    def absorb_producer(self, consumer: Layer, producer: Layer) -> None:
        """The consumer takes over its producer's input."""
        self.replace_input(consumer, producer.output, producer.inputs[0])
        consumer.nodes = producer.nodes + consumer.nodes
        consumer.entry = producer.entry
        self.remove(producer)

    def bypass(self, layer: Layer) -> None:
        """Remove a layer, and let its consumers read its input."""
        for consumer in self.consumers(layer.output):
            self.replace_input(consumer, layer.output, layer.inputs[0])
        self.remove(layer)

    # Reporting

    def edge_into(self, node: Node, among: Sequence[Node] = ()) -> Edge:
        """The edge by which a node reads from one of `among`, or else its first variable input."""
        produced = {name for other in among for name in other.outputs}
        variables = self.variable_inputs(node)
        tensor = next((name for name in variables if name in produced), variables[0])
        return Edge(tensor, node.output)

    def report(
        self, fault: Fault, node: Node, message: str, edge: Edge | None = None, *, effect: Effect | None = None
    ) -> None:
        """Report a fault, if the target has it. `edge` is where a barrier would cure it."""
        self.faulty.add(node)
        self.findings.report_fault(fault, node, message, edge, effect=effect)

    def note(self, name: str, node: Node, message: str) -> None:
        self.findings.report(name, "note", node, message, self.context.profile.release.merges.evidence)


def _tensors_from_outside(layers: Sequence[Layer]) -> list[str]:
    produced = {name for layer in layers for name in layer.outputs}
    consumed = dict.fromkeys(name for layer in layers for name in layer.inputs)
    return [name for name in consumed if name not in produced]


def _border(kind: LayerKind, inputs: list[str], outputs: list[str]) -> Layer:
    stand_in = Node("", kind.value, tuple(inputs), tuple(outputs or inputs))
    return Layer(kind, stand_in, inputs, outputs, entry=stand_in)
