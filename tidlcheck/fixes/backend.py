"""All that the one driver needs to know of a model format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.edit.base import BaseBuilder
from tidlcheck.fixes.rewrite import Rewrite
from tidlcheck.formats.output import write_bytes
from tidlcheck.graph import Format, Graph, Node
from tidlcheck.model_formats import MODEL_FORMATS

if TYPE_CHECKING:
    from tidlcheck.fixes.cache import AnalysisCache
    from tidlcheck.fixes.hints import CureFinder
    from tidlcheck.fixes.step import Step


class FormatBackend(ABC):
    """`tidlcheck.fixes.<format>.backend` holds one as BACKEND. Its runtime is `tidlcheck.runtimes.<format>`."""

    builder: type[BaseBuilder]
    cure_finder: type["CureFinder"]
    steps: Sequence["Step"]
    """The tidying, in the order in which it runs."""
    stores_shapes = True
    """Whether a file records the shapes of inner tensors."""

    @abstractmethod
    def rewrites(self) -> Sequence[Rewrite]: ...

    @abstractmethod
    def infer_shapes(self, graph: Graph, analyses: "AnalysisCache") -> InferredShapes:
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
def backend_for(format: Format) -> FormatBackend:
    return MODEL_FORMATS[format].fix_backend()
