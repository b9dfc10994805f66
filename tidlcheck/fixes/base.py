"""What a model format must supply to be fixed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tidlcheck.edit.base import BaseBuilder
from tidlcheck.fixes.catalogue import Catalogue
from tidlcheck.fixes.cure_finder import CureFinder
from tidlcheck.fixes.rewrite import Rewrite
from tidlcheck.fixes.step import Step
from tidlcheck.formats.output import write_bytes
from tidlcheck.graph import Graph, Node


class FormatBackend(ABC):
    """All that the one driver needs to know of a model format: its steps and rewrites, and how it is written."""

    builder: type[BaseBuilder]
    catalogue: Catalogue
    cure_finder: type[CureFinder]
    stores_shapes = True
    """Whether a file records the shapes of inner tensors."""

    @property
    @abstractmethod
    def steps(self) -> Sequence[Step]:
        """The tidying, in the order in which it runs."""

    def rewrites(self) -> Sequence[Rewrite]:
        """In the order in which they are tried."""
        return self.catalogue.rewrites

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
