"""One attempt at a model: tidy, predict, rewrite, and again until nothing changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.errors import ModelError
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.batch import Batch, require_sound
from tidlcheck.fixes.driver.record import AppliedFix, Key, Skip, SkipKind, Stage, one_line
from tidlcheck.fixes.driver.rollback import Lineage
from tidlcheck.fixes.rewrite import AnyBuild, Declined, Inexact, Match, Rewrite
from tidlcheck.fixes.step import Rebuilt, Step
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

_MAX_ROUNDS = 24
_MAX_RETREATS = 6
_MAX_CLOSING_PASSES = 16
_MAX_TIDY_PASSES = 256
"""Each If whose condition hangs on the shape behind another takes a pass."""
_MAX_GROWTH, _SPARE_NODES = 32, 20_000


@dataclass(frozen=True)
class PassSelection:
    """The steps and rewrites that the user chose."""

    steps: Sequence[Step]
    rewrites: Sequence[Rewrite]
    unsafe: bool = False
    closing_steps: Sequence[Step] = ()
    """Steps that wait until no rewrite is left to make."""


@dataclass(frozen=True)
class Attempt:
    graph: Graph
    prediction: Prediction
    stages: tuple[Stage, ...] = ()
    skipped: tuple[Skip, ...] = ()

    @property
    def uses(self) -> list[AppliedFix]:
        return [use for stage in self.stages for use in stage.uses]


def attempt(graph: Graph, analyses: AnalysisCache, selection: PassSelection, banned: Mapping[Key, Skip]) -> Attempt:
    """The same arguments give the same result, so an attempt can be repeated with a guilty use banned."""
    banned = dict(banned)
    retreats = 0
    while True:
        run = _Run(graph, analyses, selection, banned)
        if run.settle():
            if retreats < _MAX_RETREATS and (futile := run.lineage.futile(analyses.predict(run.graph).findings)):
                retreats += 1
                # A rewrite that only ever comes back at the next node would cost an attempt for each.
                useful = {use.name for stage in run.stages for use in stage.uses if use.key not in futile}
                again = {name for name, _ in banned} - useful
                banned.update({(name, ""): skip for (name, _), skip in futile.items() if name in again})
                banned.update(futile)
                continue
            skipped = dict.fromkeys([*run.declined.values(), *run.failed.values(), *run.left_out])
            return Attempt(run.graph, analyses.judge_written(run.graph), tuple(run.stages), tuple(skipped))
        latest = [stage for stage in run.stages if stage.uses[0].answers] or run.stages
        for use in latest[-1].uses:
            banned[use.name, ""] = Skip(use.name, "error", "it was called for again and again, and never settled")


def _plan(entry: Rewrite, match: Match, safety: Safety) -> AnyBuild:
    try:
        return entry.plan(match)
    except Inexact as inexact:
        if safety == "exact":
            raise
        return inexact.build


class _Run:
    def __init__(
        self, graph: Graph, analyses: AnalysisCache, selection: PassSelection, banned: Mapping[Key, Skip]
    ) -> None:
        self.graph = graph
        self.stages: list[Stage] = []
        self.declined: dict[Key, Skip] = {}
        self.failed: dict[Key, Skip] = {}
        self.left_out: list[Skip] = []
        self.lineage = Lineage()
        self._bench = analyses
        self._toolkit = selection
        self._banned = banned

    def settle(self) -> bool:
        most_nodes = None
        for _ in range(_MAX_ROUNDS):
            if not self._tidy():
                return False
            most_nodes = most_nodes or _MAX_GROWTH * len(self.graph.nodes) + _SPARE_NODES
            if not self._rewrite() and not self._close():
                return True
            if len(self.graph.nodes) > most_nodes:
                break
        return not self.stages

    def _tidy(self) -> bool:
        """Go round the steps until each has seen the graph and left it alone."""
        steps, idle = self._toolkit.steps, 0
        for step in [*steps] * _MAX_TIDY_PASSES:
            if idle == len(steps):
                break
            # The reasons that are shown are those that hold for the final graph.
            self.declined.pop((step.name, ""), None)
            idle = 0 if self._is_allowed(step.name, "") and self._take(step) else idle + 1
        return idle == len(steps)

    def _close(self) -> bool:
        """Whether a closing step changed the graph. A later one runs only when those before it have nothing to do."""
        steps = [step for step in self._toolkit.closing_steps if self._is_allowed(step.name, "")]
        passes = 0
        while passes < _MAX_CLOSING_PASSES and any(self._take(step) for step in steps):
            passes += 1
        return passes > 0

    def _take(self, step: Step) -> bool:
        graph, analyses = self.graph, self._bench
        try:
            outcome = step.work(graph, analyses)
            if isinstance(outcome, Rebuilt):
                require_sound(graph, outcome.graph, analyses, same_outputs=step.safety == "exact")
                use = AppliedFix(step.name, step.safety, step.summary, tuple(outcome.nodes), outcome.detail)
                return self._record(Stage(graph, outcome.graph, (use,)))
            if not outcome:
                return False
            batch = Batch(graph, analyses)
            for node, build in outcome:
                if self._is_allowed(step.name, node.output):
                    batch.add(
                        AppliedFix(step.name, step.safety, step.summary, (node.label,), edit=batch.build(node, build))
                    )
        except (ModelError, MemoryError):
            raise
        except Exception as error:
            self._refuse(step.name, None, error)
            return False
        return self._apply(batch)

    def _rewrite(self) -> bool:
        self.declined = {key: skip for key, skip in self.declined.items() if not key[1]}
        whole = self._bench.predict(self.graph)
        findings = [
            (found, part.context.profile)
            for part in whole.parts or [whole]
            for found in part.findings
            if found.effect != "note"
        ]
        exact = [entry for entry in self._toolkit.rewrites if entry.safety == "exact"]
        # The others come last and one at a time, so that the error of each can be measured.
        groups: list[tuple[Sequence[Rewrite], Safety]] = [(exact, "exact")]
        if self._toolkit.unsafe:
            # For the nodes at which they are not exact.
            groups += [([entry], "unsafe") for entry in exact]
        groups += [([entry], "unsafe") for entry in self._toolkit.rewrites if entry.safety == "unsafe"]
        for group, safety in groups:
            cures = {name for entry in group for name in entry.cures}
            if not (answerable := [(found, profile) for found, profile in findings if found.name in cures]):
                continue
            batch = Batch(self.graph, self._bench)
            for found, profile in answerable:
                self._answer(found, profile, group, safety, batch)
            if self._apply(batch):
                return True
        return False

    def _answer(
        self, found: Finding, profile: Profile, rewrites: Sequence[Rewrite], safety: Safety, batch: Batch
    ) -> None:
        node = self.graph.producers.get(found.output or "")
        if node is None or not batch.is_free(node):
            return
        match = Match(self.graph, node, self._bench.types(self.graph), found, profile)
        for entry in rewrites:
            if not entry.answers(found) or not self._is_allowed(entry.name, node.output):
                continue
            if self.lineage.goes_in_circles(entry.name, node):
                continue
            try:
                build = _plan(entry, match, safety)
                if entry.safety != "exact" and not self._toolkit.unsafe:
                    raise Declined("it is not exact, and needs --unsafe")
                edit = batch.build(node, build)
            except Exception as error:  # A fault in one rewrite must not cost the user all the others.
                self._refuse(entry.name, node, error)
                continue
            batch.add(AppliedFix(entry.name, safety, entry.summary, (node.label,), edit=edit, answers=found.effect))
            return

    def _is_allowed(self, name: str, output: str) -> bool:
        if (skip := self._banned.get((name, output)) or self._banned.get((name, ""))) is not None:
            self.left_out.append(skip)
        return skip is None and (name, output) not in self.failed

    def _refuse(self, name: str, node: Node | None, error: Exception) -> None:
        label, output = (node.label, node.output) if node else (None, None)
        kind: SkipKind = "declined" if isinstance(error, Declined) else "error"
        skips = self.declined if kind == "declined" else self.failed
        skips[name, output or ""] = Skip(name, kind, one_line(error), label, output)

    def _apply(self, batch: Batch) -> bool:
        """Whether there was progress: an edit made, or a broken one found."""
        stage, skip = batch.apply()
        if skip is not None:
            self.failed[skip.name, skip.output or ""] = skip
        return self._record(stage) if stage is not None else skip is not None

    def _record(self, stage: Stage) -> bool:
        self.stages.append(stage)
        if not all(profile.is_measured for profile in self._bench.profiles):
            self.lineage.record(stage.uses)
        self.graph = stage.after
        return True
