"""Running an attempt against the original, and finding the use that is to blame for a mismatch."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from tidlcheck.edit.apply import Copy, apply_edits
from tidlcheck.fixes.bench import Bench
from tidlcheck.fixes.record import Stage, Use
from tidlcheck.graph import Graph
from tidlcheck.numeric.compare import Difference
from tidlcheck.numeric.feeds import Feeds
from tidlcheck.numeric.reference import Reference
from tidlcheck.numeric.runtime import CannotRun, loadable

_TELLING_TOLERANCE = 0.05
"""An output whose own noise allows more than this could hide a real fault."""


class Verification(msgspec.Struct, frozen=True):
    verified: bool
    """Whether every exact change was shown to keep the results, and every other one was measured."""
    reason: str = ""
    remedy: str = ""
    samples: int = 0
    seeded: bool = True
    differences: tuple[Difference, ...] = ()
    errors: dict[str, float] = {}
    """The measured error of each step or rewrite that is not exact."""


class Mismatch(Exception):
    def __init__(self, reason: str, guilty: Use | None) -> None:
        super().__init__(reason)
        self.guilty = guilty


@dataclass
class _Tally:
    samples: int = 0
    differences: list[Difference] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    gaps: list[tuple[str, str]] = field(default_factory=list)


class Verifier:
    def __init__(self, original: Graph, bench: Bench, samples: Sequence[Feeds] | None) -> None:
        self._original = original
        self._bench = bench
        self._samples = samples
        self._references: dict[Graph, Reference | CannotRun] = {}

    def verify(self, stages: Sequence[Stage], result: Graph) -> Verification:
        """Each run of exact stages is held to the graph before it, and other stages are measured. Raises Mismatch."""
        tally, start = _Tally(), self._original
        runs = [list(run) for _, run in groupby(stages, lambda stage: stage.is_exact or stage.uses[0].name)]
        if not runs or not runs[-1][0].is_exact:
            runs.append([])
        for run in runs:
            end = loadable(result, keep_shapes=True) if run is runs[-1] else loadable(run[-1].after)
            if run and not run[0].is_exact:
                self._measure(start, run[0].uses[0], end, tally)
            else:
                self._hold(start, run, end, tally)
            start = end
        reason, remedy = tally.gaps[0] if tally.gaps else ("", "")
        seeded = self._samples is None
        return Verification(not reason, reason, remedy, tally.samples, seeded, tuple(tally.differences), tally.errors)

    def _reference(self, graph: Graph, tally: _Tally) -> Reference | None:
        if graph not in self._references:
            try:
                self._references[graph] = Reference(graph, self._bench.types(graph), self._samples)
            except CannotRun as error:
                self._references[graph] = error
        reference = self._references[graph]
        if isinstance(reference, CannotRun):
            tally.gaps.append((f"the original model cannot be run. {reference.reason}", reference.remedy))
            return None
        tally.samples = max(tally.samples, reference.samples)
        return reference

    def _measure(self, start: Graph, use: Use, end: Graph, tally: _Tally) -> None:
        if (reference := self._reference(start, tally)) is not None:
            try:
                tally.errors[use.name] = max(reference.change(end), tally.errors.get(use.name, 0))
            except CannotRun as error:
                raise Mismatch(f"the result does not run. {error.reason}", use) from error

    def _hold(self, start: Graph, stages: Sequence[Stage], end: Graph, tally: _Tally) -> None:
        reference = self._reference(start, tally)
        if reference is None:
            # A runtime that is too old for the original can still vouch for all that follows the change of opset.
            lowered = [index for index, stage in enumerate(stages) if stage.before.opset != stage.after.opset]
            if lowered:
                self._hold(stages[lowered[0]].after, stages[lowered[0] + 1 :], end, tally)
            return
        differences, fault = _outcome(reference, end)
        if fault:
            raise _blame(reference, stages, fault, self._bench.kit.copy)
        tally.differences += differences
        advice = "give realistic inputs with --data"
        for name in reference.blank_outputs():
            tally.gaps.append((f"the output {name!r} held only NaN or infinity, so nothing was compared", advice))
        for difference in differences:
            if difference.tolerance > _TELLING_TOLERANCE:
                tally.gaps.append((f"{difference}, and the original's own rounding noise is as large", advice))


def _outcome(reference: Reference, graph: Graph) -> tuple[list[Difference], str]:
    try:
        differences = reference.differences(graph)
    except CannotRun as error:
        return [], f"the result does not run. {error.reason}"
    return differences, next((str(difference) for difference in differences if not difference.matches), "")


def _blame(reference: Reference, stages: Sequence[Stage], fault: str, copy: Copy) -> Mismatch:
    """Bisect the stages, and then the edits of the first bad one."""

    def is_bad(graph: Graph) -> bool:
        return bool(_outcome(reference, loadable(graph))[1])

    index = bisect_left(stages, True, key=lambda stage: is_bad(stage.after))
    if index == len(stages):
        return Mismatch(fault, None)
    stage = stages[index]
    edits = [use.edit for use in stage.uses if use.edit]
    count = bisect_left(range(1, len(edits)), True, key=lambda n: is_bad(apply_edits(stage.before, edits[:n], copy)))
    return Mismatch(fault, stage.uses[count])
