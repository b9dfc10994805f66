"""The importer's layer graph, on which its merges are replayed. Each layer keeps the nodes that it came from."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tidlcheck.checks.registry import SLOTS
from tidlcheck.findings import Edge, Effect
from tidlcheck.graph import Array, Format, Node, Shape, Site
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.faults import Fault
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind

CHANNELS, HEIGHT, WIDTH = -3, -2, -1
_ONE_TENSOR = frozenset(
    {
        LayerKind.ACTIVATION,
        LayerKind.CLIP,
        LayerKind.PAD,
        LayerKind.EXPAND,
        LayerKind.POW,
        LayerKind.RESHAPE,
        LayerKind.RESIZE,
        LayerKind.QUANTIZE,
    }
)


def slots(shape: Shape) -> Shape:
    """A shape right-aligned into TIDL's six dims."""
    return ((1,) * SLOTS + shape)[-SLOTS:]


@dataclass(eq=False)
class Layer:
    kind: LayerKind
    """The table's name for the operator's layer, or Input or Output. Merges change it."""
    node: Node
    """The node that the layer stands for. For Input and Output, a stand-in."""
    inputs: list[str]
    """Variable inputs only."""
    outputs: list[str]
    entry: Node
    """The node that reads the layer's input in the model."""
    nodes: list[Node] = field(default_factory=list)
    readers: int = 0
    """As the importer counts them: at parsing, and not again when a pattern is fused."""
    activation: ActivationType | None = None
    """relu, clip or range for a merged one; gelu, silu, swish or logit for a fused chain."""
    activation_node: Node | None = None
    lowest: float = float("-inf")
    """The minimum of a merged Clip."""
    scale: Array | None = None
    shift: Array | None = None
    """Per channel, of a BatchNorm. A convolution's `shift` is its bias once an affine is merged into it."""
    pad: Node | None = None
    """A merged Pad."""
    rank: int = 0
    """The place in processing order."""

    @property
    def output(self) -> str:
        return self.outputs[0]


class Network:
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
        """Members of fused patterns: their own rules no longer apply."""
        self.dissolved: set[Node] = set()
        """Nodes that are no longer a layer of their own type, and so escape the model check."""
        self.batched_concats: set[Node] = set()
        """Concats whose batch is moved to TIDL's batch dim."""
        graph, members = context.graph, set(nodes)
        layers = [self._parse(node) for node in nodes]
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for layer in layers for name in layer.inputs if name not in made)
        self.inputs = [name for name in read if not self._is_constant(name)]
        self.outputs = [
            name
            for node in nodes
            for name in node.outputs
            if name in graph.output_set or any(self._reads_outside(r, members) for r in graph.readers(name))
        ]
        borders = [_border(LayerKind.INPUT, [], [name]) for name in read] + [
            _border(LayerKind.OUTPUT, [n], []) for n in self.outputs
        ]
        self._layers = dict.fromkeys(borders + layers)
        self._producers = {name: layer for layer in self._layers for name in layer.outputs}
        self._readers: dict[str, list[Layer]] = {}
        for layer in self._layers:
            for name in layer.inputs:
                self._readers.setdefault(name, []).append(layer)
        for layer in self._layers:
            layer.readers = len(self._readers.get(layer.output, ())) if layer.outputs else 0
        self._sort()

    def _reads_outside(self, reader: Node, members: set[Node]) -> bool:
        if reader in members:
            return False
        return self.context.profile.is_osrt or reader in self.context.live

    def _is_constant(self, tensor: str) -> bool:
        producer = self.context.graph.producers.get(tensor)
        return producer is not None and producer.op == "Transpose" and self.context.is_constant_node(producer)

    def _parse(self, node: Node) -> Layer:
        kind = self.context.profile.release.onnx[node.op].layer
        variables = [name for name in node.inputs if name and name not in self.context.graph.constants]
        inputs = variables[:1] if kind in _ONE_TENSOR else variables
        return Layer(kind, node, inputs, [name for name in node.outputs if name], node, [node])

    def _sort(self) -> None:
        waiting = {layer: len(layer.inputs) for layer in self._layers}
        queue = deque(layer for layer, count in waiting.items() if not count)
        order: list[Layer] = []
        place = {layer: at for at, layer in enumerate(self._layers)}
        while queue:
            layer = queue.popleft()
            layer.rank = len(order)
            order.append(layer)
            for reader in sorted(
                (r for name in layer.outputs for r in self._readers.get(name, ())), key=place.__getitem__
            ):
                waiting[reader] -= 1
                if not waiting[reader]:
                    queue.append(reader)
        self._layers = dict.fromkeys(order)

    def __iter__(self) -> Iterator[Layer]:
        """In processing order, skipping layers that are removed meanwhile."""
        return (layer for layer in list(self._layers) if layer in self._layers)

    def of_kind(self, *kinds: LayerKind) -> Iterator[Layer]:
        return (layer for layer in list(self._layers) if layer.kind in kinds and layer in self._layers)

    def producer(self, tensor: str) -> Layer:
        return self._producers[tensor]

    def source(self, layer: Layer) -> Layer:
        return self._producers[layer.inputs[0]]

    def readers_of(self, tensor: str) -> list[Layer]:
        """In processing order."""
        return sorted(dict.fromkeys(self._readers.get(tensor, ())), key=lambda layer: layer.rank)

    def first_readers(self, layer: Layer) -> list[Layer]:
        """The first reader; in osrt, all that could be first, since ties hang on ONNX Runtime's node order."""
        readers = self.readers_of(layer.output)
        if not self.context.profile.is_osrt or not readers or readers[0].kind == LayerKind.OUTPUT:
            return readers[:1]
        ready = [max(self._producers[name].rank for name in reader.inputs) for reader in readers]
        return [reader for reader, when in zip(readers, ready, strict=True) if when == min(ready)]

    def first_reader(self, layer: Layer, *kinds: LayerKind) -> Layer | None:
        """The first reader, if it is of one of these kinds."""
        return next((reader for reader in self.first_readers(layer) if reader.kind in kinds), None)

    def site(self, layer: Layer) -> Site:
        return self.context.site(layer.node)

    def shape(self, tensor: str) -> Shape | None:
        """The true shape, in six slots."""
        tensor_type = self.context.inferred.types.get(tensor)
        return None if tensor_type is None or tensor_type.shape is None else slots(tensor_type.shape)

    def rewire(self, layer: Layer, inputs: Sequence[str]) -> None:
        for name in layer.inputs:
            self._readers[name].remove(layer)
        layer.inputs = list(inputs)
        for name in inputs:
            self._readers.setdefault(name, []).append(layer)

    def remove(self, layer: Layer) -> None:
        self.rewire(layer, [])
        self.dissolved.update(layer.nodes)
        del self._layers[layer]

    def absorb_reader(self, producer: Layer, reader: Layer) -> None:
        """The maker takes over its reader's output and count. Any other reader of its old output is the caller's."""
        self.remove(reader)
        self.take_output(producer, reader)
        producer.readers = reader.readers

    def take_output(self, layer: Layer, other: Layer) -> None:
        layer.nodes += other.nodes
        layer.outputs[layer.outputs.index(layer.output)] = other.output
        self._producers[other.output] = layer

    def absorb_source(self, reader: Layer, source: Layer) -> None:
        """The reader takes over the input of the layer before it."""
        self.rewire(reader, [source.inputs[0] if name == source.output else name for name in reader.inputs])
        reader.nodes[:0] = source.nodes
        reader.entry = source.entry
        self.remove(source)

    def bypass(self, layer: Layer) -> None:
        """Remove a layer, and let its readers read its input."""
        for reader in self.readers_of(layer.output):
            self.rewire(reader, [layer.inputs[0] if name == layer.output else name for name in reader.inputs])
        self.remove(layer)

    def edge_into(self, node: Node, among: Sequence[Node] = ()) -> Edge:
        """The edge by which a node reads from one of `among`, or else its first variable input."""
        made = {name for other in among for name in other.outputs}
        variables = [name for name in node.inputs if name and name not in self.context.graph.constants]
        return Edge(next((name for name in variables if name in made), variables[0]), node.output)

    def report(
        self, fault: Fault, node: Node, message: str, edge: Edge | None = None, *, effect: Effect | None = None
    ) -> None:
        self.faulty.add(node)
        self.findings.report_fault(fault, node, message, edge, effect=effect)

    def note(self, name: str, node: Node, message: str) -> None:
        self.findings.report(name, "note", node, message, self.context.profile.release.merges.evidence)


def _border(kind: LayerKind, inputs: list[str], outputs: list[str]) -> Layer:
    stand_in = Node("", kind.value, tuple(inputs), tuple(outputs or inputs))
    return Layer(kind, stand_in, inputs, outputs, stand_in)


def named(node: Node) -> str:
    """A lowered node goes by the operator of the model's own node."""
    origin = node.native if isinstance(node.native, Node) else node
    return f"{origin.op} '{origin.label}'"
