"""A node in its graph, under one view of the shapes."""

from typing import Any

from tidlcheck.graph.model import Graph, Node
from tidlcheck.graph.tensors import UNKNOWN, Array, Constant, Shape, TensorType, Types


class Site:
    """What checks and rewrites are given. Accessors take an input's index, and answer None for "not known"."""

    __slots__ = ("graph", "node", "types")

    def __init__(self, graph: Graph, node: Node, types: Types) -> None:
        self.graph = graph
        self.node = node
        self.types = types

    def at(self, node: Node) -> "Site":
        return Site(self.graph, node, self.types)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def type_of(self, tensor: str) -> TensorType:
        constant = self.graph.constants.get(tensor)
        return constant.type if constant is not None else self.types.get(tensor, UNKNOWN)

    def input_type(self, index: int) -> TensorType:
        # Every check comes here, so `Node.input` and `type_of` are written out.
        inputs = self.node.inputs
        name = inputs[index] if index < len(inputs) else ""
        constant = self.graph.constants.get(name)
        return constant.type if constant is not None else self.types.get(name, UNKNOWN)

    def dtype(self, index: int = 0) -> str | None:
        return self.input_type(index).dtype

    def shape(self, index: int = 0) -> Shape | None:
        return self.input_type(index).shape

    def rank(self, index: int = 0) -> int | None:
        dims = self.input_type(index).dims
        return None if dims is None else len(dims)

    def out_shape(self, index: int = 0) -> Shape | None:
        return self.type_of(self.node.outputs[index]).shape

    def constant(self, index: int) -> Constant | None:
        return self.graph.constants.get(self.node.input(index))

    def value(self, index: int) -> Array | None:
        constant = self.constant(index)
        return None if constant is None else constant.value()

    def ints(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        """A list that older opsets give as `attribute` and newer ones as a constant input."""
        if attribute in self.node.attrs:
            return tuple(self.node.attrs[attribute])
        value = self.value(index)
        return None if value is None else tuple(int(item) for item in value.ravel())

    def scalar(self, index: int) -> float | None:
        """The value of a constant input that has exactly one element."""
        constant = self.constant(index)
        return float(constant.value().ravel()[0]) if constant is not None and constant.size == 1 else None
