"""Two tensors that should be equal, and the test of a hypothesis on why they are not."""

from dataclasses import dataclass
from functools import cached_property

from tidlcheck.graph import Array
from tidlcheck.numeric.measures import closeness, holds_indices, measure_output
from tidlcheck.numeric.results import Measure, Tolerance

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
    name: str
    expected: Array
    actual: Array
    tolerance: Tolerance
    is_declared_indices: bool = False

    @property
    def is_indices(self) -> bool:
        return self.is_declared_indices or holds_indices(self.expected)

    @cached_property
    def measure(self) -> Measure:
        return self.between(self.expected, self.actual)

    def between(self, expected: Array, actual: Array) -> Measure:
        return measure_output(expected, actual, self.tolerance, self.is_indices)

    def cured_by(self, repaired: Array) -> Measure | None:
        """What is left of the error, if this repair of the candidate's values removes it."""
        after = self.between(self.expected, repaired)
        return after if is_cured(self.measure, after) else None
