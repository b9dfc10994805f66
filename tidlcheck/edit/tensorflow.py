"""Building the nodes that replace part of a TensorFlow graph."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tidlcheck.analysis.tensorflow.affines import Affine
from tidlcheck.analysis.tensorflow.inference import Inferrer
from tidlcheck.edit.base import BaseBuilder, Operand
from tidlcheck.formats.tensorflow.nodes import make_node, with_attrs
from tidlcheck.graph import Node

_EPSILON = 2**-10
"""With a variance of 1 less this, a batch norm divides by exactly 1."""


class Builder(BaseBuilder):
    """Each method that adds a node returns its output's name, whose type is inferred at once."""

    def ints(self, values: Any) -> str:
        return self.constant(values, "int32")

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        inputs = self._operands(operands)
        name = self._workshop.fresh_name(f"{self._stem}/{op}")
        return self._add(make_node(op, inputs, name, T=self.type_of(inputs[0]).dtype, **attrs))

    def like(self, node: Node, inputs: Sequence[str], **attrs: Any) -> str:
        """A new node with all that the file holds on `node`, but for these inputs and attributes."""
        name = self._workshop.fresh_name(f"{self._stem}/{node.op}")
        twin = with_attrs(node, node.op, attrs)
        return self._add(msgspec.structs.replace(twin, name=name, inputs=tuple(inputs), outputs=(name,)))

    def _add(self, node: Node) -> str:
        (self._types[node.output],) = Inferrer(self._workshop.graph).outputs(node, self._types, self._values)
        self.edit.added.append(node)
        return node.output

    def update(self, node: Node, inputs: Sequence[str] | None = None, op: str | None = None, **attrs: Any) -> None:
        """Keep a node and its name, with other inputs, attributes or operator. An attribute set to None is dropped."""
        changed = with_attrs(node, op or node.op, attrs)
        self.edit.removed.append(node)
        self.edit.added.append(msgspec.structs.replace(changed, inputs=tuple(inputs or node.inputs)))

    def affine(self, terms: Affine) -> str:
        """In the forms that TIDL reads. Scaling needs four dims."""
        if not terms.scales:
            return self.op("BiasAdd", terms.source, terms.shift) if terms.shift.any() else terms.source
        mean, variance = np.zeros_like(terms.scale), np.full_like(terms.scale, 1 - _EPSILON)
        operands = (terms.source, terms.scale, terms.shift, mean, variance)
        return self.op("FusedBatchNorm", *operands, epsilon=_EPSILON, is_training=False)

    def scale(self, x: str, factor: float) -> str:
        channels = self.shape(x)[-1]
        return self.affine(Affine(x, np.full(channels, float(factor)), np.zeros(channels)))

    def transpose(self, x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else self.op("Transpose", x, self.ints(order), Tperm="int32")

    def pad(self, x: str, begin: Sequence[int], end: Sequence[int]) -> str:
        """Zeros around H and W."""
        amounts = [(0, 0), *zip(begin, end, strict=True), (0, 0)]
        return self.op("Pad", x, self.ints(amounts), Tpaddings="int32") if any((*begin, *end)) else x

    def barrier(self, x: str) -> str:
        """An identity that TIDL keeps, and merges its neighbours into rightly. It drops all cheaper ones."""
        channels = self.shape(x)[-1]
        # From one channel to one, a convolution counts as depthwise.
        for weights in (np.eye(channels),) if channels > 1 else (np.eye(1, 2), np.eye(2, 1)):
            x = self.op("Conv2D", x, weights[None, None], strides=(1, 1, 1, 1), padding="VALID")
        return x
