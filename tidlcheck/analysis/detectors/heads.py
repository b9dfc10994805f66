"""Where the trained network ends and its post-processing begins."""

import dataclasses
from collections.abc import Sequence

import msgspec

from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import UNKNOWN, Graph, Node, Shape

_TRAINED = frozenset({"Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "LSTM", "GRU", "RNN"})
QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
_REARRANGING = frozenset({"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast"}) | QUANTIZERS
_ACTIVATIONS = frozenset({"Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Mul"})


class Head(msgspec.Struct, frozen=True):
    tensor: str
    shape: Shape
    depth: int
    """The number of trained layers on the longest path to it."""

    @property
    def channels(self) -> int:
        return self.shape[1]


def variables(graph: Graph, inferred: InferredShapes) -> set[str]:
    """The tensors that depend on the values of the inputs, and not only on their shapes."""
    found = set(graph.inputs)
    for node in graph.nodes:
        if node.output not in inferred.values and not found.isdisjoint(node.reads):
            found.update(node.outputs)
    return found


def find_heads(graph: Graph, inferred: InferredShapes) -> list[Head]:
    """The results of the trained layers that no other trained layer follows, in the graph's order."""
    variable = variables(graph, inferred)
    nodes = [node for node in graph.live_nodes if node.output in variable]
    trained = {node for node in nodes if _is_trained(graph, node, variable, inferred)}
    depths: dict[str, int] = {}
    for node in nodes:
        depth = max(depths.get(name, 0) for name in node.reads) + (node in trained)
        depths.update(dict.fromkeys(node.outputs, depth))
    inner: set[str] = set()
    for node in reversed(nodes):
        if node in trained or not inner.isdisjoint(node.outputs):
            inner.update(node.reads)
    last = [node for node in nodes if node in trained and inner.isdisjoint(node.outputs)]
    ends = [(_after_scaling(graph, node.output, variable, inferred), depths[node.output]) for node in last]
    return [Head(name, inferred.types.get(name, UNKNOWN).shape or (), depth) for name, depth in ends]


def _is_trained(graph: Graph, node: Node, variable: set[str], inferred: InferredShapes) -> bool:
    """A product of constants with a Softmax takes the mean of a distribution, which is decoding."""
    if node.op not in _TRAINED or (node.op == "MatMul" and variable.issuperset(node.inputs)):
        return False
    source = graph.producers.get(next(name for name in node.reads if name in variable))
    while source is not None and source.op in _REARRANGING:
        source = graph.producers.get(source.input(0))
    return source is None or source.op != "Softmax"


def _after_scaling(graph: Graph, tensor: str, variable: set[str], inferred: InferredShapes) -> str:
    """A bias or a scale for each channel, as in YOLOv7's implicit layers, is still part of the layer."""
    while (reader := graph.sole_reader(tensor)) is not None and len(variable.intersection(reader.reads)) == 1:
        shape = inferred.types.get(tensor, UNKNOWN).shape or ()
        others = [inferred.types.get(name, UNKNOWN).shape for name in reader.reads if name != tensor]
        per_channel = all(dims is not None and all(size == 1 for size in dims[-2:]) for dims in others)
        is_bias = reader.op == "Add" and graph.producers[tensor].op == "MatMul"
        scales = reader.op in ("Add", "Mul") and per_channel and len(shape) == 4
        if not (is_bias or scales or reader.op == "BatchNormalization" or reader.op in QUANTIZERS):
            break
        tensor = reader.output
    return tensor


def levels_of(heads: Sequence[Head]) -> list[list[Head]]:
    """The heads of each level of the pyramid, largest level first. Empty unless all levels have as many."""
    if not heads or any(len(head.shape) != 4 for head in heads):
        return []
    by_size: dict[Shape, list[Head]] = {}
    for head in sorted(heads, key=lambda head: -head.shape[2] * head.shape[3]):
        by_size.setdefault(head.shape[2:], []).append(head)
    each = min(map(len, by_size.values()))
    # The last levels of a deep pyramid can all be one cell.
    if any(len(group) % each if size == (1, 1) else len(group) != each for size, group in by_size.items()):
        return []
    groups = [sorted(group, key=lambda head: head.depth) for group in by_size.values()]
    levels = [group[at : at + each] for group in groups for at in range(0, len(group), each)]
    return [sorted(level, key=lambda head: (head.channels, heads.index(head))) for level in levels]


def split_at_heads(graph: Graph, inferred: InferredShapes) -> tuple[Graph, Graph | None]:
    """The backbone, and the tail that turns its outputs into the graph's. No tail if nothing follows the heads."""
    heads = [_through_activation(graph, head.tensor) for head in find_heads(graph, inferred)]
    variable = variables(graph, inferred)
    made = {name for node in region(graph, (), heads, inferred.types).nodes for name in node.outputs} & variable
    if not heads or made.issuperset(graph.outputs):
        return graph, None
    # The tail gets the shapes that it asks for as constants, so that no tensor crosses for its shape alone.
    asked = {node.output: inferred.values[node.output] for node in graph.nodes if _asks_for_shape(node, inferred)}
    nodes = tuple(node for node in graph.nodes if node.output not in asked and made.isdisjoint(node.outputs))
    rest = dataclasses.replace(graph, nodes=nodes, constants={**graph.constants, **asked})
    read = [*(name for node in rest.live_nodes for name in node.reads), *graph.outputs]
    crossing = list(dict.fromkeys([*heads, *(name for name in read if name in made)]))
    backbone = region(graph, graph.inputs, crossing, inferred.types)
    return backbone, region(rest, crossing, graph.outputs, inferred.types)


def _asks_for_shape(node: Node, inferred: InferredShapes) -> bool:
    return node.op in ("Shape", "Size") and node.output in inferred.values


def _through_activation(graph: Graph, head: str) -> str:
    """A layer whose activation is an output of the graph, such as YOLO's mask prototypes, needs no cut."""
    reached = {head}
    for node in graph.nodes:
        if not reached.isdisjoint(node.reads):
            if node.op not in _ACTIVATIONS or not all(n in reached or n in graph.constants for n in node.reads):
                return head
            reached.update(node.outputs)
    ends = reached & graph.output_set
    return ends.pop() if len(ends) == 1 else head
