"""Was the other side fed something else? The model is run on altered inputs until it gives that side's results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from tidlcheck.compare import Measure, closeness
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.diagnoses.explanation import remainder
from tidlcheck.verification.diagnoses.feeding import Alteration, Feeding
from tidlcheck.verification.results import MismatchCause
from tidlcheck.verification.tensor_pair import Pair, is_cured

_ROUNDS = 8
_REVERSED = 4
_CERTAIN = 90.0
"""In dB: no other guess can do better than the rounding of floats."""
_FITTED_VALUES = 20_000
_FAILED = Measure(False)


@dataclass(frozen=True)
class Trial:
    run: Callable[[Array], Frame]
    """The model's results on another value of the input."""
    targets: Sequence[Pair]
    """With the model's results as `expected`, and the other side's as `actual`."""

    def _results(self, values: Array) -> Frame | None:
        try:
            return self.run(values)
        except CannotRun:
            return None

    def left(self, values: Array) -> Measure:
        """The worst error that remains if the other side was fed this."""
        if (results := self._results(values)) is None:
            return _FAILED
        return _worst([pair.between(results[pair.name], pair.actual) for pair in self.targets])

    def residual(self, values: Array) -> Array | None:
        if (results := self._results(values)) is None:
            return None
        parts = [np.zeros(0)]
        for pair in self.targets:
            if not pair.is_indices and pair.expected.shape == pair.actual.shape:
                if results[pair.name].shape != pair.actual.shape:
                    return None
                # A stride could meet one column of a table only.
                size = pair.actual.size
                at = np.random.default_rng(0).integers(0, size, _FITTED_VALUES) if size > _FITTED_VALUES else ...
                target = pair.actual.ravel()[at].astype(np.float64)
                parts.append((results[pair.name].ravel()[at] - target) / (np.linalg.norm(target) or 1.0))
        joined = np.concatenate(parts)
        return joined if np.isfinite(joined).all() else None

    def confirms(self, left: Measure) -> bool:
        return is_cured(_worst([pair.measure for pair in self.targets]), left)


def _worst(measures: Sequence[Measure]) -> Measure:
    return min(measures, key=lambda found: (found.matches, closeness(found)))


def misfed(feeding: Feeding, search: Trial, proof: Trial) -> list[MismatchCause]:
    """`search` may look at an early tensor, which is cheap and nearly linear; `proof` looks at the outputs."""
    best: tuple[list[MismatchCause], Array, Measure] | None = None
    with np.errstate(all="ignore"):
        for diagnoses, values, left in _guesses(feeding, search):
            # A guess with more numbers in it must do clearly better.
            if diagnoses and search.confirms(left) and (best is None or is_cured(best[2], left)):
                best = diagnoses, values, left
            if best and best[2].matches and closeness(best[2]) > _CERTAIN:
                break
        if best is None:
            return []
        (first, *others), values, left = best
        if proof is not search and not proof.confirms(left := proof.left(values)):
            return []
    return [msgspec.structs.replace(first, message=first.message + remainder(left)), *others]


def _guesses(feeding: Feeding, trial: Trial) -> Iterator[tuple[list[MismatchCause], Array, Measure]]:
    for diagnoses, values in feeding.plain_mistakes():
        yield diagnoses, values, trial.left(values)
    tried: list[tuple[float, Alteration]] = []

    def guess(change: Alteration) -> tuple[list[MismatchCause], Array, Measure]:
        left = trial.left(values := feeding.altered(change))
        tried.append((closeness(left), change))
        return feeding.describe(change), values, left

    def nearest() -> list[Alteration]:
        return [change for _, change in sorted(tried, key=lambda entry: -entry[0])]

    def fit(start: Alteration, channels: int) -> Alteration:
        spread = float(feeding.values.std()) or 1.0
        return _fitted(start, spread, channels, lambda change: trial.residual(feeding.altered(change)))

    unchanged = Alteration(np.ones(1), np.zeros(1))
    reversals = dict(feeding.usual_alterations())
    yield from map(guess, (unchanged, *reversals))
    if feeding.channels == 3:
        yield from (guess(reversals[change]) for change in nearest()[:_REVERSED] if change in reversals)
    start = nearest()[0]
    yield guess(fit(start, 1))
    if start is not unchanged:
        yield guess(fit(unchanged, 1))
    if feeding.channels == 3:
        yield guess(fit(nearest()[0], 3))
        yield guess(fit(replace(nearest()[0], reverses=not nearest()[0].reverses), 3))


def _fitted(
    start: Alteration, spread: float, channels: int, residual: Callable[[Alteration], Array | None]
) -> Alteration:
    """Gauss-Newton on the gains and offsets, by finite differences. `spread` is the input's standard deviation."""

    def change(point: Array) -> Alteration:
        return replace(start, gain=point[:channels], offset=point[channels:])

    def sized(values: Array) -> Sequence[float]:
        return list(values) if values.size == channels else [float(values.mean())] * channels

    point = np.array([*sized(start.gain), *sized(start.offset)])
    if (errors := residual(change(point))) is None or errors.size < 2 * point.size:
        return start
    for _ in range(_ROUNDS):
        steps = 0.01 * np.abs(point[:channels]).mean() * np.repeat([1.0, spread], channels)
        moved = [residual(change(point + step)) for step in np.diag(steps)]
        if any(found is None for found in moved):
            break
        slopes = np.stack([found - errors for found in moved if found is not None], 1)
        move = np.linalg.lstsq(slopes, -errors, rcond=None)[0] * steps
        before = np.linalg.norm(errors)
        for share in (1.0, 0.4, 0.1):
            if (found := residual(change(point + share * move))) is not None and np.linalg.norm(found) < before:
                point, errors = point + share * move, found
                break
        if np.linalg.norm(errors) > 0.97 * before:
            break
    return change(point)
