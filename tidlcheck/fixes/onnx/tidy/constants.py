"""Constants stored directly, which is the only way that TIDL reads them."""

import dataclasses
from collections.abc import Callable

from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.edit.apply import pruned
from tidlcheck.errors import ModelError, Option
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import Constant, Graph

_SPARE_BYTES = 256 * 2**20
"""How much folding may make beyond twice the weights, which is what float16 ones take when cast to float32."""


@step("store-constants")
def store_constants(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Store constants as dense initializers, not as Constant nodes, graph inputs or sparse tensors."""
    moved = [node.label for node in graph.nodes if node.output in graph.constants]
    dense = {
        name: Constant(constant.dtype, constant.shape, constant.value)
        for name, constant in graph.constants.items()
        if is_sparse(constant)
    }
    if not moved and not dense and not graph.listed_constants:
        return None
    nodes = tuple(node for node in graph.nodes if node.output not in graph.constants)
    stored = dataclasses.replace(
        graph, nodes=nodes, constants={**graph.constants, **dense}, listed_constants=frozenset()
    )
    return Rebuilt(stored, moved + sorted(graph.listed_constants | dense.keys()))


@step("fold-constants")
def fold_constants(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Store what is computed from constants and fixed shapes, such as slopes, weights and sizes."""
    return folded(
        graph, analyses.infer_shapes(graph), lambda budget: infer_shapes(graph, budget, analyses.inferrer(graph))
    )


def folded(graph: Graph, found: InferredShapes, sweep_within: Callable[[int], InferredShapes]) -> Rebuilt | None:
    """`found` folds only what is small, and `sweep_within` all that fits in so many bytes."""
    if found.too_large:
        budget = _SPARE_BYTES + 2 * sum(constant.nbytes for constant in graph.constants.values())
        found = sweep_within(budget)
    if found.too_large:
        node, size = next(iter(found.too_large)), sum(found.too_large.values())
        others = f" and {len(found.too_large) - 1} more" if len(found.too_large) > 1 else ""
        raise ModelError(
            f"{node.op} node {node.label!r}{others} would fold to {size / 2**30:,.1f} GB of constants, which is too "
            "large; shrink them, or leave them with ",
            Option("skip"),
            " fold-constants",
        )
    nodes = tuple(node for node in graph.nodes if node.output not in found.values or node.output in graph.constants)
    if len(nodes) == len(graph.nodes):
        return None
    result = pruned(dataclasses.replace(graph, nodes=nodes, constants=found.values))
    return Rebuilt(result, [node.label for node in graph.nodes if node.output not in result.producers])
