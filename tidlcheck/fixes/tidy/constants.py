"""Constants stored directly, which is the only way that TIDL reads them."""

import dataclasses

from tidlcheck.analysis.shapes import sweep
from tidlcheck.edit.apply import pruned
from tidlcheck.errors import ModelError
from tidlcheck.fixes.bench import Bench
from tidlcheck.fixes.tidy.step import Rebuilt, step
from tidlcheck.graph import Graph

_GROWTH_BYTES = 256 * 2**20
"""How much folding may add, on top of doubling the weights, which float16 ones cast to float32 do."""


@step("store-constants")
def store_constants(graph: Graph, bench: Bench) -> Rebuilt | None:
    """Store constants as initializers, not as Constant nodes or graph inputs."""
    moved = [node.label for node in graph.nodes if node.output in graph.constants]
    if not moved and not graph.listed_constants:
        return None
    nodes = tuple(node for node in graph.nodes if node.output not in graph.constants)
    stored = dataclasses.replace(graph, nodes=nodes, listed_constants=frozenset())
    return Rebuilt(stored, moved + sorted(graph.listed_constants))


@step("fold-constants")
def fold_constants(graph: Graph, bench: Bench) -> Rebuilt | None:
    """Store what is computed from constants and fixed shapes, such as slopes, weights and sizes."""
    found = bench.sweep(graph)
    if found.too_large:
        budget = _GROWTH_BYTES + sum(constant.nbytes for constant in graph.constants.values())
        found = sweep(graph, budget, bench.inferrer(graph))
    for node, size in found.too_large.items():
        raise ModelError(
            f"{node.op} node {node.label!r} would fold to a constant of {size / 2**30:.3g} GB, which is too large; "
            "shrink it, or leave it with --skip fold-constants"
        )
    folded = {node for node in graph.nodes if node.output in found.values and node.output not in graph.constants}
    if not folded:
        return None
    nodes = tuple(node for node in graph.nodes if node not in folded)
    labels = [node.label for node in graph.nodes if node in folded]
    return Rebuilt(pruned(dataclasses.replace(graph, nodes=nodes, constants=found.values)), labels)
