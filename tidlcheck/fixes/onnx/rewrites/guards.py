"""Guards against NaN and infinities that cannot occur, such as the one that PyTorch writes behind attention."""

import math

import numpy as np

from tidlcheck.analysis.ranges import Risk, value_ranges
from tidlcheck.fixes.exactness import may_be_non_finite
from tidlcheck.fixes.onnx.layout import fixed_shape
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, exact_unless, require
from tidlcheck.graph import Array, Node
from tidlcheck.graph.views import softmax_axis

_MAX_DEPTH = 8


@rewrite("drop-idle-guard", cures=["unsupported-operator"], ops=["Where"], priority=5)
def drop_idle_guard(match: Match) -> Build:
    """Remove a Where that replaces NaN or infinities which cannot occur, as behind attention's Softmax."""
    condition, _, kept = match.node.inputs
    tests = _tests(match, condition)
    require(tests, "its condition is not a test for NaN or infinities")
    result = fixed_shape(match, match.node.output)
    require(fixed_shape(match, kept) == result, "it broadcasts the tensor that it guards")
    doubts = [_doubt(match, test) for test in tests]
    if None in doubts:
        return lambda b: b.replace(kept)
    return exact_unless(doubts[0], lambda b: b.replace(kept))


def _producer(match: Match, tensor: str, *ops: str) -> Node | None:
    node = match.graph.producers.get(tensor)
    return node if node is not None and node.op in ops and not node.domain else None


def _tests(match: Match, condition: str, depth: int = 0) -> list[Node]:
    """The IsNaN and IsInf nodes that must all hold for the condition to hold."""
    node = _producer(match, condition, "IsNaN", "IsInf", "And", "Cast")
    if node is None or depth > _MAX_DEPTH:
        return []
    if node.op in ("IsNaN", "IsInf"):
        return [node]
    return [test for name in node.inputs for test in _tests(match, name, depth + 1)]


def _doubt(match: Match, test: Node) -> str | None:
    """Only a Softmax is trusted behind a trained layer. Any other guard may be there for that layer's bad values."""
    tensor = test.inputs[0]
    values = value_ranges(match.graph)[tensor]
    risk = values.nan if test.op == "IsNaN" else values.infinity
    if risk == Risk.NEVER:
        return None
    softmax = _producer(match, tensor, "Softmax")
    if softmax is None:
        return f"{tensor!r} may hold {'NaN' if test.op == 'IsNaN' else 'infinities'}, which the node replaces"
    hidden = _hidden_scores(match, softmax.inputs[0])
    if hidden is None:
        return f"the scores of {softmax.label!r} may hold infinities or NaN, or a wholly masked row"
    rank = len(fixed_shape(match, tensor))
    axis = softmax_axis(match.at(softmax)) % rank
    row_axes = (axis,) if match.graph.opset >= 13 else tuple(range(axis, rank))
    hidden = hidden.reshape((1,) * (rank - hidden.ndim) + hidden.shape)
    if hidden.all(row_axes).any():
        raise Declined(f"the mask of {softmax.label!r} hides a whole row, for which the node gives its result")
    return None


def _hidden_scores(match: Match, scores: str, depth: int = 0) -> Array | None:
    """Where a constant mask makes the scores minus infinity. None unless all the others are finite."""
    graph = match.graph
    if not may_be_non_finite(graph, scores):
        return np.array(False)
    if scores in graph.constants:
        values = graph.constants[scores].value()
        return np.asarray(values == -math.inf) if (values < math.inf).all() else None
    node = _producer(match, scores, "Add", "Where")
    if node is None or depth > _MAX_DEPTH:
        return None
    first, second = (_hidden_scores(match, name, depth + 1) for name in node.inputs[-2:])
    if first is None or second is None:
        return None
    if node.op == "Where" and (condition := match.at(node).value(0)) is not None:
        return np.where(condition, first, second)
    if node.op == "Add" and all(_is_near_overflow(match, name) for name in node.inputs):
        return None
    return np.asarray(first | second)


def _is_near_overflow(match: Match, tensor: str) -> bool:
    """Whether it may hold a mask of about the lowest float. The sum of two such masks is minus infinity."""
    values = value_ranges(match.graph)[tensor]
    return values.infinity == Risk.POSSIBLE or float(np.finfo(np.float32).max) / 4 < values.magnitude < math.inf
