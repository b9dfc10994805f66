"""Building and applying one batch of edits, so that a faulty rewrite costs only itself."""

from bisect import bisect_left

from tidlcheck.analysis.shapes import contradicts
from tidlcheck.edit.apply import apply_edits
from tidlcheck.edit.base import Edit, EditContext
from tidlcheck.errors import ModelError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.record import AppliedFix, Skip, Stage, one_line
from tidlcheck.fixes.rewrite import AnyBuild
from tidlcheck.graph import UNKNOWN, Graph, Node, TensorType, format_shape


class BrokenEdit(Exception):
    """The edit would leave a graph that is invalid, or has other types."""


class Batch:
    def __init__(self, graph: Graph, analyses: AnalysisCache) -> None:
        self.uses: list[AppliedFix] = []
        self._graph = graph
        self._bench = analyses
        self._workshop = EditContext(graph, analyses.types(graph))
        self._workshop.inferrer = analyses.inferrer(graph)
        self._removed: set[Node] = set()

    def build(self, anchor: Node, build: AnyBuild) -> Edit:
        """Raises whatever the rewrite does, or BrokenEdit."""
        builder = backend_for(self._graph.format).builder(self._workshop, anchor)
        build(builder)
        for old, new in builder.edit.aliases.items():
            _require_same_type(old, self._workshop.types.get(old, UNKNOWN), builder.type_of(new))
        if not builder.edit.removed:
            raise BrokenEdit("it changes no node")
        return builder.edit

    def is_free(self, node: Node) -> bool:
        return node not in self._removed

    def add(self, use: AppliedFix) -> None:
        """An edit that removes the same node as an earlier one is dropped: the next round finds it again."""
        if use.edit is not None and self._removed.isdisjoint(use.edit.removed) and self._keeps_denied(use.edit):
            self._removed.update(use.edit.removed)
            self.uses.append(use)

    def _keeps_denied(self, edit: Edit) -> bool:
        """The user's deny list goes by name, and would silently stop holding for a node that was replaced."""
        gone = {node.name for node in edit.removed} - {node.name for node in edit.added}
        return gone.isdisjoint(self._bench.profile.options.deny_nodes)

    def apply(self) -> tuple[Stage | None, Skip | None]:
        """The edits up to the first that breaks the graph, and why that one is left out."""
        uses, skip = self.uses, None
        result = self._attempt(len(uses))
        if isinstance(result, str):
            count = bisect_left(range(1, len(uses)), True, key=lambda n: isinstance(self._attempt(n), str))
            skip = uses[count].skipped("error", str(self._attempt(count + 1)))
            uses, result = uses[:count], self._attempt(count)
        return (Stage(self._graph, result, tuple(uses)) if uses and isinstance(result, Graph) else None), skip

    def _attempt(self, count: int) -> Graph | str:
        if not count:
            return self._graph
        try:
            after = apply_edits(
                self._graph, [use.edit for use in self.uses[:count] if use.edit], backend_for(self._graph.format).copy
            )
            require_sound(self._graph, after, self._bench)
        except (BrokenEdit, ModelError, ValueError) as error:
            return one_line(error)
        return after


def require_sound(before: Graph, after: Graph, analyses: AnalysisCache, *, same_outputs: bool = True) -> None:
    defined = {*after.inputs, *after.constants, *after.producers}
    for name in (*after.outputs, *(name for node in after.nodes for name in node.reads)):
        if name not in defined:
            raise BrokenEdit(f"it leaves the tensor {name!r} undefined")
    if len(after.producers) != sum(bool(name) for node in after.nodes for name in node.outputs):
        raise BrokenEdit("it defines a tensor twice")
    types = analyses.types(before)
    found = analyses.infer_shapes(after)
    for node, fault in found.invalid.items():
        raise BrokenEdit(f"it leaves an invalid {node.op} node {node.label!r}: {fault}")
    for name in after.outputs if same_outputs else ():
        _require_same_type(name, types.get(name, UNKNOWN), found.types.get(name, UNKNOWN))


def _require_same_type(name: str, old: TensorType, new: TensorType) -> None:
    if contradicts(old, new):
        raise BrokenEdit(
            f"it turns {name!r} from {old.dtype} {format_shape(old.dims)} into {new.dtype} {format_shape(new.dims)}"
        )
