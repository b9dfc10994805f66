"""The order of the nodes in the file, which decides where TIDL ends a subgraph."""

import dataclasses
from collections.abc import Collection

from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import Graph, Node


@step("cpu-inputs-first")
def cpu_inputs_first(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Put first the nodes that prepare an input on the CPU, where they would end a subgraph on another branch."""
    if not analyses.profile.is_osrt or len(graph.inputs) < 2:
        return None
    subgraphs = analyses.predict(graph).subgraphs
    offloaded = {node.output for nodes in subgraphs for node in nodes}
    preparing = _ahead_of_the_accelerator(graph, offloaded)
    if not subgraphs or not preparing:
        return None
    nodes = _reordered(graph, preparing)
    if nodes == graph.nodes:
        return None
    ordered = dataclasses.replace(graph, nodes=nodes)
    if _cost(ordered, analyses) >= _cost(graph, analyses):
        return None
    return Rebuilt(ordered, [node.label for node in preparing])


def _ahead_of_the_accelerator(graph: Graph, offloaded: Collection[str]) -> dict[Node, None]:
    """The CPU's nodes that read nothing from the accelerator, in their order."""
    preparing: dict[Node, None] = {}
    for node in graph.nodes:
        if node.output not in offloaded and all(other in preparing for other in _producers(graph, node)):
            preparing[node] = None
    return preparing


def _reordered(graph: Graph, preparing: Collection[Node]) -> tuple[Node, ...]:
    """An order in which TIDL meets the preparing nodes first, with ONNX Runtime's optimiser off and on.

    TIDL starts at the first node that reads only inputs, so such preparing nodes go to the front. The optimiser sorts
    the nodes anew, and then begins with the branch that ends last in the file, so the other preparing nodes go as far
    back as they can.
    """
    ordered = dict.fromkeys(node for node in preparing if not _producers(graph, node))
    for node in graph.nodes:
        if node in preparing:
            continue
        needed: set[Node] = set()
        pending = [node]
        while pending:
            for producer in _producers(graph, pending.pop()):
                if producer not in ordered and producer not in needed:
                    needed.add(producer)
                    pending.append(producer)
        if needed:
            ordered.update(dict.fromkeys(other for other in preparing if other in needed))
        ordered[node] = None
    ordered.update(dict.fromkeys(preparing))
    return tuple(ordered)


def _producers(graph: Graph, node: Node) -> list[Node]:
    return [graph.producers[name] for name in node.reads if name in graph.producers]


def _cost(graph: Graph, analyses: AnalysisCache) -> tuple[int, bool]:
    """The subgraphs with the optimiser off, and whether it is worse on."""
    return len(analyses.predict(graph).subgraphs), analyses.judge_written(graph).optimizer_level == "off"
