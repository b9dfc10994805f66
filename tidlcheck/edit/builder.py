"""Building the nodes that replace part of an ONNX graph, in the spelling of the graph's opset."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tidlcheck.edit.base import BaseBuilder, Edit, EditContext, Operand, safe_stem
from tidlcheck.formats.onnx.annotations import with_notes
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Node

__all__ = ["Builder", "Edit", "EditContext", "Operand", "safe_stem"]


class Builder(BaseBuilder):
    """Each method that adds a node returns its output's name, whose type is inferred at once."""

    def __init__(self, edit_context: EditContext, anchor: Node) -> None:
        super().__init__(edit_context, anchor)
        self.opset = edit_context.graph.opset

    def ints(self, values: Sequence[int]) -> str:
        return self.constant(list(values), "int64")

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        return self.multi(op, *operands, count=1, **attrs)[0]

    def multi(self, op: str, *operands: Operand, count: int, **attrs: Any) -> list[str]:
        """Add a node with `count` outputs. It has the anchor's metadata, and so its place in the user's code."""
        inputs = self._operands(operands)
        name = self._workshop.fresh_name(f"{self._stem}/{op}")
        outputs = [self._workshop.fresh_name(f"{name}_output_{index}") for index in range(count)]
        node = with_notes(make_node(op, inputs, outputs, name, **attrs), self.edit.anchor)
        self._types.update(zip(outputs, self._workshop.inferrer.outputs(node, self._types, self._values), strict=True))
        self.edit.added.append(node)
        return outputs

    def update(self, node: Node, inputs: Sequence[str] | None = None, **attrs: Any) -> None:
        """Keep a node and its names, with other inputs or attributes. An attribute set to None is dropped."""
        changed = msgspec.structs.replace(node, inputs=node.inputs if inputs is None else tuple(inputs))
        if attrs:
            kept = {key: value for key, value in node.attrs.items() if value != ()}
            changed = make_node(node.op, changed.inputs, node.outputs, node.name, **{**kept, **attrs})
            changed = with_notes(changed, node)
        self.edit.removed.append(node)
        self.edit.added.append(changed)

    def replace(self, *results: str, node: Node | None = None) -> None:
        """The new node that makes the first result also takes over the old one's doc string and metadata."""
        super().replace(*results, node=node)
        added = self.edit.added
        for index in reversed(range(len(added))):
            if results and results[0] in added[index].outputs:
                added[index] = with_notes(added[index], node or self.edit.anchor)
                break

    def barrier(self, x: str) -> str:
        """An identity that TIDL keeps as a layer and merges with nothing."""
        return self.op("LeakyRelu", x, alpha=1.0)

    def scale(self, x: str, factor: float) -> str:
        return x if factor == 1 else self.op("Mul", x, float(factor))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """Adds nothing if `x` has that shape already."""
        return x if self._types[x].shape == tuple(shape) else self.op("Reshape", x, self.ints(shape))

    def transpose(self, x: str, perm: Sequence[int]) -> str:
        return x if list(perm) == sorted(perm) else self.op("Transpose", x, perm=list(perm))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        """One axis, step 1, bounds within the axis."""
        if (start, end) == (0, self.shape(x)[axis]):
            return x
        if self.opset < 10:
            return self.op("Slice", x, starts=[start], ends=[end], axes=[self._axis(x, axis)])
        return self.op("Slice", x, self.ints([start]), self.ints([end]), self.ints([self._axis(x, axis)]))

    def concat(self, parts: Sequence[str], axis: int) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=self._axis(parts[0], axis))

    def split(self, x: str, axis: int, sizes: Sequence[int]) -> list[str]:
        if self.opset < 13:
            return self.multi("Split", x, count=len(sizes), axis=self._axis(x, axis), split=list(sizes))
        return self.multi("Split", x, self.ints(sizes), count=len(sizes), axis=self._axis(x, axis))

    def pad(self, x: str, begin: Sequence[int], end: Sequence[int]) -> str:
        """Zero padding, with one entry per axis."""
        pads = [*begin, *end]
        if not any(pads):
            return x
        if self.opset < 11:
            return self.op("Pad", x, mode="constant", pads=pads, value=0.0)
        return self.op("Pad", x, self.ints(pads), self.constant(0, self._types[x].dtype), mode="constant")

    def clip(self, x: str, low: float, high: float) -> str:
        return self.op("Clip", x, min=float(low), max=float(high)) if self.opset < 11 else self.op("Clip", x, low, high)

    def reduce(self, op: str, x: str, axis: int) -> str:
        """A Reduce operator over one axis, which is kept."""
        axes = [self._axis(x, axis)]
        if self.opset < (13 if op == "ReduceSum" else 18):
            return self.op(op, x, axes=axes, keepdims=1)
        return self.op(op, x, self.ints(axes), keepdims=1)

    def _axis(self, x: str, axis: int) -> int:
        """Negative axes came only with opset 11."""
        return axis if axis >= 0 else axis + len(self._types[x].dims or ())
