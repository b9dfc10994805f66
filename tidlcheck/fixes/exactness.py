"""Whether an edit is exact where it stands. docs/fix.md states what that means.

Each function gives a doubt: the reason, for the user, why a result could change, or None.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tidlcheck.analysis.ranges import Risk, value_ranges
from tidlcheck.analysis.roles import MOVES, PICKS, PRODUCTS, is_trained_layer, role
from tidlcheck.analysis.sensitivity import flipped_step, sensitivity
from tidlcheck.edit.base import BaseBuilder, Edit, EditContext
from tidlcheck.graph import Constant, Graph, Node, Site

_NEVER_ROUND = {
    *MOVES,
    *PICKS,
    *("Concat", "Pad", "Cast", "Neg", "Abs", "Relu", "Relu6", "Clip", "Max", "Min", "Floor", "Ceil", "Round", "Sign"),
    *("Where", "Trilu", "ArgMax", "ArgMin", "TopK", "Hardmax", "Scatter", "ScatterElements", "ScatterND", "Col2Im"),
    *("OneHot", "RELU_0_TO_1", "RELU_N1_TO_1"),
}
_ROUNDS_LIKE = {"Sub": "Add", "Sum": "Add"}


def may_be_non_finite(graph: Graph, *tensors: str) -> bool:
    """Whether one of them can hold an infinity or NaN that no trained layer has taken in."""
    return any(value_ranges(graph)[name].non_finite == Risk.POSSIBLE for name in tensors)


def doubt_at_infinity(site: Site, *tensors: str) -> str | None:
    """For a form that gives NaN, or another value, where one of these tensors is infinite."""
    ranges = value_ranges(site.graph)
    for name in tensors:
        if ranges[name].infinity == Risk.POSSIBLE:
            return f"{name!r} may hold infinities, for which the result would differ"
    return None


def doubt_if_non_finite(site: Site, *tensors: str, tolerated: Risk = Risk.BEHIND_TRAINED_LAYER) -> str | None:
    """For a form that lets through the infinities or NaN which the node drops."""
    ranges = value_ranges(site.graph)
    for name in tensors:
        if ranges[name].non_finite > tolerated:
            return f"{name!r} may hold infinities or NaN, which the node drops and arithmetic would keep"
    return None


def doubt_near_zero(site: Site) -> str | None:
    """For a form that adds and subtracts an offset, and so loses the last digits of results near zero."""
    if (node := sensitivity(site.graph).magnifiers.get(site.node.output)) is None:
        return None
    return f"results near zero would lose digits, which {node.op} node {node.label!r} magnifies"


def doubt_of_rounding(graph: Graph, *tensors: str) -> str | None:
    """For a form that rounds these results differently."""
    for name in tensors:
        if (step := flipped_step(graph, name)) is not None:
            return f"it rounds differently, which can flip the result of {step.op} node {step.label!r} at a tie"
    return None


def doubt_of_build(site: Site, build: Callable[[Any], None]) -> str | None:
    """What holds for any rewrite: it must not multiply infinities by new zeros, nor round anew ahead of a step.

    The edit is built for this only at the few nodes where either could matter.
    """
    graph, node = site.graph, site.node
    if is_trained_layer(graph, node):
        return None
    is_exposed = may_be_non_finite(graph, *node.reads)
    if not is_exposed and not any(name in sensitivity(graph).steps for name in node.outputs):
        return None
    builder = throwaway_builder(site)
    build(builder)
    edit = builder.edit
    if edit.is_proven:
        return None
    results = [name for old in edit.removed for name in old.outputs if name]
    constants = edit.constants
    if is_exposed and not sensitivity(graph).coping.isdisjoint(results) and _has_new_zeros(graph, edit, constants):
        return "its input may hold infinities or NaN, which factors of 0 would spread to other results"
    if _roundings(graph, edit.added, constants) != _roundings(graph, edit.removed, constants):
        return doubt_of_rounding(graph, *results)
    return None


def rounds_alike(before: Graph, after: Graph) -> bool:
    """Whether two graphs have the same operations that round."""
    return _roundings(before, before.nodes, {}) == _roundings(after, after.nodes, {})


def throwaway_builder(site: Site) -> BaseBuilder:
    """For an edit that is thrown away. One EditContext serves a graph, as making it takes a pass over the nodes."""
    graph = site.graph
    edit_context = graph.analyses.get(EditContext)
    if not isinstance(edit_context, EditContext) or edit_context.types is not site.types:
        edit_context = graph.analyses[EditContext] = EditContext(graph, site.types)
    if graph.format == "tflite":
        from tidlcheck.edit.tflite import TfliteBuilder

        return TfliteBuilder(edit_context, site.node)
    if graph.format == "tensorflow":
        from tidlcheck.edit.tensorflow import Builder as TensorFlowBuilder

        return TensorFlowBuilder(edit_context, site.node)
    from tidlcheck.edit.builder import Builder

    return Builder(edit_context, site.node)


def _factors(graph: Graph, node: Node, new: Mapping[str, Constant]) -> list[Constant]:
    """The stored operands among a node's first two."""
    stored = (new.get(name) or graph.constants.get(name) for name in node.inputs[:2])
    return [constant for constant in stored if constant is not None and constant.dtype.startswith("float")]


def _has_new_zeros(graph: Graph, edit: Edit, new: Mapping[str, Constant]) -> bool:
    def zeros(nodes: Iterable[Node]) -> int:
        count = 0
        for node in nodes:
            kind = role(graph, node)
            if kind in PRODUCTS or kind == "Mul":
                count += sum(int((factor.value() == 0).sum()) for factor in _factors(graph, node, new))
            elif kind == "LeakyRelu" and node.attrs.get("alpha") == 0:
                count += 1
        return count

    return zeros(edit.added) > zeros(edit.removed)


def _roundings(graph: Graph, nodes: Iterable[Node], new: Mapping[str, Constant]) -> Counter[str]:
    """The operations that round, by kind."""
    kinds = (role(graph, node) for node in nodes if _rounds(graph, node, new))
    return Counter(_ROUNDS_LIKE.get(kind, kind) for kind in kinds)


def _rounds(graph: Graph, node: Node, new: Mapping[str, Constant]) -> bool:
    kind = role(graph, node)
    if kind == "LeakyRelu":
        return node.attrs.get("alpha") not in (0, 1)
    if kind in PRODUCTS or kind == "Mul":
        return not any(np.isin(factor.value(), (-1, 0, 1)).all() for factor in _factors(graph, node, new))
    if kind in ("Add", "Sub"):
        return all(term.value().any() for term in _factors(graph, node, new))
    return kind not in _NEVER_ROUND
