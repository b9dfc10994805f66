"""Which small changes of a tensor become large ones further on. Each search ends at a trained layer."""

import math

import msgspec

from tidlcheck.analysis.ranges import Ranges, value_ranges
from tidlcheck.analysis.roles import AVERAGES, COMPARISONS, MOVES, data_input, is_trained_layer, role
from tidlcheck.graph import Graph, Node
from tidlcheck.graph.model import once_per_graph

_STEPS = COMPARISONS | {
    *("Floor", "Ceil", "Round", "Sign", "Mod", "ThresholdedRelu", "Shrink", "NonZero", "Unique", "OneHot", "Range"),
    *("ArgMax", "ArgMin", "Hardmax", "TopK", "NonMaxSuppression", "QuantizeLinear", "DynamicQuantizeLinear"),
    *("If", "Loop", "Scan"),
}
"""Their result jumps. What a nested graph does is not looked into."""
_SCALE_FREE = frozenset({"Log", "ReduceLogSum", "Reciprocal", "Rsqrt", "Sqrt", "LpNormalization"})
"""Near zero, their result follows the relative error of their input."""
_PASS_ON_NON_FINITE = MOVES | AVERAGES | {"Concat", "Pad", "Add", "Sub", "Mul", "Neg", "Resize", "BatchNormalization"}
_CAST_TO_FLOAT = (1, 11, "float32", "float64")
_LARGE_FACTOR = 2.0**8


class Sensitivity(msgspec.Struct):
    """For each tensor, the node further on that makes it sensitive."""

    steps: dict[str, Node] = msgspec.field(default_factory=dict)
    """The last bit decides the result of a step, such as Floor or a comparison, when the value lies on its edge."""
    matches: dict[str, Node] = msgspec.field(default_factory=dict)
    """A step compares it with another computed tensor or for equality, so that ties are what the model looks for."""
    magnifiers: dict[str, Node] = msgspec.field(default_factory=dict)
    """An error that is small beside 1, but not beside the value, is magnified: by Log, a division or a large factor."""
    coping: set[str] = msgspec.field(default_factory=set)
    """The tensors whose infinities and NaN need not end in a trained layer."""


@once_per_graph
def sensitivity(graph: Graph) -> Sensitivity:
    """One pass from the outputs back to the inputs."""
    ranges, found = value_ranges(graph), Sensitivity(coping=set(graph.outputs))
    for node in reversed(graph.nodes):
        kind = role(graph, node)
        if kind in ("Shape", "Size") or is_trained_layer(graph, node):
            continue
        operands = [name for name in node.reads if name not in graph.constants]
        for marks in (found.steps, found.matches, found.magnifiers):
            if later := next((marks[name] for name in node.outputs if name in marks), None):
                marks.update(dict.fromkeys(operands, later))
        found.steps.update(dict.fromkeys(_stepped(graph, node, kind), node))
        if kind == "Equal" or (kind in COMPARISONS and len(operands) == 2):
            found.matches.update(dict.fromkeys(operands, node))
        found.magnifiers.update(dict.fromkeys(_magnified(graph, node, kind, ranges), node))
        if kind not in _PASS_ON_NON_FINITE or not found.coping.isdisjoint(node.outputs):
            found.coping.update(operands)
    return found


def flipped_step(graph: Graph, tensor: str) -> Node | None:
    """The step whose result could flip if this tensor were rounded differently.

    A trained layer's output depends on the runtime's order of summing already, and lies on an edge only by chance.
    """
    producer = graph.producers.get(tensor)
    if producer is not None and is_trained_layer(graph, producer):
        return None
    found = sensitivity(graph)
    return (found.matches if value_ranges(graph)[tensor].is_activation else found.steps).get(tensor)


def _stepped(graph: Graph, node: Node, kind: str) -> tuple[str, ...]:
    if kind == "Cast":
        target = node.attrs.get("to", node.attrs.get("DstT", graph.stored.get(node.output)))
        return () if getattr(target, "dtype", target) in _CAST_TO_FLOAT else node.reads
    if kind == "GridSample" and node.attrs.get("mode") == "nearest":
        return node.inputs[1:]
    return node.reads if kind in _STEPS or kind == "CastLike" else ()


def _magnified(graph: Graph, node: Node, kind: str, ranges: Ranges) -> list[str]:
    if kind in _SCALE_FREE or (kind == "Pow" and ranges[node.input(1)].low < 1):
        suspects = [data_input(graph, node)]
    elif kind == "Div":
        divisor = ranges[node.input(1)]
        is_small = divisor.low < 1 / _LARGE_FACTOR and divisor.high > -1 / _LARGE_FACTOR
        return list(node.inputs) if is_small else []
    elif kind == "Mul":
        factors = (ranges[name].magnitude for name in node.inputs if name in graph.constants)
        return list(node.inputs) if max(factors, default=0) > _LARGE_FACTOR else []
    elif kind == "BatchNormalization":
        deviation = math.sqrt(max(ranges[node.input(4)].low + node.attrs.get("epsilon", 1e-5), 0))
        return [node.input(0)] if ranges[node.input(1)].magnitude > _LARGE_FACTOR * deviation else []
    else:
        return []
    return [name for name in suspects if ranges[name].low < 1 / _LARGE_FACTOR]
