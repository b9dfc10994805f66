"""Running an attempt against the original, and finding the fix that is to blame for a mismatch."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from tidlcheck.edit.apply import apply_edits
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.record import AppliedFix, FixStage
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Graph
from tidlcheck.runtimes.errors import CannotRun, TimedOut
from tidlcheck.runtimes.session import loadable
from tidlcheck.verification.edits.reference import Difference, Reference
from tidlcheck.verification.edits.trial import WrongResult

_ADVICE = "give realistic inputs with --data"


class Verification(msgspec.Struct, frozen=True):
    """What running the fixed model against the original showed."""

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
    """The fixed model gives other results than the original. `cause` is the fix to blame, if one was found."""

    def __init__(self, reason: str, cause: AppliedFix | None) -> None:
        super().__init__(reason)
        self.cause = cause


@dataclass
class _Tally:
    """What the comparisons so far have shown."""

    samples: int = 0
    differences: list[Difference] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    gaps: list[tuple[str, str]] = field(default_factory=list)
    """Why the result is unverified, with the remedy."""

    def cannot_run(self, error: CannotRun) -> None:
        self.gaps.append((f"the original model cannot be run. {error.reason}", error.remedy))


class Verifier:
    """Holds attempts at a fix to the original, on the user's frames or else on seeded ones."""

    def __init__(self, original: Graph, analyses: AnalysisCache, frames: Sequence[Frame] | None) -> None:
        self._original = original
        self._analyses = analyses
        self._frames = frames

    def verify(self, stages: Sequence[FixStage], result: Graph) -> Verification:
        """Each run of exact stages is held to the graph before it, and other stages are measured. Raises Mismatch."""
        tally = _Tally()
        runs = [list(run) for _, run in groupby(stages, lambda stage: stage.is_exact or stage.fixes[0].name)]
        if not runs or not runs[-1][0].is_exact:
            runs.append([])
        start = self._original
        for run in runs:
            end = loadable(result, keep_shapes=True) if run is runs[-1] else loadable(run[-1].after)
            if run and not run[0].is_exact:
                self._measure(start, run[0].fixes[0], end, tally)
            else:
                self._hold(start, run, end, tally)
            start = end
        reason, remedy = tally.gaps[0] if tally.gaps else ("", "")
        seeded = self._frames is None
        return Verification(not reason, reason, remedy, tally.samples, seeded, tuple(tally.differences), tally.errors)

    def _reference(self, graph: Graph) -> Reference:
        return Reference(graph, self._analyses.types(graph), self._frames)

    def _measure(self, start: Graph, fix: AppliedFix, end: Graph, tally: _Tally) -> None:
        try:
            change, frames = self._reference(start).change(end)
        except WrongResult as error:
            raise Mismatch(str(error), fix) from error
        except CannotRun as error:
            tally.cannot_run(error)
            return
        tally.samples = max(tally.samples, frames)
        tally.errors[fix.name] = max(change, tally.errors.get(fix.name, 0))

    def _hold(self, start: Graph, stages: Sequence[FixStage], end: Graph, tally: _Tally) -> None:
        reference = self._reference(start)
        try:
            check = reference.check(end, _old_names(stages))
        except CannotRun as error:
            tally.cannot_run(error)
            # A runtime that is too old for the original can still vouch for all that follows the change of opset.
            lowered = [index for index, stage in enumerate(stages) if stage.before.opset != stage.after.opset]
            if lowered and not isinstance(error, TimedOut):
                self._hold(stages[lowered[0]].after, stages[lowered[0] + 1 :], end, tally)
            return
        if check.mismatch:
            raise Mismatch(check.mismatch, self._cause_of_mismatch(reference, stages, check.failing_frame))
        tally.samples = max(tally.samples, check.frames)
        tally.differences += check.differences
        if check.gap:
            tally.gaps.append((check.gap, _ADVICE))

    def _cause_of_mismatch(
        self, reference: Reference, stages: Sequence[FixStage], frame: int | None
    ) -> AppliedFix | None:
        """Bisects the stages, and then the edits of the first bad one, on the frame that showed the mismatch."""

        def is_bad(graph: Graph, stages_done: int) -> bool:
            return bool(reference.check(loadable(graph), _old_names(stages[:stages_done]), only=frame).mismatch)

        index = bisect_left(range(len(stages)), True, key=lambda at: is_bad(stages[at].after, at + 1))
        if index == len(stages):
            return None
        stage = stages[index]
        edits = [fix.edit for fix in stage.fixes if fix.edit]

        def is_bad_after(count: int) -> bool:
            return is_bad(apply_edits(stage.before, edits[:count], backend_for(stage.before.format).copy), index)

        return stage.fixes[bisect_left(range(1, len(edits)), True, key=is_bad_after)]


def _old_names(stages: Sequence[FixStage]) -> dict[str, str]:
    """For each tensor that `mend-names` renamed, the name that it had. That step keeps the nodes in their places."""
    old_names: dict[str, str] = {}
    for stage in stages:
        if stage.fixes[0].name != "mend-names" or len(stage.before.nodes) != len(stage.after.nodes):
            continue
        for before, after in zip(stage.before.nodes, stage.after.nodes, strict=True):
            for old, new in zip(before.outputs, after.outputs, strict=False):
                if old != new:
                    old_names[new] = old_names.get(old, old)
    return old_names
