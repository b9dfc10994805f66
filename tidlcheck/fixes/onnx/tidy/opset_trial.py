"""How far `fix` can lower a model's opset, found by lowering a sample that has one node of each kind."""

import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from tidlcheck.analysis.shapes import SHAPE_ARITHMETIC_BYTES, InferredShapes
from tidlcheck.errors import ModelError
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.onnx.tidy.constants import fold_without_runtime, store_constants
from tidlcheck.fixes.onnx.tidy.versions import expand_new_operators, further_lowered
from tidlcheck.fixes.rewrite import Declined
from tidlcheck.fixes.step import Rebuilt
from tidlcheck.formats.onnx.nodes import has_nested_graphs
from tidlcheck.graph import UNKNOWN, Graph, Node
from tidlcheck.target import Profile


@dataclass(frozen=True)
class OpsetTrial:
    """The opset that was reached."""

    opset: int
    obstacle: str = ""
    """What keeps it from going lower, where it should."""


def try_lowering(graph: Graph, nodes: Iterable[Node], inferred: InferredShapes, profile: Profile) -> OpsetTrial:
    """`nodes` are those that will be left when the opset is lowered. No weights are read."""
    analyses = AnalysisCache(profile)
    sample = _sample(graph, nodes, inferred)
    try:
        for work in (expand_new_operators.work, store_constants.work, fold_without_runtime):
            result = work(sample, analyses)
            if not isinstance(result, Rebuilt):
                break
            sample = result.graph
        if analyses.infer_shapes(sample).invalid:
            return OpsetTrial(graph.opset)
        while lowered := further_lowered(sample, analyses):
            sample = lowered.graph
    except (Declined, ModelError) as obstacle:
        return OpsetTrial(sample.opset, str(obstacle))
    return OpsetTrial(sample.opset)


def _sample(graph: Graph, nodes: Iterable[Node], inferred: InferredShapes) -> Graph:
    """What the chosen nodes read becomes a constant if it is small and known, and otherwise an input."""
    by_kind: dict[Hashable, Node] = {}
    for node in nodes:
        by_kind.setdefault(_kind(node, inferred), node)
    chosen = tuple(by_kind.values())
    outputs = tuple(name for node in chosen for name in node.outputs if name)
    made = set(outputs)
    read = dict.fromkeys(name for node in chosen for name in node.reads if name not in made)
    known = {name: inferred.values[name] for name in read if name in inferred.values}
    constants = {name: value for name, value in known.items() if value.nbytes <= SHAPE_ARITHMETIC_BYTES}
    return dataclasses.replace(
        graph,
        nodes=chosen,
        inputs=tuple(name for name in read if name not in constants),
        outputs=outputs,
        constants=constants,
        listed_constants=frozenset(),
        stored={name: inferred.types.get(name, UNKNOWN) for name in (*read, *outputs)},
    )


def _kind(node: Node, inferred: InferredShapes) -> Hashable:
    """What decides whether a node has a form at an older opset."""
    if has_nested_graphs(node):
        return node
    operands = []
    for name in node.inputs:
        tensor = inferred.types.get(name, UNKNOWN)
        rank = None if tensor.shape is None else len(tensor.shape)
        operands.append((tensor.dtype, rank, name in inferred.values))
    return node.domain, node.op, tuple(node.attrs.items()), tuple(operands), len(node.outputs)
