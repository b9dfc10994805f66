"""Constants stored directly, which is the only way that TIDL reads them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from tidlcheck.analysis.evaluate import evaluate, is_foldable
from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.edit.apply import pruned
from tidlcheck.errors import ModelError, Option
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import Constant, Graph, Node, TensorType, Types
from tidlcheck.runtimes.errors import CannotRun

_SPARE_BYTES = 256 * 2**20
"""How much folding may make beyond twice the weights, which is what float16 ones take when cast to float32."""
_RUNTIME_TYPES = ("float32", "int64")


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
    return fold_without_runtime(graph, analyses) or _fold_in_runtime(graph, analyses)


def fold_without_runtime(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Fold the nodes that tidlcheck can compute by itself."""
    return folded(
        graph, analyses.infer_shapes(graph), lambda budget: infer_shapes(graph, budget, analyses.inferrer(graph))
    )


def _fold_in_runtime(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Fold the rest, such as pools, in ONNX Runtime. TIDL cannot import a model in which they are left."""
    types = analyses.types(graph)
    if not any(
        node.output not in graph.constants and is_foldable(node, types, graph.constants) for node in graph.nodes
    ):
        return None

    def sweep_within(budget: int | None) -> InferredShapes:
        return infer_shapes(graph, budget, analyses.inferrer(graph), _evaluate_or_run)

    return folded(graph, sweep_within(None), sweep_within)


def _evaluate_or_run(
    graph: Graph, node: Node, types: Types, values: Mapping[str, Constant], results: Sequence[TensorType]
) -> list[Constant] | None:
    computed = evaluate(graph, node, types, values, results)
    if computed is not None or any(result.dtype not in _RUNTIME_TYPES for result in results):
        return computed
    if not all(node.outputs) or not all(name in values for name in node.reads):
        return None
    from tidlcheck.runtimes.session import loadable, open_session

    operands = {name: values[name] for name in node.reads}
    stored = dict(zip(node.outputs, results, strict=True))
    alone = Graph((node,), (), node.outputs, operands, stored, graph.opsets, graph.ir_version, native=graph.native)
    try:
        outputs = open_session(loadable(alone)).run({})
    except CannotRun:
        return None
    return [Constant.of(outputs[name]) for name in node.outputs]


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
