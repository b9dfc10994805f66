"""How large a tensor's values can get, by the weights between it and the norm ahead of it.

`ranges` reads no weights, and so knows no bound behind a trained layer. This does, for the few tensors that need one.
"""

import math

import numpy as np

from tidlcheck.analysis.ranges import value_ranges
from tidlcheck.analysis.roles import MOVES
from tidlcheck.graph import Array, Site

_MOST_NODES = 64
_NEVER_LARGER = MOVES | {"Relu", "Gelu", "HardSwish", "Mish", "Neg", "Abs", "Slice", "Split"}
_ROUNDING = 1.01


def largest_magnitude(site: Site, tensor: str) -> float:
    """A bound on the size of all values but NaN, whatever the inputs of the site's ONNX graph. May be infinite."""
    return _Bounds(site).of(tensor) * _ROUNDING


class _Bounds:
    """Works back from a tensor through a limited number of nodes."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[str, float] = {}

    def of(self, tensor: str) -> float:
        if tensor not in self._known:
            self._known[tensor] = value_ranges(self._site.graph)[tensor].magnitude
            producer = self._producer(tensor)
            if producer is not None and math.isinf(self._known[tensor]) and len(self._known) <= _MOST_NODES:
                bound = self._behind(producer)
                self._known[tensor] = math.inf if math.isnan(bound) else bound
        return self._known[tensor]

    def _producer(self, tensor: str) -> Site | None:
        graph = self._site.graph
        node = graph.producers.get(tensor)
        if node is None or node.domain or ("", node.op) in graph.functions:
            return None
        return self._site.at(node) if tensor == node.output or node.op == "Split" else None

    def _behind(self, site: Site) -> float:
        node = site.node
        if node.op in _NEVER_LARGER:
            return self.of(node.inputs[0])
        if node.op in ("Add", "Sub"):
            return sum(map(self.of, node.inputs))
        if node.op == "Mul":
            return math.prod(map(self.of, node.inputs))
        if node.op == "LayerNormalization":
            return _largest_row_length(site)
        if node.op == "MatMul" and (weights := _stored(site, 1)) is not None and weights.ndim == 2:
            producer = self._producer(node.inputs[0])
            if producer is not None and producer.node.op == "LayerNormalization":
                # By Cauchy and Schwarz, which is far tighter than taking each value at its largest.
                return _largest_row_length(producer) * float(np.linalg.norm(weights, axis=0).max(initial=0))
            return self.of(node.inputs[0]) * float(np.abs(weights).sum(axis=0).max(initial=0))
        return math.inf


def _stored(site: Site, index: int) -> Array | None:
    constant = site.constant(index)
    return None if constant is None else constant.value().astype(np.float64)


def _largest_row_length(norm: Site) -> float:
    """Of a LayerNormalization over the last axis. A normalised row of n values is at most sqrt(n) long."""
    shape = norm.shape()
    scale = _stored(norm, 1)
    bias = _stored(norm, 2) if norm.node.input(2) else np.zeros(1)
    if not shape or scale is None or bias is None:
        return math.inf
    if norm.attr("axis", -1) not in (-1, len(shape) - 1) or not norm.attr("epsilon", 1e-5) > 0:
        return math.inf
    return math.sqrt(shape[-1]) * float(np.abs(scale).max(initial=0) + np.abs(bias).max(initial=0))
