"""What a part must not give away."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tidlcheck.errors import ModelError
from tidlcheck.graph import Graph
from tidlcheck.parts.weights import Drawer


@dataclass
class Disguise:
    """What the writer of each format is to hide, and its notes on what that cost."""

    names: Mapping[str, str] | None = None
    """With these, the tensors take new names, and all other text goes."""
    drawer: Drawer | None = None
    """With this, the numbers outside the graph's constants are drawn anew too."""
    notes: list[str] = field(default_factory=list)
    _operators: dict[str, str] = field(default_factory=dict)

    @property
    def hides_anything(self) -> bool:
        return self.names is not None or self.drawer is not None

    def custom_operator(self, op: str) -> str:
        """The name to write for an operator that is not a standard one. Its attributes may hold anything, and go."""
        if op not in self._operators:
            self._operators[op] = op if self.names is None else f"Custom{len(self._operators)}"
            self.notes.append(f"the custom operator {op!r} is written as {self._operators[op]!r}, without attributes")
        return self._operators[op]


def would_stay(op: str, label: str, what: str) -> ModelError:
    return ModelError(f"{op} node {label!r} holds {what}, which would stay; cut the part without it")


def neutral_names(graph: Graph) -> dict[str, str]:
    """For each tensor, a name that says only what kind it is."""
    names: dict[str, str] = {}
    kinds = {"input": graph.inputs, "output": graph.outputs, "c": graph.constants, "t": graph.producers}
    for stem, members in kinds.items():
        unnamed = [name for name in dict.fromkeys(members) if name not in names]
        names.update({name: f"{stem}{at}" for at, name in enumerate(unnamed)})
    return names


def neutral_texts(count: int) -> list[bytes]:
    """In place of class labels and their like."""
    return [f"text{at}".encode() for at in range(count)]
