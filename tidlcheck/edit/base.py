"""What an edit is, and the part of building one that is the same in every format."""

import re
from collections import ChainMap
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import msgspec
import numpy as np

from tidlcheck.analysis.inference import Inferrer
from tidlcheck.graph import Array, Constant, Graph, Node, Shape, TensorType, Types

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Operand: TypeAlias = str | float | Array
"""A tensor's name, or values to store. Plain numbers and float64 arrays take the node's floating-point type."""

_MAX_STEM_BYTES = 120


class DynamicShape(ValueError):
    """A build needs the shape of a tensor, which is not fixed. The model is the cause, not the build."""


class Edit(msgspec.Struct):
    """Nodes out, nodes in. What is left without a reader disappears when the edit is applied."""

    anchor: Node
    removed: list[Node] = msgspec.field(default_factory=list)
    added: list[Node] = msgspec.field(default_factory=list)
    constants: dict[str, Constant] = msgspec.field(default_factory=dict)
    aliases: dict[str, str] = msgspec.field(default_factory=dict)
    """Outputs of removed nodes, each with the tensor that now holds its value."""
    stored: dict[str, TensorType] = msgspec.field(default_factory=dict)
    """The types of new tensors, for a format that must record them."""
    is_proven: bool = False
    """Set by a build that keeps every bit, and whose plan has dealt with infinities and NaN itself."""


class EditContext:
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


class BaseBuilder:
    """Collects one edit. Each format's builder adds the methods that make its nodes."""

    def __init__(self, edit_context: EditContext, anchor: Node) -> None:
        self.edit = Edit(anchor)
        self._workshop = edit_context
        self._stem = safe_stem(anchor.label)
        self._types: ChainMap[str, TensorType] = ChainMap({}, edit_context.types)  # type: ignore[arg-type]
        self._values: ChainMap[str, Constant] = ChainMap(self.edit.constants, edit_context.graph.constants)  # type: ignore[arg-type]

    def type_of(self, tensor: str) -> TensorType:
        return self._types[tensor]

    def shape(self, tensor: str) -> Shape:
        shape = self._types[tensor].shape
        if shape is None:
            raise DynamicShape(f"the shape of {tensor!r} is not fixed")
        return shape

    def values(self, tensor: str) -> Array | None:
        """The values of a constant, stored or new."""
        return self._values[tensor].value() if tensor in self._values else None

    def constant(self, values: "ArrayLike", dtype: str | None = None) -> str:
        """Store values. Without `dtype`, float64 becomes float32."""
        array = np.asarray(values)
        array = np.array(array, dtype or ("float32" if array.dtype == np.float64 else array.dtype), order="C")
        name = self._workshop.fresh_name(f"{self._stem}/const")
        self.edit.constants[name] = Constant.of(array)
        self._types[name] = self.edit.constants[name].type
        return name

    def _operands(self, operands: Sequence[Operand]) -> list[str]:
        named = (self._types[operand].dtype for operand in operands if isinstance(operand, str) and operand)
        like = next((dtype for dtype in named if dtype and dtype.startswith("float")), None)
        return [self._operand(operand, like) for operand in operands]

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
