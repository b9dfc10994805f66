"""The search for an attempt that settles, is no worse than the model given, and computes the same."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from tidlcheck.errors import ModelError
from tidlcheck.findings import Finding
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.acceptance import objections, skipped_as_worse, suspects, tensors_near
from tidlcheck.fixes.driver.attempt import Attempt, make_attempt
from tidlcheck.fixes.driver.lineage import Lineage
from tidlcheck.fixes.driver.losses import lossy_fixes, widened
from tidlcheck.fixes.driver.options import is_only_the_opset_wrong, needs_only_a_deny_list, with_needed_options
from tidlcheck.fixes.driver.record import EVERYWHERE, AppliedFix, Key, Skip
from tidlcheck.fixes.driver.selection import PassSelection
from tidlcheck.fixes.driver.verify import Mismatch, Verification, Verifier
from tidlcheck.formats.carried import carried_by
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction

Rollbacks: TypeAlias = dict[Key, Skip]
"""Fixes to leave out, each with what the user is told."""

MAX_ATTEMPTS = 40
"""After so many, the model is left as it was given."""
MAX_TRIALS = 48
"""The further attempts that may be spent, in all, on finding which suspects are harmless."""
MAX_WORK = 120_000
"""After so many nodes, counted once for each stage, the search stops sparing single fixes.

A count and not a time, so that the same input gives the same bytes on any machine.
"""
_MAX_USELESS_ROLLBACKS = 6
MAX_MISMATCHES = 16
_MAX_COSTLY_MISMATCHES = 2
"""The limit once MAX_WORK is spent."""
_WORK_OF_A_MISMATCH = 100
"""For each node. Finding the cause runs a dozen models on many inputs, which costs as much as so many stages."""
_MISMATCHES_PER_REWRITE = 3
"""After so many, a rewrite is trusted nowhere in this model."""


@dataclass(frozen=True)
class Accepted:
    """The attempt that the search ends with."""

    attempt: Attempt
    written: Graph
    """Its graph as it will be written, with its shapes."""
    verification: Verification


class Search:
    """Makes an attempt, rolls back the fixes that are to blame for what is wrong with it, and makes the next.

    There are five reasons for a rollback, asked in the order of their cost: a fix never settles, it gains nothing,
    it makes the verdict worse, it loses accuracy in fixed point, or it changes the results. What is
    rolled back stays so, and so the search ends.
    """

    def __init__(
        self, given: Graph, start: Graph, analyses: AnalysisCache, selection: PassSelection, verifier: Verifier
    ) -> None:
        """`start` is the model `given` after what is always done: with fixed shapes, and without dead nodes."""
        self._given = given
        self._start = start
        self._analyses = analyses
        self._selection = selection
        self._verifier = verifier
        self._rolled_back: Rollbacks = {}
        self._last: tuple[set[Key], Attempt] | None = None
        self._work = 0
        self._trials = 0
        self._useless_rollbacks = 0
        self._mismatches: Counter[str] = Counter()

    def run(self) -> Accepted:
        """Raises ModelError if the results differ and no fix is to blame."""
        for _ in range(MAX_ATTEMPTS):
            attempt = self._attempt_without({})
            rollbacks = self._unsettled(attempt) or self._useless(attempt) or self._harmful(attempt)
            rollbacks = rollbacks or self._lossy(attempt)
            if not rollbacks:
                if faults := self._objections(attempt):
                    # No set of fixes is to blame, so none is kept.
                    return self._untouched([skipped_as_worse(fix, faults) for fix in attempt.fixes])
                try:
                    return self._verified(attempt)
                except Mismatch as mismatch:
                    if self._has_had_enough_mismatches():
                        return self._stages_before(mismatch, attempt)
                    rollbacks = self._mismatched(mismatch)
            self._rolled_back.update(rollbacks)
        reason = f"none of {MAX_ATTEMPTS} attempts gave a result that could be kept"
        return self._untouched([Skip(fix.name, "worse", reason) for fix in attempt.fixes])

    def _attempt_without(self, further: Mapping[Key, Skip]) -> Attempt:
        rolled_back = {**self._rolled_back, **further}
        # An attempt holds the weights that it made, so only the last is remembered.
        if self._last is not None and self._last[0] == rolled_back.keys():
            return self._last[1]
        attempt = make_attempt(self._start, self._analyses, self._selection, rolled_back)
        self._work += len(self._start.nodes) + sum(len(stage.after.nodes) for stage in attempt.stages)
        self._last = (set(rolled_back), attempt)
        return attempt

    def _unsettled(self, attempt: Attempt) -> Rollbacks:
        """The last rewrites of an attempt that was given up, or else its last step."""
        if attempt.has_settled:
            return {}
        rewriting = [stage for stage in attempt.stages if not stage.fixes[0].is_tidying]
        last = (rewriting or attempt.stages)[-1]
        reason = "it was called for again and again, and never settled"
        return {(fix.name, EVERYWHERE): Skip(fix.name, "error", reason) for fix in last.fixes}

    def _useless(self, attempt: Attempt) -> Rollbacks:
        """The rewrites whose results the target refuses as it did the nodes that they replaced."""
        if self._useless_rollbacks == _MAX_USELESS_ROLLBACKS:
            return {}
        useless = attempt.lineage.useless_fixes(self._analyses.predict(attempt.graph).findings)
        if not useless:
            return {}
        self._useless_rollbacks += 1
        # A rewrite that only ever comes back at the next node would cost an attempt for each.
        useful = {fix.name for fix in attempt.fixes if fix.key not in useless}
        rolled_back_before = {name for name, _ in self._rolled_back}
        for (name, _), skip in list(useless.items()):
            if name in rolled_back_before and name not in useful:
                useless[name, EVERYWHERE] = skip
        return useless

    def _harmful(self, attempt: Attempt) -> Rollbacks:
        """As few fixes as can be found, without which the result is no worse than the model given."""
        faults = self._objections(attempt)
        if not faults:
            return {}
        for group in suspects(attempt.fixes, faults):
            rollbacks = {fix.key: skipped_as_worse(fix, faults) for fix in group}
            if self._is_acceptable_without(rollbacks):
                return self._narrowed(rollbacks, group, tensors_near(attempt.graph, faults))
        return {}

    def _lossy(self, attempt: Attempt) -> Rollbacks:
        """The rewrites whose results are right in float, and worse in fixed point than their nodes on the CPU."""
        lossy = lossy_fixes(attempt, self._analyses.predict(attempt.graph), self._selection.forced)
        return widened(lossy, self._rolled_back)

    def _narrowed(self, rollbacks: Rollbacks, fixes: list[AppliedFix], near_faults: set[str]) -> Rollbacks:
        """Restore the fixes group by group, halving each group that brings an objection back."""
        near = {fix.key for fix in fixes if fix.touches(near_faults)}
        # A stack. Those far from the faults are likely to be harmless, and are tried first.
        groups = [[key for key in rollbacks if key in near], [key for key in rollbacks if key not in near]]
        while groups and self._trials < MAX_TRIALS and self._work < MAX_WORK:
            group = groups.pop()
            if not group:
                continue
            self._trials += 1
            restored = set(group)
            rest = {key: skip for key, skip in rollbacks.items() if key not in restored}
            if rest and self._is_acceptable_without(rest):
                rollbacks = rest
            elif len(group) > 1:
                middle = len(group) // 2
                groups += [group[middle:], group[:middle]]
        return rollbacks

    def _is_acceptable_without(self, rollbacks: Rollbacks) -> bool:
        trial = self._attempt_without(rollbacks)
        return trial.has_settled and not self._objections(trial)

    def _objections(self, attempt: Attempt) -> list[Finding]:
        prediction = self._analyses.judge_written(attempt.graph)
        if prediction.verdict == "accelerated":
            return []
        faults = objections(self._baseline, prediction)
        # One operator can hold the whole model at an opset where TIDL misreads others. No rollback mends that.
        other_faults = [fault for fault in faults if fault.name != "operator-opset"]
        # Nor is a model that was broken as given any better for one, where a deny list makes the result right.
        was_broken = self._baseline.verdict in ("fails", "wrong", "unknown")
        needs_a_list_anyway = was_broken and needs_only_a_deny_list(prediction)
        if not faults or (other_faults and not needs_a_list_anyway):
            return other_faults
        return [] if self._deny_list_helps(attempt, prediction) else faults

    def _deny_list_helps(self, attempt: Attempt, prediction: Prediction) -> bool:
        """Whether the model will carry a deny list with which it is right."""
        if not is_only_the_opset_wrong(prediction) and not needs_only_a_deny_list(prediction):
            return False
        graph = self._analyses.with_shapes(attempt.graph)
        profiles = self._analyses.profiles
        carried = with_needed_options(graph, prediction, profiles)
        return carried_by(carried).deny_nodes != carried_by(graph).deny_nodes

    @cached_property
    def _baseline(self) -> Prediction:
        """What a result is judged against. Fixed shapes and inline data are a must, whatever they uncover."""
        as_given = self._analyses.judge(self._given)
        at_start = self._analyses.predict(self._start)
        return at_start if objections(as_given, at_start) else as_given

    def _has_had_enough_mismatches(self) -> bool:
        limit = MAX_MISMATCHES if self._work < MAX_WORK else _MAX_COSTLY_MISMATCHES
        return self._mismatches.total() >= limit

    def _mismatched(self, mismatch: Mismatch) -> Rollbacks:
        """The fix that changed the results: at its node, or everywhere if it keeps doing so or time is short."""
        fix = _cause_of(mismatch)
        skip = _skipped_as_mismatch(mismatch)
        rollbacks = {fix.key: skip}
        self._mismatches[fix.name] += 1
        self._work += _WORK_OF_A_MISMATCH * len(self._start.nodes)
        if self._work >= MAX_WORK or self._mismatches[fix.name] == _MISMATCHES_PER_REWRITE:
            rollbacks[fix.name, EVERYWHERE] = Skip(fix.name, "mismatch", skip.reason)
        return rollbacks

    def _stages_before(self, mismatch: Mismatch, attempt: Attempt) -> Accepted:
        """Give up at the stage that changed the results, and keep those before it if they can stand alone."""
        cause = _cause_of(mismatch)
        count = next(index for index, stage in enumerate(attempt.stages) if cause in stage.fixes)
        reason = "the search was given up, as too many fixes failed the comparison with the original"
        dropped = [Skip(fix.name, "mismatch", reason) for stage in attempt.stages[count:] for fix in stage.fixes]
        skipped = tuple(dict.fromkeys([*attempt.skipped, _skipped_as_mismatch(mismatch), *dropped]))
        shortened = Attempt(attempt.stages[count].before, attempt.stages[:count], skipped, Lineage())
        if not self._objections(shortened):
            with suppress(Mismatch):
                return self._verified(shortened)
        return self._untouched([Skip(fix.name, "mismatch", reason) for fix in attempt.fixes])

    def _verified(self, attempt: Attempt) -> Accepted:
        """Raises Mismatch."""
        written = backend_for(self._start.format).as_written(self._analyses.with_shapes(attempt.graph))
        return Accepted(attempt, written, self._verifier.verify(attempt.stages, written))

    def _untouched(self, skipped: list[Skip]) -> Accepted:
        """The last resort: no fix at all."""
        reasons = dict.fromkeys([*self._rolled_back.values(), *skipped])
        try:
            return self._verified(Attempt(self._start, (), tuple(reasons), Lineage()))
        except Mismatch as mismatch:
            raise _no_match(mismatch) from mismatch


def _cause_of(mismatch: Mismatch) -> AppliedFix:
    if mismatch.cause is None:
        raise _no_match(mismatch) from mismatch
    return mismatch.cause


def _skipped_as_mismatch(mismatch: Mismatch) -> Skip:
    return _cause_of(mismatch).skipped("mismatch", f"it failed the comparison with the original: {mismatch}")


def _no_match(mismatch: Mismatch) -> ModelError:
    return ModelError(f"the fixed model does not match the original: {mismatch}")
