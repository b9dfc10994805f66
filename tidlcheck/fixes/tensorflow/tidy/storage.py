"""A plain graph, with its constants stored where TIDL looks for them."""

import dataclasses
from functools import partial

import msgspec

from tidlcheck.analysis.tensorflow import infer_shapes
from tidlcheck.edit.apply import pruned
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.onnx.tidy.constants import folded
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.formats.tensorflow.tensors import (
    VALUE_FIELDS,
    constant_from_proto,
    constant_to_proto,
    is_axis,
    is_listed,
    is_packed,
)
from tidlcheck.graph import Constant, Graph


@step("plain-graph")
def plain_graph(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Write one binary GraphDef, without function calls and control edges."""
    controlled = [node.label for node in graph.nodes if node.captures]
    if not controlled and not graph.native.obstacles:
        return None
    nodes = tuple(msgspec.structs.replace(node, captures=()) for node in graph.nodes)
    source = dataclasses.replace(graph.native, obstacles=())
    return Rebuilt(pruned(dataclasses.replace(graph, nodes=nodes, native=source)), controlled)


@step("fold-constants")
def fold_constants(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Store what is computed from constants and fixed shapes, such as slopes, weights and sizes."""
    return folded(graph, analyses.infer_shapes(graph), partial(infer_shapes, graph))


@step("pack-constants")
def pack_constants(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Store weights in tensor_content and axes in int_val, where TIDL reads them."""
    moved = {
        name: constant_from_proto(constant_to_proto(constant, name, repack=True))
        for name, constant in graph.constants.items()
        if _is_misplaced(constant)
    }
    return Rebuilt(dataclasses.replace(graph, constants={**graph.constants, **moved}), list(moved)) if moved else None


def _is_misplaced(constant: Constant) -> bool:
    is_found = is_listed(constant) if is_axis(constant) else is_packed(constant)
    return not is_found and constant.size > 0 and constant.dtype in VALUE_FIELDS
