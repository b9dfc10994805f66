"""Where, Trilu and comparisons."""

import math

import numpy as np

from tidlcheck.analysis.ranges import Risk, value_ranges
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_if_non_finite
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float, shapes
from tidlcheck.fixes.onnx.masking import is_positive
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, exact_unless, known, require
from tidlcheck.graph import Array, Node
from tidlcheck.graph.views import softmax_axis

_MAX_TERMS = 64
_UNDERFLOW = 104.0
"""Exp of minus this is 0 in float32."""
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
_LOGIC = ("Not", "And", "Or")
_MARGIN = 2.0**-8
"""The share of a mean that covers its rounding, and that is still felt where 104 is lost beside it."""


def _total(b: Builder, terms: list[str]) -> str:
    """The sum of a variable and, unless it is all zeros, one other tensor."""
    first, second = sorted(terms, key=lambda term: b.values(term) is not None)
    stored = b.values(second)
    is_idle = stored is not None and not stored.any()
    return first if is_idle else b.op("Add", first, second)


def _masked(b: Builder, x: str, keep: Array) -> str:
    stored = b.values(x)
    return b.op("Mul", x, keep.astype(float)) if stored is None else b.constant(np.where(keep, stored, 0), "float32")


def _select(match: Match, mask: Array, chosen: str, other: str | float) -> Build:
    """By arithmetic where that is exact, else by moving elements."""
    result = fixed_shape(match, match.node.output)
    named = [name for name in (chosen, other) if isinstance(name, str)]
    size = math.prod(result)
    is_finite = not any(value_ranges(match.graph)[name].non_finite for name in named)
    multiplies = is_finite or 2 * size > match.profile.release.limits.side
    stored = [match.graph.constants[name] for name in named if name in match.graph.constants]
    require(all(np.isfinite(constant.value()).all() for constant in stored), "fixed point cannot hold its infinities")

    def build(b: Builder) -> None:
        layout, branches = Layout(match, b), (chosen, other if isinstance(other, str) else b.constant(other))
        b.edit.is_proven = True
        if multiplies:
            terms = [_masked(b, x, keep) for x, keep in zip(branches, (mask, ~mask), strict=True)]
            b.replace(layout.expand(_total(b, terms), result))
        else:
            pool = layout.join([layout.view(layout.expand(x, result), (1, size)) for x in branches], 1)
            b.replace(layout.pick(pool, np.arange(size).reshape(result) + size * ~mask))

    return exact_unless(doubt_if_non_finite(match, *named) if multiplies else None, build)


@rewrite("masked-softmax", cures=["unsupported-operator"], ops=["Where"], priority=10)
def masked_softmax(match: Match) -> Build:
    """Before a Softmax, lower masked scores just enough to vanish, in place of making them minus infinity."""
    require_float(match)
    mask = known(match.value(0), "its condition is computed while the model runs")
    hidden = [index for index in (1, 2) if match.scalar(index) == -math.inf]
    require(len(hidden) == 1, "it does not fill with minus infinity")
    x, keep = match.node.inputs[3 - hidden[0]], ~mask if hidden[0] == 1 else mask
    shape = fixed_shape(match, x)
    reader = match.graph.sole_reader(match.node.output)
    is_scores = reader is not None and reader.op == "Softmax" and shape == match.out_shape()
    is_last = is_scores and softmax_axis(match.at(known(reader))) % len(shape) == len(shape) - 1
    require(is_last, "its infinities are not read by a Softmax over the last axis alone")
    keep = np.broadcast_to(keep, (*keep.shape[:-1], shape[-1]))
    require(keep.any(-1).all(), "it hides a whole row")

    def build(b: Builder) -> None:
        # The mean of a row's visible scores is at most their maximum, whatever their scale.
        weighted = b.op("Mul", x, keep / keep.sum(-1, keepdims=True))
        # TIDL would fuse the Mul with the product, and transpose `x` under its other readers.
        mean = b.op("MatMul", b.barrier(weighted), np.ones((shape[-1], 1)))
        lowered = b.op("Sub", mean, b.op("Mul", b.op("Abs", mean), _MARGIN))
        floor = b.op("Sub", Layout(match, b).expand(lowered, shape), _UNDERFLOW)
        b.replace(b.op("Add", _masked(b, x, keep), _masked(b, floor, ~keep)))
        b.edit.is_proven = True

    return exact_unless(doubt_if_non_finite(match, x), build)


@rewrite("constant-mask", cures=["unsupported-operator"], ops=["Where", "Trilu"], priority=20)
def constant_mask(match: Match) -> Build:
    """Write Trilu, and Where on a constant condition, as products with masks."""
    require_float(match)
    node = match.node
    if node.op == "Where":
        return _select(match, known(match.value(0), "its condition is computed while the model runs"), *node.inputs[1:])
    rows, columns = shapes(match)[0][-2:]
    diagonal = int(known(match.scalar(1), "its diagonal is computed while the model runs")) if node.input(1) else 0
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    return _select(match, offsets >= diagonal if match.attr("upper", 1) else offsets <= diagonal, node.inputs[0], 0.0)


def _doubt_of_guard(match: Match, *tensors: str) -> str | None:
    """A computed condition may be there to drop bad values, wherever they came from."""
    return doubt_if_non_finite(match, *tensors, tolerated=Risk.NEVER)


def _condition(match: Match, tensor: str) -> tuple[Node, list[str]]:
    """The node that makes a boolean tensor, and the floats whose comparisons are all that lies behind it."""
    terms, compared = [tensor], []
    for term in terms:
        require(len(terms) <= _MAX_TERMS, f"its condition has more than {_MAX_TERMS} terms")
        node = match.graph.producers.get(term)
        if node is None or node.domain or node.op not in _COMPARISONS + _LOGIC:
            raise Declined("its condition is not a comparison, and TIDL has no booleans")
        if node.op in _LOGIC:
            terms += node.inputs
            continue
        for name in node.inputs:
            require(match.type_of(name).dtype == "float32", "its condition does not compare floats")
            fixed_shape(match, name)
            compared.append(name)
    return match.graph.producers[tensor], compared


def _truth(match: Match, b: Builder, node: Node) -> str:
    """A condition as ones and zeros."""
    if node.op in _LOGIC:
        terms = [_truth(match, b, match.graph.producers[name]) for name in node.inputs]
        return b.op("Sub", 1.0, *terms) if node.op == "Not" else b.op("Min" if node.op == "And" else "Max", *terms)
    left, right = node.inputs if node.op in ("Greater", "LessOrEqual") else node.inputs[::-1]
    gap = b.op("Sub", left, right)
    strict = is_positive(b, b.op("Abs", gap) if node.op == "Equal" else gap)
    return strict if node.op in ("Greater", "Less") else b.op("Sub", 1.0, strict)


@rewrite("where-as-extreme", cures=["unsupported-operator"], ops=["Where"], priority=30)
def where_as_extreme(match: Match) -> Build:
    """Write a Where that picks the larger or smaller of the tensors that it compares as Max or Min."""
    require_float(match)
    test, _ = _condition(match, match.node.inputs[0])
    branches = match.node.inputs[1:]

    def identity(name: str) -> str | float:
        constant = match.graph.constants.get(name)
        return name if constant is None or constant.shape else float(constant.value())

    compared, offered = [identity(name) for name in test.inputs], [identity(name) for name in branches]
    is_ordering = test.op.startswith(("Greater", "Less"))
    require(is_ordering and compared in (offered, offered[::-1]), "its branches are not the tensors that it compares")
    op = "Max" if test.op.startswith("Greater") == (compared == offered) else "Min"
    operands = sorted(branches, key=lambda name: name in match.graph.constants)
    return exact_unless(_doubt_of_guard(match, *branches), lambda b: b.replace(b.op(op, *operands)))


@rewrite("guarded-division", cures=["unsupported-operator"], ops=["Where"], priority=40)
def guarded_division(match: Match) -> Build:
    """Write a division that gives 0 for a divisor of 0 without a Where, by making that divisor 1."""
    require_float(match)
    test, _ = _condition(match, match.node.inputs[0])
    division = match.graph.producers.get(match.node.inputs[2])
    reason = "it does not guard a division against a divisor of 0"
    division = known(division if division is not None and division.op == "Div" else None, reason)
    dividend, divisor = division.inputs
    is_guard = test.op == "Equal" and divisor in test.inputs and match.scalar(1) == 0
    require(is_guard and match.at(test).scalar(1 - test.inputs.index(divisor)) == 0, reason)
    result = fixed_shape(match, match.node.output)

    def build(b: Builder) -> None:
        is_sound = is_positive(b, b.op("Abs", divisor))
        ratio = b.op("Div", b.op("Mul", is_sound, dividend), b.op("Add", divisor, b.op("Sub", 1.0, is_sound)))
        b.replace(Layout(match, b).expand(ratio, result))
        b.edit.is_proven = True

    return exact_unless(_doubt_of_guard(match, dividend), build)


@rewrite("comparison-as-step", cures=["unsupported-operator"], ops=["Where", *_COMPARISONS, *_LOGIC], priority=50)
def comparison_as_step(match: Match) -> Build:
    """Compute a comparison that feeds Where or Cast as a step from 0 to 1, and multiply by that."""
    node = match.node
    if node.op != "Where":
        casts = (reader for reader in match.graph.readers(node.output) if reader.op == "Cast")
        node = known(next(casts, None), "TIDL has no booleans, and its result is not cast to floats")
    require(match.type_of(node.output).dtype == "float32", "it does not compute in float32")
    test, compared = _condition(match, node.inputs[0])
    branches = node.inputs[1:]
    result = fixed_shape(match, node.output)

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        inferred = _truth(match, b, test)
        if not branches:
            b.replace(inferred, node=node)
            return
        terms = [b.op("Mul", keep, x) for keep, x in zip((inferred, b.op("Sub", 1.0, inferred)), branches, strict=True)]
        b.replace(Layout(match, b).view(b.op("Add", *terms), result))

    return exact_unless(_doubt_of_guard(match, *compared, *branches), build)
