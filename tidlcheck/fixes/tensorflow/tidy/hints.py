"""Which findings the tidying of a TensorFlow graph cures."""

from functools import cached_property

from tidlcheck.analysis.tensorflow.affines import OPERATORS
from tidlcheck.analysis.tensorflow.values import FOLDED
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.cure_finder import CureFinder
from tidlcheck.fixes.tensorflow.tidy.folds import plan_pad_fold
from tidlcheck.fixes.tensorflow.tidy.no_ops import handed_on
from tidlcheck.fixes.tensorflow.tidy.transposes import meets_its_inverse
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.tensorflow import CONVOLUTIONS

_CURED_BY = {"graph-form": "plain-graph", "unread-constant": "remove-dead-nodes", "unpacked-constant": "pack-constants"}
_MAX_RUN = 16
_CONTROL_FLOW = frozenset({"Switch", "RefSwitch", "Merge", "RefMerge", "Enter", "RefEnter", "NextIteration"})


def why_unfixable(graph: Graph) -> str | None:
    if graph.native.freeze:
        return f"it has variables, whose values are not in the graph; freeze it first: {graph.native.freeze}"
    if node := next((node for node in graph.nodes if node.op in _CONTROL_FLOW), None):
        return f"it has a loop or a branch, at {node.op} node {node.label!r}; TIDL has neither, so export it without"
    return None


class TensorFlowCureFinder(CureFinder):
    """Adds the cures that the steps of this package make."""

    def cure(self, found: Finding) -> tuple[str, Safety] | None:
        return super().cure(found) if self._is_fixable else None

    def _of_the_graph(self, found: Finding) -> str | None:
        return _CURED_BY.get(found.name) or super()._of_the_graph(found)

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        site = Site(self._graph, node, self._types)
        if node.op == "NoOp" or (found.name == "operand-count" and node.captures):
            return "plain-graph"
        if name := super()._of_the_node(found, node):
            return name
        computed = [name for name in node.inputs[1:] if name not in self._graph.constants]
        is_about_parameters = found.name in ("computed-parameter", "guessed-size") and computed
        if node.output in self._foldable or (is_about_parameters and self._foldable.issuperset(computed)):
            return "fold-constants"
        if handed_on(site):
            return "remove-no-ops"
        if found.name == "bypassed-operator" and meets_its_inverse(site):
            return "cancel-transposes"
        if found.effect == "fails" and self._scales_weights(site):
            return "fold-batch-norm"
        readers = self._graph.readers(node.output) if node.op == "Pad" else ()
        return "fold-pad" if readers and all(plan_pad_fold(site.at(reader)) for reader in readers) else None

    def _scales_weights(self, site: Site) -> bool:
        """Whether a run of per-channel arithmetic leads back to weights. Its constants may be yet to be folded."""
        for _ in range(_MAX_RUN):
            variables = [name for name in site.node.inputs if name not in self._foldable]
            shapes = [site.type_of(name).shape for name in site.node.inputs if name in self._foldable]
            per_channel = all(shape is not None and set(shape[:-1]) <= {1} for shape in shapes)
            before = self._graph.producers.get(variables[0]) if len(variables) == 1 else None
            is_affine = site.node.op in OPERATORS and per_channel and not site.attr("is_training")
            if before is None or not is_affine or not self._graph.sole_reader(before.output):
                return False
            if before.op in (*CONVOLUTIONS, "MatMul"):
                return before.input(1) in self._foldable
            site = site.at(before)
        return False

    @cached_property
    def _is_fixable(self) -> bool:
        return why_unfixable(self._graph) is None

    @cached_property
    def _foldable(self) -> set[str]:
        """The constants, and what would become one."""
        found = set(self._graph.constants)
        for node in self._graph.nodes:
            is_measure = node.op in ("Shape", "Size") and Site(self._graph, node, self._types).shape() is not None
            if is_measure or (node.op in FOLDED and found.issuperset(node.inputs)):
                found.add(node.output)
        return found
