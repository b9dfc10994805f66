"""The thresholds by which a detector's graph keeps or drops its boxes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.formats.onnx.nodes import constant_of, has_nested_graphs, nested_graphs, node_from_proto
from tidlcheck.formats.onnx.tensors import constant_from_proto
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node

_MOST_DETECTIONS = 2**16 - 1
NO_OVERLAP_LIMIT = 1.0
"""The IoU threshold under which no box suppresses another."""
_SAME_VALUE = frozenset({"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_SELECTING = frozenset({"Gather", "GatherElements", "GatherND", "Compress", "ReduceMax", "TopK", "Where"})
_COMBINING = frozenset({"Clip", "Max", "Min", "Mul", "Pow", "ScatterND", "Sqrt"})
_MOVING = _SAME_VALUE | _SELECTING | _COMBINING | {"Concat", "Expand", "Flatten", "Slice", "Split", "Tile", "Transpose"}


@dataclass(frozen=True)
class Suppression:
    """The thresholds of a detector. None where the graph does not say."""

    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_detections: int | None = None


def with_nested(nodes: Sequence[Node]) -> Iterator[Node]:
    """The nodes in order, each behind those inside it. torchvision puts its NonMaxSuppression into an If."""
    for node in nodes:
        if has_nested_graphs(node):
            for body in nested_graphs(node.native):
                yield from map(node_from_proto, body.node)
        yield node


def suppression_of(graph: Graph, postprocessing: Sequence[Node], inferred: InferredShapes) -> Suppression:
    """Read the thresholds off the nodes behind a detector's heads."""
    nodes = list(with_nested(postprocessing))
    tensors = _Tensors(nodes, {**graph.constants, **inferred.values, **_nested_initializers(postprocessing)})
    suppressors = [node for node in nodes if node.op == "NonMaxSuppression"]
    score_bounds = [tensors.score_bound(node) for node in nodes]
    if suppressors:
        first = suppressors[0]
        score_bounds.append(tensors.scalar(first.input(4)))
        iou = tensors.scalar(first.input(3))
        # A limit ahead of the suppression is one on candidates, not on detections.
        later = nodes[nodes.index(first) :]
        counts = [tensors.scalar(first.input(2)), *(tensors.row_limit(node, inferred) for node in later)]
    else:
        counts = [tensors.row_limit(node, inferred) for node in nodes if node.op == "TopK"]
        # A detector that picks its best boxes and never compares them, as YOLO26 does, is trained to need no NMS.
        is_understood = not any(node.domain or has_nested_graphs(node) for node in nodes)
        iou = NO_OVERLAP_LIMIT if counts and is_understood and _gives_only_its_picks(graph, nodes, inferred) else None
    return Suppression(
        max((bound for bound in score_bounds if bound is not None and 0 < bound < 1), default=None),
        iou,
        min((int(count) for count in counts if count is not None and 1 <= count <= _MOST_DETECTIONS), default=None),
    )


def _gives_only_its_picks(graph: Graph, nodes: Sequence[Node], inferred: InferredShapes) -> bool:
    """Whether the outputs are finished detections, with a label each, and not candidates for an NMS outside."""
    labels = {name for node in nodes if node.op == "TopK" for name in node.outputs[1:]}
    has_labels = any(node.op in ("Mod", "Div") and node.input(0) in labels for node in nodes)
    return has_labels and all(inferred.types.get(name, UNKNOWN).shape is not None for name in graph.outputs)


def _nested_initializers(nodes: Sequence[Node]) -> dict[str, Constant]:
    bodies = [body for node in nodes if has_nested_graphs(node) for body in nested_graphs(node.native)]
    return {
        tensor.name: constant_from_proto(tensor, tensor.name, None) for body in bodies for tensor in body.initializer
    }


class _Tensors:
    """What is known of the tensors of the post-processing, those of its nested graphs among them."""

    def __init__(self, nodes: Sequence[Node], values: Mapping[str, Constant]) -> None:
        self._producers = {name: node for node in nodes for name in node.outputs}
        self._values = dict(values)
        self._scores: set[str] = set()
        """The tensors that hold results of a Sigmoid or Softmax, moved, picked or multiplied."""
        for node in nodes:
            if node.op == "Constant" and node.output not in self._values and (value := constant_of(node)) is not None:
                self._values[node.output] = value
            elif node.op in ("Sigmoid", "Softmax") or (node.op in _MOVING and not self._scores.isdisjoint(node.reads)):
                self._scores.add(node.output)
                if node.op == "Split":
                    self._scores.update(node.outputs)

    def _source(self, name: str) -> str:
        """The tensor of which this one is only another form."""
        visited = set()
        while name not in self._values and name in self._producers and name not in visited:
            visited.add(name)
            if self._producers[name].op not in _SAME_VALUE:
                break
            name = self._producers[name].input(0)
        return name

    def scalar(self, name: str) -> float | None:
        value = self._values.get(self._source(name))
        if value is None or value.size != 1 or value.dtype == "string":
            return None
        return float(f"{value.value().item():.6g}")

    def score_bound(self, node: Node) -> float | None:
        """The constant that a node holds scores against. One that a box's size is held against is none."""
        if node.op in ("Greater", "GreaterOrEqual") and node.input(0) in self._scores:
            return self.scalar(node.input(1))
        if node.op in ("Less", "LessOrEqual") and node.input(1) in self._scores:
            return self.scalar(node.input(0))
        return None

    def row_limit(self, node: Node, inferred: InferredShapes) -> float | None:
        """How many entries of a list the node keeps at most, if it keeps the first or the best so many."""
        if node.op == "TopK":
            return node.attrs.get("k") or self._upper_bound(node.input(1))
        dims = inferred.types.get(node.input(0), UNKNOWN).dims
        if node.op == "Slice" and dims is not None and len(dims) == 1 and not isinstance(dims[0], int):
            return self._upper_bound(node.input(2))
        return None

    def _upper_bound(self, name: str) -> float | None:
        """A constant, or the constant in min(constant, length)."""
        producer = self._producers.get(self._source(name))
        if producer is not None and producer.op == "ReduceMin":
            joined = self._producers.get(self._source(producer.input(0)))
            operands = joined.inputs if joined is not None and joined.op == "Concat" else ()
        elif producer is not None and producer.op == "Min":
            operands = producer.inputs
        else:
            operands = (name,)
        return min((value for value in map(self.scalar, operands) if value is not None), default=None)
