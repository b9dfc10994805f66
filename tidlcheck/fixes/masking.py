"""Conditions as arithmetic, since TIDL has no booleans, and when multiplying by a mask is safe."""

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.graph import Graph, Node

_UNBOUNDED = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Cosh", "Exp", "Log", "Reciprocal", "Sinh", "Sqrt", "Tan"})
_SPREADING = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Softmax", "LayerNormalization"})
"""These spread one infinity over their result, so a working model has none before them."""


def ceiling(b: Builder, x: str) -> str:
    return b.op("Neg", b.op("Floor", b.op("Neg", x)))


def is_positive(b: Builder, x: str) -> str:
    """1 where `x` is above zero, and 0 elsewhere."""
    return ceiling(b, b.clip(x, 0.0, 1.0))


def may_be_non_finite(graph: Graph, tensor: str) -> bool:
    """Whether finite graph inputs can lead to an infinity or NaN here, which a factor of 0 would not remove."""
    pending, seen = [tensor], {tensor}
    while pending:
        name = pending.pop()
        if (constant := graph.constants.get(name)) is not None:
            if constant.dtype.startswith("float") and not np.isfinite(constant.value()).all():
                return True
        elif (maker := graph.producers.get(name)) is not None and maker.op not in _SPREADING:
            if _has_poles(graph, maker):
                return True
            operands = maker.inputs[:1] if maker.op == "Clip" else maker.reads
            pending += [operand for operand in operands if operand not in seen]
            seen.update(operands)
    return False


def _has_poles(graph: Graph, node: Node) -> bool:
    if node.op not in ("Div", "Pow"):
        return node.op in _UNBOUNDED
    if (constant := graph.constants.get(node.inputs[1])) is None:
        return True
    values = constant.value()
    return not (values.all() if node.op == "Div" else ((values >= 0) & (values % 1 == 0)).all())
