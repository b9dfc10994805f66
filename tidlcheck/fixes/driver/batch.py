"""Building and applying one batch of edits, so that a faulty rewrite costs only itself."""

from bisect import bisect_left

from tidlcheck.analysis.shapes import contradicts
from tidlcheck.edit.apply import apply_edits
from tidlcheck.edit.base import Edit, EditContext
from tidlcheck.errors import ModelError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.record import AppliedFix, FixStage, Skip
from tidlcheck.fixes.rewrite import AnyBuild, one_line
from tidlcheck.graph import UNKNOWN, Graph, Node, TensorType, format_shape


class BrokenEdit(Exception):
    """The edit would leave a graph that is invalid, or has other types."""


class Batch:
    """Edits of one graph that replace different nodes, and so can be applied together."""

    def __init__(self, graph: Graph, analyses: AnalysisCache) -> None:
        self.fixes: list[AppliedFix] = []
        self._graph = graph
        self._analyses = analyses
        self._context = EditContext(graph, analyses.types(graph))
        self._context.inferrer = analyses.inferrer(graph)
        self._removed: set[Node] = set()

    def build(self, anchor: Node, build: AnyBuild) -> Edit:
        """Raises whatever the rewrite does, or BrokenEdit."""
        builder = backend_for(self._graph.format).builder(self._context, anchor)
        build(builder)
        for old, new in builder.edit.aliases.items():
            _require_same_type(old, self._context.types.get(old, UNKNOWN), builder.type_of(new))
        if not builder.edit.removed:
            raise BrokenEdit("it changes no node")
        return builder.edit

    def is_free(self, node: Node) -> bool:
        return node not in self._removed

    def add(self, fix: AppliedFix) -> None:
        """An edit that removes the same node as an earlier one is dropped: the next round finds it again."""
        if fix.edit is None or not self._removed.isdisjoint(fix.edit.removed):
            return
        if self._keeps_denied(fix.edit):
            self._removed.update(fix.edit.removed)
            self.fixes.append(fix)

    def _keeps_denied(self, edit: Edit) -> bool:
        """The user's deny list goes by name, and would silently stop holding for a node that was replaced."""
        gone = {node.name for node in edit.removed} - {node.name for node in edit.added}
        return gone.isdisjoint(self._analyses.profile.options.deny_nodes)

    def apply(self) -> tuple[FixStage | None, Skip | None]:
        """The edits up to the first that breaks the graph, and why that one is left out."""
        try:
            return self._stage(len(self.fixes)), None
        except BrokenEdit:
            sound = bisect_left(range(1, len(self.fixes)), True, key=lambda count: bool(self._breakage(count)))
            return self._stage(sound), self.fixes[sound].skipped("error", self._breakage(sound + 1))

    def _stage(self, count: int) -> FixStage | None:
        """The result of the first `count` edits. Raises BrokenEdit."""
        fixes = tuple(self.fixes[:count])
        if not fixes:
            return None
        edits = [fix.edit for fix in fixes if fix.edit]
        try:
            after = apply_edits(self._graph, edits, backend_for(self._graph.format).copy)
            require_sound(self._graph, after, self._analyses)
        except (ModelError, ValueError) as error:
            raise BrokenEdit(one_line(error)) from error
        return FixStage(self._graph, after, fixes)

    def _breakage(self, count: int) -> str:
        """What is wrong with the result of the first `count` edits; empty if nothing is."""
        try:
            self._stage(count)
        except BrokenEdit as error:
            return one_line(error)
        return ""


def require_sound(before: Graph, after: Graph, analyses: AnalysisCache, *, same_outputs: bool = True) -> None:
    """Raises BrokenEdit unless `after` is a valid graph, with outputs of the types that they had."""
    defined = {*after.inputs, *after.constants, *after.producers}
    for name in (*after.outputs, *(name for node in after.nodes for name in node.reads)):
        if name not in defined:
            raise BrokenEdit(f"it leaves the tensor {name!r} undefined")
    if len(after.producers) != sum(bool(name) for node in after.nodes for name in node.outputs):
        raise BrokenEdit("it defines a tensor twice")
    types = analyses.types(before)
    inferred = analyses.infer_shapes(after)
    if inferred.invalid:
        node, fault = next(iter(inferred.invalid.items()))
        raise BrokenEdit(f"it leaves an invalid {node.op} node {node.label!r}: {fault}")
    if same_outputs:
        for name in after.outputs:
            _require_same_type(name, types.get(name, UNKNOWN), inferred.types.get(name, UNKNOWN))


def _require_same_type(name: str, old: TensorType, new: TensorType) -> None:
    if contradicts(old, new):
        raise BrokenEdit(
            f"it turns {name!r} from {old.dtype} {format_shape(old.dims)} into {new.dtype} {format_shape(new.dims)}"
        )
