"""The order of the nodes in the file, which decides where TIDL ends a subgraph."""

import dataclasses

from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import Graph


@step("cpu-inputs-first")
def cpu_inputs_first(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Put first the nodes that prepare an input on the CPU, where they would end a subgraph on another branch."""
    if not analyses.profile.is_osrt or len(graph.inputs) < 2:
        return None
    subgraphs = analyses.predict(graph).subgraphs
    if len(subgraphs) < 2:
        return None
    offloaded = {node.output for nodes in subgraphs for node in nodes}
    first = [
        node for node in graph.nodes if node.output not in offloaded and graph.producers.keys().isdisjoint(node.reads)
    ]
    nodes = (*first, *(node for node in graph.nodes if node not in first))
    if nodes == graph.nodes:
        return None
    ordered = dataclasses.replace(graph, nodes=nodes)
    if len(analyses.predict(ordered).subgraphs) >= len(subgraphs):
        return None
    return Rebuilt(ordered, [node.label for node in first])
