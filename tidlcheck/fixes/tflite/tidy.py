"""What is done to every TFLite graph, and the findings that this cures."""

import dataclasses

from tidlcheck.analysis.tflite.inference import SIZING_INPUTS
from tidlcheck.edit.apply import pruned
from tidlcheck.findings import Finding
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.hints import CureFinder
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile


@step("fold-constants")
def fold_constants(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Store float16 weights as float32, and the sizes that are computed from fixed shapes."""
    values = analyses.infer_shapes(graph).values
    folded = {name: values[name] for name in graph.producers if name in values and name not in graph.output_set}
    if not folded:
        return None
    nodes = tuple(node for node in graph.nodes if node.output not in folded)
    return Rebuilt(
        pruned(dataclasses.replace(graph, nodes=nodes, constants={**graph.constants, **folded})), list(folded)
    )


STEPS = (fold_constants,)
_ALWAYS_CURED_BY = {"unsorted-nodes": "sort-nodes", "external-data": "inline-data"}


class TfliteHinter(CureFinder):
    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile) -> None:
        super().__init__(graph, prediction, profile)
        self._values = prediction.context.inferred.values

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
