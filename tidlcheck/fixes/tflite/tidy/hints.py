"""Which findings the tidying of a TFLite model cures."""

from collections.abc import Mapping

from tidlcheck.analysis.tflite.inference import SIZING_INPUTS
from tidlcheck.findings import Finding
from tidlcheck.fixes.cure_finder import CureFinder
from tidlcheck.graph import Constant, Node

_ALWAYS_CURED_BY = {"unsorted-nodes": "sort-nodes", "external-data": "inline-data"}


class TfliteCureFinder(CureFinder):
    """Adds the cures that the steps of this package make."""

    @property
    def _values(self) -> Mapping[str, Constant]:
        return self._prediction.context.inferred.values

    def _of_the_graph(self, found: Finding) -> str | None:
        return _ALWAYS_CURED_BY.get(found.name) or super()._of_the_graph(found)

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        if node.output in self._values:
            return "fold-constants"
        if found.name in ("computed-parameter", "dynamic-tensor"):
            parameters = map(node.input, SIZING_INPUTS.get(node.op, range(1, len(node.inputs))))
            computed = [name for name in parameters if name and name not in self._graph.constants]
            if computed and all(name in self._values for name in computed):
                return "fold-constants"
        return super()._of_the_node(found, node)
