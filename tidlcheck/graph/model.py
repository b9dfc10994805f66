"""The graph and its nodes. Both are immutable, so an edited graph shares all that did not change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, Literal, TypeAlias, TypeVar, cast, get_args

import msgspec

from tidlcheck.graph.tensors import Constant, Types

T = TypeVar("T")

Format: TypeAlias = Literal["onnx", "tflite", "tensorflow"]
FORMATS: tuple[Format, ...] = get_args(Format)


class Node(msgspec.Struct, frozen=True, eq=False):
    """One operator, under its format's own name. An omitted optional input or output is the empty name."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = {}
    """Only those written in the file, as numbers, text, tuples, Constants, or native nested graphs."""
    domain: str = ""
    captures: tuple[str, ...] = ()
    """Tensors that the node's nested graphs read from outside."""
    native: Any = None
    """The format's own message. Writers take the attributes from it, and names and wiring from this node."""

    @property
    def output(self) -> str:
        """The first output: the node's identity, since names may be empty or repeated."""
        for name in self.outputs:
            if name:
                return name
        return ""

    @property
    def label(self) -> str:
        """What the user calls this node."""
        return self.name or self.output

    @property
    def reads(self) -> tuple[str, ...]:
        names = self.inputs + self.captures
        return tuple(filter(None, names)) if "" in names else names

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    """In topological order, which is the file's order wherever that is one."""
    inputs: tuple[str, ...]
    """The inputs that a caller must feed."""
    outputs: tuple[str, ...]
    constants: Mapping[str, Constant]
    """Initializers, and the outputs of Constant nodes."""
    stored: Types
    """Types as the file records them, for inputs, outputs and inner tensors."""
    opsets: Mapping[str, int] = field(default_factory=dict)
    """Version by domain, in the file's order. The standard domain is ""."""
    ir_version: int = 0
    listed_constants: frozenset[str] = frozenset()
    """Initializers that the file also lists as inputs."""
    functions: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    """Local functions by (domain, name), as native messages."""
    was_sorted: bool = True
    native: Any = None
    """The format's own model, from which writers take the metadata."""
    format: Format = "onnx"
    new_names: Mapping[str, str] = field(default_factory=dict)
    """Tensors that were only renamed, by their names in `native`."""
    new_metadata: Mapping[str, str] = field(default_factory=dict)
    """Entries of the model's metadata that take the place of those in `native`. An empty one removes its key."""

    @cached_property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def _readers(self) -> Mapping[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def output_set(self) -> frozenset[str]:
        return frozenset(self.outputs)

    def readers(self, tensor: str) -> Sequence[Node]:
        """The nodes that read a tensor, each once, in node order."""
        return self._readers.get(tensor, ())

    def sole_reader(self, tensor: str) -> Node | None:
        """The one node that reads a tensor which is not a graph output."""
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and tensor not in self.output_set else None

    @cached_property
    def live_nodes(self) -> tuple[Node, ...]:
        """The nodes on which an output depends."""
        needed = set(self.outputs)
        live = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(node.reads)
        return tuple(reversed(live))

    @cached_property
    def analyses(self) -> dict[object, object]:
        """What `once_per_graph` has worked out."""
        return {}


def once_per_graph(analysis: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """Keep an analysis's result for as long as its graph lives."""

    @wraps(analysis)
    def remembered(graph: Graph) -> T:
        if analysis not in graph.analyses:
            graph.analyses[analysis] = analysis(graph)
        return cast("T", graph.analyses[analysis])

    return remembered
