"""Running a detector's post-processing on made-up heads. It needs no runtime and reads no trained weights."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tidlcheck.analysis.detectors.heads import QUANTIZERS
from tidlcheck.analysis.evaluate import evaluate
from tidlcheck.analysis.inference import Inferrer, InvalidNode
from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.formats.onnx.nodes import has_nested_graphs
from tidlcheck.graph import Array, Constant, Graph, Node, Site

_MAX_BYTES = 2**28


class Tail:
    """Runs as far as it can, and never through NonMaxSuppression. Clamps and quantisation are left out."""

    def __init__(self, graph: Graph, inferred: InferredShapes, heads: Sequence[str]) -> None:
        self._graph = graph
        self._inferrer = Inferrer(graph)
        self._types = dict(inferred.types)
        self._values: dict[str, Constant] = dict(inferred.values)
        self._fed: dict[str, Array] = {}
        self._varying = set(heads)
        self.nodes = region(graph, [*heads, *inferred.values], graph.outputs, inferred.types).nodes
        for node in self.nodes:
            if not self._varying.isdisjoint(node.reads):
                self._varying.update(node.outputs)

    def run(self, heads: Mapping[str, Array]) -> dict[str, Array]:
        """The float tensors that depend on the heads, in the graph's order. What did not change is kept."""
        stale = {name for name, array in heads.items() if self._fed.get(name) is not array}
        is_first = not self._fed
        self._fed = dict(heads)
        for name in stale:
            self._store(name, heads[name].astype(self._types[name].dtype))
        for node in self.nodes:
            if is_first or not stale.isdisjoint(node.reads):
                stale.update(node.outputs)
                results = self._compute(node)
                for at, name in enumerate(node.outputs):
                    self._values.pop(name, None)
                    if name and results is not None:
                        self._store(name, results[at])
        return dict(self._floats())

    def _floats(self) -> Iterator[tuple[str, Array]]:
        for name in (name for node in self.nodes for name in node.outputs if name in self._varying):
            if (value := self._values.get(name)) is not None and value.dtype.startswith("float"):
                yield name, value.value()

    def _store(self, name: str, array: Array) -> None:
        self._values[name] = Constant.of(array)
        self._types[name] = self._values[name].type

    def _compute(self, node: Node) -> list[Array] | None:
        if node.domain or node.op == "NonMaxSuppression" or has_nested_graphs(node):
            return None
        if not all(name in self._values for name in node.reads):
            return None
        try:
            if (quick := self._shortcut(node)) is not None:
                return [quick] if len(node.outputs) == 1 else None
            types = self._inferrer.outputs(node, self._types, self._values)
        except (InvalidNode, IndexError, ValueError):
            return None
        if any((result.nbytes or 0) > _MAX_BYTES for result in types):
            return None
        results = evaluate(self._graph, node, self._types, self._values, types)
        return None if results is None else [result.value() for result in results]

    def _shortcut(self, node: Node) -> Array | None:
        """What is left out, and the operators whose reference forms loop in Python."""
        varying = [name for name in node.reads if name in self._varying]
        if len(varying) == 1 and (node.op in QUANTIZERS or node.op in ("Clip", "Min", "Max")):
            value = self._values[varying[0]]
            if node.op in QUANTIZERS or (value.dtype.startswith("float") and value.size > 1):
                return value.value()
        if node.op not in ("Sigmoid", "Softmax", "Conv", "ScatterND"):
            return None
        first, *others = (self._values[name].value() for name in node.reads)
        if node.op == "Sigmoid":
            return np.asarray(0.5 + 0.5 * np.tanh(first / 2), first.dtype)
        if node.op == "Softmax":
            return _softmax(Site(self._graph, node, self._types), first)
        if node.op == "ScatterND" and node.attrs.get("reduction", "none") == "none":
            result = first.copy()
            result[tuple(np.moveaxis(others[0], -1, 0))] = others[1]
            return result
        is_plain = all(size == 1 for size in node.attrs.get("strides", ())) and not any(node.attrs.get("pads", ()))
        if node.op == "Conv" and is_plain and len(others) == 1 and others[0].shape[1:] == (first.shape[1], 1, 1):
            return np.asarray(np.einsum("nchw,oc->nohw", first, others[0][:, :, 0, 0]), first.dtype)
        return None


def _softmax(site: Site, values: Array) -> Array:
    """Before opset 13 it runs over all the axes from the given one on."""
    is_old = site.graph.opset < 13
    axis = site.attr("axis", 1 if is_old else -1) % values.ndim
    axes = tuple(range(axis, values.ndim)) if is_old else (axis,)
    powers = np.exp(values - values.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True), values.dtype)
