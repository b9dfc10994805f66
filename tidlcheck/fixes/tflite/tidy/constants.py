"""Storing what a TFLite model computes from constants."""

import dataclasses

from tidlcheck.edit.apply import pruned
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import Graph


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
