"""Conditions as arithmetic, since TIDL has no booleans, and when multiplying by a mask is safe."""

import numpy as np

from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.edit.builder import Builder
from tidlcheck.graph import Graph, Node

_UNBOUNDED = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Cosh", "Exp", "Sinh", "Tan"})
_SPREADING = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Softmax", "LayerNormalization"})
"""These spread one infinity over their result, so a working model has none before them."""


def ceiling(b: Builder, x: str) -> str:
    return b.op("Neg", b.op("Floor", b.op("Neg", x)))


def is_positive(b: Builder, x: str) -> str:
    """1 where `x` is above zero, and 0 elsewhere."""
    return ceiling(b, b.clip(x, 0.0, 1.0))


def may_be_non_finite(graph: Graph, tensor: str) -> bool:
    """Whether finite graph inputs can lead to an infinity or NaN here, which a factor of 0 would not remove."""
    pending, seen, non_negative = [tensor], {tensor}, non_negative_tensors(graph)
    while pending:
        name = pending.pop()
        if (constant := graph.constants.get(name)) is not None:
            if constant.dtype.startswith("float") and not np.isfinite(constant.value()).all():
                return True
        elif (maker := graph.producers.get(name)) is not None and maker.op not in _SPREADING:
            if _has_poles(graph, maker, non_negative):
                return True
            operands = maker.inputs[:1] if maker.op == "Clip" else maker.reads
            pending += [operand for operand in operands if operand not in seen]
            seen.update(operands)
    return False


def _is_above_zero(graph: Graph, tensor: str, non_negative: frozenset[str]) -> bool:
    """As after adding an epsilon."""
    maker = graph.producers.get(tensor)
    while maker is not None and maker.op == "Sqrt":
        maker = graph.producers.get(tensor := maker.inputs[0])
    if maker is None or maker.op not in ("Add", "Max") or tensor not in non_negative:
        return False
    return any((graph.constants[name].value() > 0).all() for name in maker.inputs if name in graph.constants)


def _has_poles(graph: Graph, node: Node, non_negative: frozenset[str]) -> bool:
    if node.op == "Sqrt":
        return node.inputs[0] not in non_negative
    if node.op in ("Log", "Reciprocal"):
        return not _is_above_zero(graph, node.inputs[0], non_negative)
    if node.op not in ("Div", "Pow"):
        return node.op in _UNBOUNDED
    if (constant := graph.constants.get(node.inputs[1])) is None:
        return node.op == "Pow" or not _is_above_zero(graph, node.inputs[1], non_negative)
    values = constant.value()
    return not (values.all() if node.op == "Div" else ((values >= 0) & (values % 1 == 0)).all())
