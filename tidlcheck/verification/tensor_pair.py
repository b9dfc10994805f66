"""Two tensors that should be equal, and the test of a hypothesis on why they are not."""

from dataclasses import dataclass
from functools import cached_property

from tidlcheck.compare import Measure, Tolerance, closeness, compare
from tidlcheck.compare.comparator import are_indices
from tidlcheck.compare.labels import holds_indices
from tidlcheck.graph import Array

_CLEAR = 20.0
_SLIGHT = 6.0


def is_cured(before: Measure, after: Measure) -> bool:
    """The error must halve and come within the tolerance; or else, as under noise, fall tenfold and below a tenth."""
    gain = closeness(after) - closeness(before)
    if after.matches:
        return gain >= _SLIGHT or bool(before.fault)
    return gain >= _CLEAR and closeness(after) >= _CLEAR


@dataclass(frozen=True)
class Pair:
    """A tensor of the reference and its counterpart in the candidate, with the tolerance that they are held to."""

    name: str
    expected: Array
    actual: Array
    tolerance: Tolerance
    is_declared_indices: bool = False
    is_output: bool = True

    @cached_property
    def is_indices(self) -> bool:
        if self.is_declared_indices:
            return True
        if self.is_output:
            return are_indices(self.expected, self.actual, self.tolerance)
        return holds_indices(self.expected)

    @cached_property
    def measure(self) -> Measure:
        return self.between(self.expected, self.actual)

    def between(self, expected: Array, actual: Array) -> Measure:
        # In fixed point, the channels of an inner tensor share one scale.
        by_channel = self.is_output or self.tolerance.precision == "float"
        return compare(expected, actual, self.tolerance, indices=self.is_indices, by_channel=by_channel)

    def cured_by(self, repaired: Array) -> Measure | None:
        """What is left of the error, if this repair of the candidate's values removes it."""
        after = self.between(self.expected, repaired)
        return after if is_cured(self.measure, after) else None
