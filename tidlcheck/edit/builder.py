"""Building the nodes that replace part of an ONNX graph, in the spelling of the graph's opset."""

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import numpy as np
import numpy.typing as npt

from tidlcheck.analysis.inference import Inferrer
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Constant, Graph, Node, Shape, TensorType, Types

Operand: TypeAlias = str | float | npt.NDArray[Any]
"""A tensor's name, or values to store. Plain numbers and float64 arrays take the node's floating-point type."""

_MAX_STEM_BYTES = 120


@dataclass
class Edit:
    """Nodes out, nodes in. What is left without a reader disappears when the edit is applied."""

    anchor: Node
    removed: list[Node] = field(default_factory=list)
    added: list[Node] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """Outputs of removed nodes, each with the tensor that now holds its value."""


class Workshop:
    """What the builders of one batch share: the graph, its true types, and the names already taken."""

    def __init__(self, graph: Graph, types: Types) -> None:
        self.graph = graph
        self.types = types
        self.inferrer = Inferrer(graph)
        self._taken = {*graph.inputs, *graph.constants, *graph.producers, *(node.name for node in graph.nodes)}
        self._counts: dict[str, int] = {}

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def safe_stem(name: str) -> str:
    """The start of a name that TIDL can hold and list."""
    return re.sub(r"[,\s]|/duplicated", "_", name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


class Builder:
    """Collects one edit. Each method that adds a node returns its output's name, whose type is inferred at once."""

    def __init__(self, workshop: Workshop, anchor: Node) -> None:
        self.edit = Edit(anchor)
        self.opset = workshop.graph.opset
        self._workshop = workshop
        self._stem = safe_stem(anchor.label)
        self._types: ChainMap[str, TensorType] = ChainMap({}, workshop.types)  # type: ignore[arg-type]
        self._values: ChainMap[str, Constant] = ChainMap(self.edit.constants, workshop.graph.constants)  # type: ignore[arg-type]

    def type_of(self, tensor: str) -> TensorType:
        return self._types[tensor]

    def shape(self, tensor: str) -> Shape:
        shape = self._types[tensor].shape
        if shape is None:
            raise ValueError(f"the shape of {tensor!r} is not fixed")
        return shape

    def values(self, tensor: str) -> npt.NDArray[Any] | None:
        """The values of a constant, stored or new."""
        return self._values[tensor].value() if tensor in self._values else None

    def constant(self, values: npt.ArrayLike, dtype: str | None = None) -> str:
        """Store values. Without `dtype`, float64 becomes float32."""
        array = np.asarray(values)
        array = np.array(array, dtype or ("float32" if array.dtype == np.float64 else array.dtype), order="C")
        name = self._workshop.fresh_name(f"{self._stem}/const")
        self.edit.constants[name] = Constant.of(array)
        self._types[name] = self.edit.constants[name].type
        return name

    def ints(self, values: Sequence[int]) -> str:
        return self.constant(list(values), "int64")

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        return self.multi(op, *operands, count=1, **attrs)[0]

    def multi(self, op: str, *operands: Operand, count: int, **attrs: Any) -> list[str]:
        """Add a node with `count` outputs."""
        named = (self._types[operand].dtype for operand in operands if isinstance(operand, str) and operand)
        like = next((dtype for dtype in named if dtype and dtype.startswith("float")), None)
        inputs = [self._operand(operand, like) for operand in operands]
        name = self._workshop.fresh_name(f"{self._stem}/{op}")
        outputs = [self._workshop.fresh_name(f"{name}_output_{index}") for index in range(count)]
        node = make_node(op, inputs, outputs, name, **attrs)
        self._types.update(zip(outputs, self._workshop.inferrer.outputs(node, self._types, self._values), strict=True))
        self.edit.added.append(node)
        return outputs

    def _operand(self, operand: Operand, like: str | None) -> str:
        if isinstance(operand, str):
            return operand
        is_untyped = not isinstance(operand, np.ndarray | np.generic) or operand.dtype == np.float64
        return self.constant(operand, (like or "float32") if is_untyped else None)

    def replace(self, *results: str, node: Node | None = None) -> None:
        """Remove a node, by default the anchor; `results` take over its outputs, in order, and their names."""
        node = node or self.edit.anchor
        self.edit.removed.append(node)
        self.edit.aliases.update((old, new) for old, new in zip(node.outputs, results, strict=False) if old)

    def update(self, node: Node, inputs: Sequence[str] | None = None, **attrs: Any) -> None:
        """Keep a node and its names, with other inputs or attributes. An attribute set to None is dropped."""
        changed = msgspec.structs.replace(node, inputs=node.inputs if inputs is None else tuple(inputs))
        if attrs:
            kept = {key: value for key, value in node.attrs.items() if value != ()}
            changed = make_node(node.op, changed.inputs, node.outputs, node.name, **{**kept, **attrs})
        self.edit.removed.append(node)
        self.edit.added.append(changed)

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
