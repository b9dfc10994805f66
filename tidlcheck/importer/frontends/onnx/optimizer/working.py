"""A graph that can be changed in place, as ONNX Runtime's own is."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Edge
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import UNKNOWN, Array, Constant, Dim, Graph, Node, Shape, TensorType
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind, OptimizerChange

_MAX_LAZY_DEPTH = 32
"""A constant that rests on a longer chain of others is computed at once, so that reading it cannot recurse far."""
_FIRST_IR_WITH_OVERRIDES = 4


class Op(msgspec.Struct, eq=False):
    """A node of the working graph."""

    type: str
    """Empty for an operator that is not standard, which no pass touches."""
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    index: int
    """ONNX Runtime numbers nodes as they are created, and its order of nodes depends on that."""
    origins: list[Node]
    """The model's nodes whose work it does, the main one first."""
    source: Node | None = None
    """The model's node that it was copied from. None for one that the optimiser created."""
    change: OptimizerChange | None = None
    """The first change that touched it."""

    @property
    def captures(self) -> tuple[str, ...]:
        return self.source.captures if self.source else ()

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""

    def as_node(self) -> Node:
        """The node as it stands, under the name of its main origin."""
        source, inputs, outputs = self.source, tuple(self.inputs), tuple(self.outputs)
        if source is None or source.attrs != self.attrs:
            return make_node(self.type, inputs, outputs, self.origins[0].name, **self.attrs)
        if source.inputs == inputs and source.outputs == outputs:
            return source
        return msgspec.structs.replace(source, inputs=inputs, outputs=outputs)


class Record(msgspec.Struct):
    """What a run of the optimiser did, and what is not known of it."""

    changes: list[OptimizerChange] = msgspec.field(default_factory=list)
    doubts: dict[Node, str] = msgspec.field(default_factory=dict)
    """Nodes at which the outcome cannot be told. The text completes "ONNX Runtime's optimiser ..."."""
    failures: list[OptimizerChange] = msgspec.field(default_factory=list)
    """Changes after which the runtime cannot load its own graph."""


class WorkingGraph:
    """The nodes, their connections and the true types, with the edits that the passes share."""

    def __init__(
        self,
        graph: Graph,
        inferred: InferredShapes,
        runtime: tuple[int, ...],
        allowed: Container[OptimizerChange] | None,
    ) -> None:
        """`allowed` limits the changes that are made. The others are only recorded."""
        self.graph = graph
        self.inferred = inferred
        self.runtime = runtime
        self.opset = graph.opset
        self.types = dict(inferred.types)
        self.constants = dict(graph.constants)
        self.record = Record()
        self.edits = 0
        self.ops: dict[Op, None] = {}
        self.producers: dict[str, Op] = {}
        self.pinned = {*graph.outputs, *(name for node in graph.nodes for name in node.captures)}
        """Tensors that must keep their names."""
        self._consumers: dict[str, dict[Op, int]] = {}
        self._overridable = graph.listed_constants if graph.ir_version >= _FIRST_IR_WITH_OVERRIDES else frozenset()
        self._allowed = allowed
        self._depths: dict[Constant, int] = {}
        self._order: list[Op] | None = None
        self._next_index = 0
        self._next_name = 0
        for node in graph.nodes:
            if node.op != "Constant" or node.output not in graph.constants:
                op_type = "" if node.domain or ("", node.op) in graph.functions else node.op
                self.add(op_type, node.inputs, node.outputs, dict(node.attrs), [node], source=node)

    def order(self) -> list[Op]:
        """The runtime's topological order: depth first from the last nodes, later producers before earlier ones."""
        if self._order is not None:
            return self._order
        stack = [(op, False) for op in self.ops if not any(self._consumers.get(name) for name in op.outputs)]
        visited: set[Op] = set()
        self._order = order = []
        while stack:
            op, is_complete = stack.pop()
            if is_complete:
                order.append(op)
            elif op not in visited:
                visited.add(op)
                stack.append((op, True))
                producers = [self.producers[name] for name in (*op.inputs, *op.captures) if name in self.producers]
                if len(producers) > 1:
                    producers.sort(key=lambda producer: producer.index)
                stack.extend([(producer, False) for producer in producers])
        return order

    def each(self, types: Container[str]) -> Iterator[Op]:
        """The nodes of these operators, in the order that held when the pass began."""
        for op in self.order():
            if op.type in types and op in self.ops:
                yield op

    def consumers(self, tensor: str) -> list[Op]:
        return list(self._consumers.get(tensor, ()))

    def is_read(self, tensor: str) -> bool:
        return bool(self._consumers.get(tensor)) or tensor in self.pinned

    def sole_consumer(self, tensor: str) -> Op | None:
        """The node at the tensor's only connection, if the tensor is no output."""
        consumers = self._consumers.get(tensor, {})
        if tensor in self.pinned or len(consumers) != 1:
            return None
        ((consumer, connections),) = consumers.items()
        return consumer if connections == 1 else None

    def producer(self, tensor: str, op_type: str) -> Op | None:
        producer = self.producers.get(tensor)
        return producer if producer is not None and producer.type == op_type else None

    def constant(self, tensor: str) -> Constant | None:
        """An initializer that is also a graph input can be overridden, so the optimiser does not rely on it."""
        return None if tensor in self._overridable else self.constants.get(tensor)

    def scalar(self, tensor: str) -> float | None:
        constant = self.constant(tensor)
        return float(constant.value().ravel()[0]) if constant is not None and constant.size == 1 else None

    def ints(self, op: Op, index: int, attribute: str = "") -> list[int] | None:
        """A list that older opsets give as an attribute, and newer ones as a constant input."""
        if attribute in op.attrs:
            return list(op.attrs[attribute])
        constant = self.constant(op.input(index))
        return None if constant is None else [int(item) for item in constant.value().ravel()]

    def type_of(self, tensor: str) -> TensorType:
        return self.types.get(tensor, UNKNOWN)

    def dims(self, tensor: str) -> tuple[Dim, ...] | None:
        return self.type_of(tensor).dims

    def propose(self, kind: Kind, op: Op, tensor: str = "", consumer: Op | None = None) -> OptimizerChange | None:
        """Record a change at `op`, across the connection from `tensor` to `consumer`. None if it may not be made."""
        edge = Edge(tensor, consumer.origins[0].output) if consumer is not None else None
        change = OptimizerChange(kind, op.origins[0], edge)
        self.record.changes.append(change)
        if self._allowed is not None and change not in self._allowed:
            return None
        self.edits += 1
        touch(change, op, consumer)
        return change

    def add(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attrs: dict[str, Any],
        origins: list[Node],
        change: OptimizerChange | None = None,
        source: Node | None = None,
    ) -> Op:
        op = Op(op_type, list(inputs), list(outputs), attrs, self._next_index, origins, source, change)
        self._next_index += 1
        self.ops[op] = None
        self._order = None
        for name in (*inputs, *op.captures):
            self._connect(name, op)
        for name in outputs:
            if name:
                self.producers[name] = op
        return op

    def remove(self, op: Op, heir: Op | None = None) -> None:
        """`heir` does the node's work from here on."""
        del self.ops[op]
        self._order = None
        for name in (*op.inputs, *op.captures):
            self._disconnect(name, op)
        for name in op.outputs:
            if self.producers.get(name) is op:
                del self.producers[name]
        if heir is not None:
            heir.origins.extend(op.origins)

    def remove_if_unread(self, op: Op, heir: Op | None = None) -> None:
        if op in self.ops and not any(map(self.is_read, op.outputs)):
            self.remove(op, heir)

    def set_input(self, op: Op, index: int, tensor: str) -> None:
        op.inputs.extend([""] * (index + 1 - len(op.inputs)))
        self._disconnect(op.inputs[index], op)
        op.inputs[index] = tensor
        self._connect(tensor, op)
        self._order = None

    def set_output(self, op: Op, index: int, tensor: str) -> None:
        if self.producers.get(op.outputs[index]) is op:
            del self.producers[op.outputs[index]]
        op.outputs[index] = tensor
        self.producers[tensor] = op
        self._order = None

    def redirect(self, old: str, new: str, change: OptimizerChange) -> None:
        """Make the consumers of one tensor read another."""
        for consumer in self.consumers(old):
            touch(change, consumer)
            for index, name in enumerate(consumer.inputs):
                if name == old:
                    self.set_input(consumer, index, new)

    def bypass(self, op: Op, tensor: str, change: OptimizerChange) -> None:
        """Remove a node, whose consumers read `tensor` instead."""
        neighbour = self.producers.get(tensor)
        if neighbour is None and tensor not in self.constants:
            neighbour = next(iter(self._consumers.get(op.outputs[0], ())), None)
        self.redirect(op.outputs[0], tensor, change)
        self.remove(op, neighbour)

    def fuse(self, first: Op, second: Op) -> None:
        """Remove `second`, whose output `first` produces from here on."""
        self.remove(second, first)
        self.set_output(first, 0, second.outputs[0])

    def new_tensor(self, like: str, tensor_type: TensorType) -> str:
        stem = like.partition("/optimized_")[0][:64]
        while (name := f"{stem}/optimized_{self._next_name}") in self.types or name in self.producers:
            self._next_name += 1
        self.types[name] = tensor_type
        return name

    def new_constant(self, like: str, constant: Constant) -> str:
        name = self.new_tensor(like, constant.type)
        self.constants[name] = constant
        return name

    def derived(self, dtype: str, shape: Shape, compute: Callable[[], Array], operands: Iterable[Constant]) -> Constant:
        """A constant that is computed from others only when it is read, which `lint` seldom does."""
        depth = 1 + max((self._depths.get(operand, 0) for operand in operands), default=0)
        if depth > _MAX_LAZY_DEPTH:
            return Constant.of(compute())
        constant = Constant(dtype, shape, cache(compute))
        self._depths[constant] = depth
        return constant

    def _connect(self, tensor: str, op: Op) -> None:
        if tensor:
            consumers = self._consumers.setdefault(tensor, {})
            consumers[op] = consumers.get(op, 0) + 1

    def _disconnect(self, tensor: str, op: Op) -> None:
        if tensor:
            consumers = self._consumers[tensor]
            consumers[op] -= 1
            if not consumers[op]:
                del consumers[op]


def touch(change: OptimizerChange, *ops: Op | None) -> None:
    """Blame the change for what becomes of these nodes, unless an earlier one touched them."""
    for op in ops:
        if op is not None and op.change is None:
            op.change = change
