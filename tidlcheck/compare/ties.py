"""Steps such as ArgMax, Floor and Greater, whose result can flip outright on rounding noise.

Among many values a few always lie within rounding of a threshold, and two sound models put those on different sides.
But values that lie exactly on one, such as 41 / 41 ahead of Floor, flip every time, and that is another result. The
two are told apart by counting: more flips than the errors make likely are no near ties.
"""

from dataclasses import dataclass

import numpy as np

from tidlcheck.graph import Array, Node, Site

_ROUNDINGS = frozenset({"Round", "Floor", "Ceil", "Mod", "Cast", "CastLike"})
_THRESHOLDS = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign", "Shrink", "ThresholdedRelu", "NonZero"}
)
_CHOICES = frozenset({"ArgMax", "ArgMin", "Hardmax", "ARG_MAX", "ARG_MIN"})
_RANKINGS = frozenset(
    {"TopK", "NonMaxSuppression", "Unique", "TOPK_V2", "CUSTOM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
)
_QUANTIZERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "QUANTIZE"})
_DISCONTINUOUS = _ROUNDINGS | _THRESHOLDS | _CHOICES | _RANKINGS | _QUANTIZERS

_CHANCE_FACTOR = 10
_NEGLIGIBLE_CHANCE = 1e-3
_STRAY_FLIPS = 3
_MAX_REORDERED_SHARE = 0.1
_PASSED_ON = 2e-3


def is_discontinuous(site: Site) -> bool:
    node = site.node
    if node.op in ("Cast", "CastLike"):
        return site.type_of(node.output).dtype not in ("float32", "float64")
    if node.op == "MaxPool":
        return any(node.outputs[1:])
    return node.op in _DISCONTINUOUS


@dataclass(frozen=True)
class Flips:
    """The results of one step that differ between two runs, though what the step reads is within the tolerance."""

    step: Node
    count: int
    results: int
    chance: float
    """How many flips the error in what it reads would make, if those values were spread evenly."""

    def are_near_ties(self, *, is_seeded: bool) -> bool:
        op = self.step.op
        if op in _ROUNDINGS or op in _THRESHOLDS:
            if self.chance < _NEGLIGIBLE_CHANCE:
                return not self.count
        elif is_seeded:
            # Any ranking ties on zeros and on noise, and quantising is noise by design.
            return True
        elif op not in _CHOICES:
            # One flip moves many entries of a ranking, so they cannot be counted one by one.
            return self.count <= max(_STRAY_FLIPS, _MAX_REORDERED_SHARE * self.results)
        return self.count <= _STRAY_FLIPS + _CHANCE_FACTOR * self.chance

    def __str__(self) -> str:
        return f"{self.step.op} {self.step.label!r} falls the other way for {self.count} of its {self.results} values"


def count_flips(step: Node, expected: Array, actual: Array, values: Array, mean_error: float) -> Flips:
    """`expected` and `actual` are the step's results, and `values` what it reads, with their error between the runs."""
    if expected.shape != actual.shape:
        count = abs(expected.size - actual.size)
    elif expected.dtype.kind == "f":
        # Steps such as Mod and TopK pass values on, with their rounding.
        share = 0 if step.op in ("Round", "Floor", "Ceil") else _PASSED_ON
        count = int(np.count_nonzero(~np.isclose(expected, actual, share, _PASSED_ON, equal_nan=True)))
    else:
        count = int(np.count_nonzero(expected != actual))

    finite = values[np.isfinite(values)].astype(np.float64)
    spacing = 1.0
    if step.op not in _ROUNDINGS and finite.size:
        spacing = float(finite.std()) or float(np.abs(finite).max()) or 1.0
    return Flips(step, count, expected.size, finite.size * mean_error / spacing)
