"""A model of ONNX Runtime's optimiser, which changes the graph before TI's provider sees it.

Only the basic level matters: the extended one runs after partitioning, on the nodes left to the CPU. The passes and
their order are those of 1.15 (`GenerateTransformers`). Left out are the fusions that cannot touch a node which TIDL
takes: of Not into Where, and of the arithmetic for a shape that stays dynamic.
"""

from collections.abc import Callable, Container

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.graph import Graph
from tidlcheck.importer.frontends.onnx.optimizer import constants, fusions, newer, no_ops, quantizers, transposes
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind, OptimizerChange
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph
from tidlcheck.target import Profile

__all__ = ["Kind", "Op", "OptimizerChange", "WorkingGraph", "optimize"]

_MAX_ROUNDS = 10
_OLDEST = (1, 7)
_WITH_TRANSPOSES = (1, 14)
"""Of the runtimes that TI has shipped, the first with the transpose optimiser and the other passes marked so."""
_NEWEST_MODELLED = (1, 15)

_NODE_RULES: tuple[tuple[tuple[int, int], tuple[str, ...], Callable[[WorkingGraph, Op], None]], ...] = (
    (_OLDEST, ("Identity",), no_ops.remove_identity),
    (_OLDEST, ("Slice",), no_ops.remove_slice),
    (_OLDEST, ("Dropout",), no_ops.remove_dropout),
    (_OLDEST, ("Expand",), no_ops.remove_expand),
    (_OLDEST, ("Cast",), no_ops.remove_cast),
    (_WITH_TRANSPOSES, ("Add", "Sub", "Mul", "Div"), no_ops.remove_neutral_arithmetic),
    (_WITH_TRANSPOSES, ("Div",), fusions.fuse_reciprocal),
    (_OLDEST, ("Relu",), fusions.fuse_relu_into_clip),
    (_WITH_TRANSPOSES, ("Gemm",), fusions.fuse_gemm_sum),
    (_WITH_TRANSPOSES, ("Gemm",), fusions.fuse_gemm_transposes),
    (_OLDEST, ("Conv",), fusions.fold_into_conv),
    (_WITH_TRANSPOSES, ("Relu", "Clip"), quantizers.drop_activation),
)
"""The first runtime that has the rule, the operators that it looks at, and the rule."""


def _apply_node_rules(work: WorkingGraph) -> None:
    rules: dict[str, list[Callable[[WorkingGraph, Op], None]]] = {}
    for since, op_types, rule in _NODE_RULES:
        if work.runtime >= since:
            for op_type in op_types:
                rules.setdefault(op_type, []).append(rule)
    for op in work.each(rules):
        for rule in rules[op.type]:
            if op in work.ops:
                rule(work, op)


_PASSES: tuple[tuple[tuple[int, int], Callable[[WorkingGraph], None]], ...] = (
    (_OLDEST, _apply_node_rules),
    (_WITH_TRANSPOSES, quantizers.merge_double_pairs),
    (_OLDEST, constants.merge_equal_nodes),
    (_OLDEST, constants.fold_constants),
    (_OLDEST, fusions.fuse_matmul_add),
    (_WITH_TRANSPOSES, quantizers.propagate_pairs),
    (_WITH_TRANSPOSES, transposes.optimize_transposes),
)


def optimize(
    graph: Graph, inferred: InferredShapes, profile: Profile, allowed: Container[OptimizerChange] | None = None
) -> WorkingGraph:
    """What the release's runtime makes of a valid graph. With `allowed`, the other changes are only recorded."""
    runtime = tuple(map(int, profile.release.versions.runtime.split(".")[:2]))
    work = WorkingGraph(graph, inferred, runtime, allowed)
    for _ in range(_MAX_ROUNDS):
        edits = work.edits
        for since, run_pass in _PASSES:
            if runtime >= since:
                run_pass(work)
        if work.edits == edits:
            break
    if runtime > _NEWEST_MODELLED:
        newer.record_newer_passes(work)
    return work
