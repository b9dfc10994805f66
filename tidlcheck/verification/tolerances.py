"""Which tolerance suits two sides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tidlcheck.compare import TOLERANCES, Precision, Tolerance, compare
from tidlcheck.compare.labels import holds_indices
from tidlcheck.compare.measure import NOISE_FACTOR
from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.verification.edits.trial import jittered
from tidlcheck.verification.models import Model
from tidlcheck.verification.saved import precision_of
from tidlcheck.verification.sides import Outputs, Side, Sides

_COARSEST_FIRST: tuple[Precision, ...] = ("8", "16", "float")
_NOISE_RUNS = 2


@dataclass(frozen=True)
class ToleranceOptions:
    """What the user said. None leaves the choice open."""

    precision: str | None = None
    max_error: float | None = None
    min_snr: float | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and self.precision not in TOLERANCES:
            raise unknown_name("precision", self.precision, TOLERANCES)
        if self.max_error is not None and not 0 <= self.max_error < math.inf:
            raise SettingsError("--tolerance must be 0 or more: a share of the reference's largest magnitude")
        if self.min_snr is not None and not math.isfinite(self.min_snr):
            raise SettingsError("--min-snr must be a finite number of dB")


def choose(sides: Sides, outputs: Outputs, limits: ToleranceOptions) -> Tolerance:
    asked = next((precision for precision in TOLERANCES if precision == limits.precision), None)
    precision, reason = (asked, "") if asked else _evident(sides, outputs)
    tolerance = msgspec.structs.replace(TOLERANCES[precision], reason=reason)
    if limits.max_error is None and limits.min_snr is None:
        return tolerance
    return msgspec.structs.replace(tolerance, max_error=limits.max_error, min_snr=limits.min_snr)


def _evident(sides: Sides, outputs: Outputs) -> tuple[Precision, str]:
    names = [name for name in outputs.secondary if not holds_indices(outputs.primary[name])]
    primary, secondary = ([arrays[name] for name in names] for arrays in (outputs.primary, outputs.secondary))
    found = [_precision(sides.primary, primary), _precision(sides.secondary, secondary)]
    if found[0] == found[1] and _should_be_equal(sides, primary + secondary):
        return "float", ""
    coarsest = min(found, key=_COARSEST_FIRST.index)
    side = sides.secondary if found[1] == coarsest else sides.primary
    label = "reference" if side is sides.reference else "candidate"
    return coarsest, "" if coarsest == "float" else f"the {label} holds {coarsest}-bit values"


def _should_be_equal(sides: Sides, arrays: Sequence[Array]) -> bool:
    """The same kernels round alike; and floats that lie on a grid on both sides may well do so by nature."""
    if isinstance(sides.secondary, Model):
        return sides.primary.source.backend == sides.secondary.source.backend
    is_plain = sides.primary.source.kind == sides.secondary.source.kind == "saved"
    return is_plain and all(values.dtype.itemsize > 2 for values in arrays)


def _precision(side: Side, arrays: Sequence[Array]) -> Precision:
    if isinstance(side, Model):
        return side.precision
    found = [side.precision or "float", *map(precision_of, arrays)]
    return min(found, key=_COARSEST_FIRST.index)


def rounding_noise(model: Model, frame: Frame, outputs: Frame) -> float:
    """The largest error that the model's own rounding explains, as a share of an output's scale.

    Some networks move by more than the tolerance when an input moves in its last digit.
    """
    largest = 0.0
    for seed in range(_NOISE_RUNS):
        for name, values in model.run(jittered(frame, seed)).items():
            if name in outputs:
                error = compare(outputs[name], values, indices=False, by_channel=False).error
                largest = max(largest, math.inf if error is None else error)
    return NOISE_FACTOR * largest
