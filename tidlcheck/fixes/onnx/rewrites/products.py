"""Gemm, MatMul and Einsum."""

import math
import string
from collections import Counter
from typing import NamedTuple

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require

_GEMM_FAULTS = ("matmul-form", "scalar-bias", "computed-parameter", "operand-count", "attribute-value")


@rewrite("plain-gemm", cures=_GEMM_FAULTS, ops=["Gemm"], priority=20)
def plain_gemm(match: Match) -> Build:
    """Fold a Gemm's factors into its weights and give it a bias vector, or write it as MatMul and Add."""
    require_float(match)
    node, (rows, columns) = match.node, fixed_shape(match, match.node.output)
    given = [fixed_shape(match, name) for name in node.inputs[:2]]
    alpha, beta = match.attr("alpha", 1.0), match.attr("beta", 1.0)
    bias = node.input(2) if beta else ""
    has_plain_bias = not bias or (match.constant(2) and math.prod(fixed_shape(match, bias)[:-1]) == 1)

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        left, right = (
            layout.permute(name, shape, (1, 0)) if match.attr(flag) else name
            for name, shape, flag in zip(node.inputs, given, ("transA", "transB"), strict=False)
        )
        if match.constant(1) and has_plain_bias:
            row = layout.view(layout.expand(bias or b.constant(0.0), (1, columns)), [columns])
            b.replace(b.op("Gemm", left, b.scale(right, alpha), b.scale(row, beta)))
            return
        left, right = (left, b.scale(right, alpha)) if match.constant(1) else (b.scale(left, alpha), right)
        # At rank 2, ONNX Runtime's optimiser would make the same Gemm again.
        factors = [x if b.values(x) is not None else layout.view(x, (1, *b.shape(x))) for x in (left, right)]
        product = b.op("MatMul", *factors)
        b.replace(layout.view(b.op("Add", product, b.scale(bias, beta)) if bias else product, (rows, columns)))

    return build


class _Term(NamedTuple):
    """A tensor with one letter for each of its dims above 1."""

    tensor: str
    letters: str


class _Contraction:
    """Sums of products, as Transposes and MatMuls of rank 3."""

    def __init__(self, match: Match, b: Builder, sizes: dict[str, int]) -> None:
        self._b = b
        self._layout = Layout(match, b)
        self._sizes = sizes

    def evaluate(self, terms: list[_Term], wanted: str, shape: tuple[int, ...]) -> str:
        result, *rest = terms
        for index, term in enumerate(rest):
            result = self._product(result, term, wanted + "".join(later.letters for later in rest[index + 1 :]))
        return self._arranged(self._summed(result, wanted), [wanted], shape)

    def _size(self, letters: str) -> int:
        return math.prod(self._sizes[letter] for letter in letters)

    def _arranged(self, term: _Term, groups: list[str], shape: tuple[int, ...] | None = None) -> str:
        """The term with its dims in the order of the groups, and by default each group joined into one."""
        perm = [term.letters.index(letter) for group in groups for letter in group]
        dims = tuple(self._sizes[letter] for letter in term.letters)
        return self._layout.permute(term.tensor, dims, perm, [*map(self._size, groups)] if shape is None else shape)

    def _summed(self, term: _Term, needed: str) -> _Term:
        kept, dropped = _among(term.letters, needed), _without(term.letters, needed)
        if not dropped:
            return term
        rows = self._arranged(term, ["", kept, dropped])
        return _Term(self._b.op("MatMul", rows, np.ones((self._size(dropped), 1))), kept)

    def _product(self, left: _Term, right: _Term, needed: str) -> _Term:
        left, right = self._summed(left, needed + right.letters), self._summed(right, needed + left.letters)
        shared = _among(left.letters, right.letters)
        batch, inner = _among(shared, needed), _without(shared, needed)
        rows, columns = _without(left.letters, shared), _without(right.letters, shared)
        second = self._arranged(right, [batch, inner, columns] if batch else [inner, columns])
        product = self._b.op("MatMul", self._arranged(left, [batch, rows, inner]), second)
        return _Term(product, batch + rows + columns)


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


def _without(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter not in others)


def _contract(match: Match, equation: str) -> Build:
    require_float(match)
    given = [fixed_shape(match, name) for name in match.node.inputs]
    operands, arrow, output = equation.replace(" ", "").partition("->")
    spelt = operands.split(",")
    spare = _without(string.ascii_letters, equation)
    widths = [len(shape) - len(term) + 3 if "..." in term else 0 for term, shape in zip(spelt, given, strict=True)]
    dots = spare[: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in Counter(_without(operands, ".,")).items() if n == 1))
    terms = []
    sizes: dict[str, int] = {}
    for name, term, width, shape in zip(match.node.inputs, spelt, widths, given, strict=True):
        letters = term.replace("...", dots[len(dots) - width :])
        long = [(letter, size) for letter, size in zip(letters, shape, strict=True) if size > 1]
        require(len(dict(long)) == len(long), "it takes a diagonal")
        sizes.update(long)
        terms.append(_Term(name, "".join(dict(long))))
    output = output.replace("...", dots)
    # `onnx` 1.14 infers only the rank of an Einsum.
    wanted, result = _among(output, "".join(sizes)), tuple(sizes.get(letter, 1) for letter in output)
    return lambda b: b.replace(_Contraction(match, b, sizes).evaluate(terms, wanted, result))


@rewrite("plain-matmul", cures=["matmul-form", "rank-limit", "broadcast-shape"], ops=["MatMul"], priority=20)
def plain_matmul(match: Match) -> Build:
    """Multiply matrices with one batch axis, in place of vectors or several batch axes."""
    left, right = (len(fixed_shape(match, name)) > 1 for name in match.node.inputs)
    operands = f"{'...ik' if left else 'k'},{'...kj' if right else 'k'}"
    return _contract(match, f"{operands}->...{'i' * left}{'j' * right}")


@rewrite("batch-ahead-of-channels", ops=["MatMul"], priority=10)
def batch_ahead_of_channels(match: Match) -> Build:
    """Multiply by a batch of constant rows or columns at rank 4, with the batch first and one channel."""
    require_float(match)
    given = [fixed_shape(match, name) for name in match.node.inputs]
    require(min(map(len, given)) > 1, "one operand is a vector")
    result = fixed_shape(match, match.node.output)
    batch = result[:-2]

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        operands = []
        for name, shape in zip(match.node.inputs, given, strict=True):
            repeated = layout.expand(name, (*batch, *shape[-2:]))
            operands.append(layout.view(repeated, (math.prod(batch), 1, *shape[-2:])))
        b.edit.is_proven = True
        b.replace(layout.view(b.op("MatMul", *operands), result))

    return build


@rewrite("einsum-as-matmul", cures=["unsupported-operator"], ops=["Einsum"], priority=10)
def einsum_as_matmul(match: Match) -> Build:
    """Write Einsum as Transposes and MatMuls."""
    return _contract(match, known(match.attr("equation")))
