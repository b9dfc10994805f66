"""All that the one driver needs to know of a model format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidlcheck.analysis.shapes import Sweep
from tidlcheck.edit.draft import Draft
from tidlcheck.fixes.rewrite import Rewrite
from tidlcheck.formats.output import write_bytes
from tidlcheck.graph import Format, Graph, Node

if TYPE_CHECKING:
    from tidlcheck.fixes.bench import Bench
    from tidlcheck.fixes.hints import Hinter
    from tidlcheck.fixes.tidy.step import Step


class Kit(ABC):
    """`tidlcheck.fixes.kits.<format>` holds one as KIT. The format's runtime is `tidlcheck.runtimes.<format>`."""

    builder: type[Draft]
    hinter: type["Hinter"]
    steps: Sequence["Step"]
    """The tidying, in the order in which it runs."""
    stores_shapes = True
    """Whether a file records the shapes of inner tensors."""

    @abstractmethod
    def rewrites(self) -> Sequence[Rewrite]: ...

    @abstractmethod
    def sweep(self, graph: Graph, bench: "Bench") -> Sweep:
        """The true types, worked out from the inputs."""

    @abstractmethod
    def copy(self, graph: Graph, source: str, target: str) -> Node:
        """A node that gives `target`, an output of the graph, the value of `source`."""

    @abstractmethod
    def model(self, graph: Graph) -> Any:
        """What `FixResult.model` is: unless `save` is overridden, the bytes of the file."""

    def admit(self, graph: Graph) -> None:
        """Raises ModelError for a model that can be linted, and not fixed."""
        return

    def as_written(self, graph: Graph) -> Graph:
        """The graph as a reader of the written file would find it."""
        return graph

    def save(self, graph: Graph, path: Path, protected: Iterable[str], *, force: bool = False) -> None:
        write_bytes(path, self.model(graph), protected, force=force)


@cache
def kit_for(format: Format) -> Kit:
    """By name, so that only the format in use is imported."""
    kit: Kit = import_module(f"tidlcheck.fixes.kits.{format}").KIT
    return kit
