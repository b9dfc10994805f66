"""One attempt at a model: tidy, predict, rewrite, and again until nothing changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.edit.base import DynamicShape
from tidlcheck.errors import ModelError
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.batch import Batch, require_sound
from tidlcheck.fixes.driver.lineage import Lineage
from tidlcheck.fixes.driver.record import EVERYWHERE, AppliedFix, FixStage, Key, Skip, described_fault
from tidlcheck.fixes.driver.selection import PassSelection
from tidlcheck.fixes.limits import has_reference_tables
from tidlcheck.fixes.rewrite import AnyBuild, Declined, Inexact, Lossy, Match, Rewrite, one_line
from tidlcheck.fixes.step import Rebuilt, Step
from tidlcheck.graph import Graph, Node
from tidlcheck.quantization.hazards import find_hazards
from tidlcheck.target import Profile

_MAX_ROUNDS = 24
_MAX_CLOSING_PASSES = 16
_MAX_TIDY_PASSES = 256
"""Each If whose condition hangs on the shape behind another takes a pass."""
_MAX_GROWTH = 32
_SPARE_NODES = 20_000
"""An attempt is given up once the graph has _MAX_GROWTH times its nodes, and this many more."""


@dataclass(frozen=True)
class Attempt:
    """What the chosen steps and rewrites made of a graph. It has not been judged or verified."""

    graph: Graph
    stages: tuple[FixStage, ...]
    skipped: tuple[Skip, ...]
    lineage: Lineage
    has_settled: bool = True
    """False if the attempt was given up while the graph was still changing."""

    @property
    def fixes(self) -> list[AppliedFix]:
        return [fix for stage in self.stages for fix in stage.fixes]


def make_attempt(
    graph: Graph, analyses: AnalysisCache, selection: PassSelection, rolled_back: Mapping[Key, Skip]
) -> Attempt:
    """The same arguments give the same result, so a fix is rolled back by making the attempt again without it."""
    return _Rewriter(graph, analyses, selection, rolled_back).run()


class _Rewriter:
    """The state of one attempt: the graph so far, the stages that led to it, and what was left out."""

    def __init__(
        self, graph: Graph, analyses: AnalysisCache, selection: PassSelection, rolled_back: Mapping[Key, Skip]
    ) -> None:
        self._graph = graph
        self._analyses = analyses
        self._selection = selection
        self._rolled_back = rolled_back
        self._stages: list[FixStage] = []
        self._declined: dict[Key, Skip] = {}
        self._failed: dict[Key, Skip] = {}
        self._left_out: list[Skip] = []
        self._lineage = Lineage()
        self._tracks_lineage = not all(map(has_reference_tables, analyses.profiles))

    def run(self) -> Attempt:
        has_settled = self._settle() or not self._stages
        skipped = dict.fromkeys([*self._declined.values(), *self._failed.values(), *self._left_out])
        return Attempt(self._graph, tuple(self._stages), tuple(skipped), self._lineage, has_settled)

    def _settle(self) -> bool:
        """Whether the graph stops changing. One cure can uncover the next fault, so this takes several rounds."""
        if not self._tidy():
            return False
        most_nodes = _MAX_GROWTH * len(self._graph.nodes) + _SPARE_NODES
        for _ in range(_MAX_ROUNDS):
            if not self._rewrite() and not self._close():
                return True
            if len(self._graph.nodes) > most_nodes or not self._tidy():
                return False
        return False

    def _tidy(self) -> bool:
        """Go round the steps until each has seen the graph and left it alone. False if that never happens."""
        steps = self._selection.steps
        idle_steps = 0
        for step in [*steps] * _MAX_TIDY_PASSES:
            if idle_steps == len(steps):
                break
            # The reasons that are shown are those that hold for the final graph.
            self._declined.pop((step.name, EVERYWHERE), None)
            if self._is_allowed(step.name, EVERYWHERE) and self._run_step(step):
                idle_steps = 0
            else:
                idle_steps += 1
        return idle_steps == len(steps)

    def _close(self) -> bool:
        """Whether a closing step changed the graph. A later one runs only when those before it have nothing to do."""
        steps = [step for step in self._selection.closing_steps if self._is_allowed(step.name, EVERYWHERE)]
        passes = 0
        while passes < _MAX_CLOSING_PASSES and any(self._run_step(step) for step in steps):
            passes += 1
        return passes > 0

    def _run_step(self, step: Step) -> bool:
        """Whether the step made progress."""
        try:
            outcome = step.work(self._graph, self._analyses)
            if not outcome:
                return False
            if isinstance(outcome, Rebuilt):
                require_sound(self._graph, outcome.graph, self._analyses, same_outputs=step.safety == "exact")
                fix = AppliedFix(step.name, step.safety, step.summary, tuple(outcome.nodes), outcome.detail)
                self._record(FixStage(self._graph, outcome.graph, (fix,)))
                return True
            batch = Batch(self._graph, self._analyses)
            for node, build in outcome:
                if self._is_allowed(step.name, node.output):
                    edit = batch.build(node, build)
                    batch.add(AppliedFix(step.name, step.safety, step.summary, (node.label,), edit=edit))
        except (ModelError, MemoryError):
            raise
        except Exception as error:
            self._note_failure(step.name, None, error)
            return False
        return self._apply(batch)

    def _rewrite(self) -> bool:
        """Answer the findings with the first group of rewrites that has anything to do. Whether one had."""
        # What was declined at a node is asked again, as the graph has changed.
        self._declined = {key: skip for key, skip in self._declined.items() if skip.node is None}
        prediction = self._analyses.predict(self._graph)
        findings = [
            (finding, part.context.profile)
            for part in prediction.parts or [prediction]
            for finding in (*part.findings, *find_hazards(part, part.context.profile))
            if finding.effect != "note"
        ]
        for rewrites, safety in self._rewrite_groups():
            cures = {name for rewrite in rewrites for name in rewrite.cures}
            curable = [(finding, profile) for finding, profile in findings if finding.name in cures]
            if not curable:
                continue
            batch = Batch(self._graph, self._analyses)
            for finding, profile in curable:
                self._answer(finding, profile, rewrites, safety, batch)
            if self._apply(batch):
                return True
        return False

    def _rewrite_groups(self) -> list[tuple[Sequence[Rewrite], Safety]]:
        """All exact rewrites go together. The others come last and singly, so that each one's error is measured."""
        exact = [rewrite for rewrite in self._selection.rewrites if rewrite.safety == "exact"]
        groups: list[tuple[Sequence[Rewrite], Safety]] = [(exact, "exact")]
        if self._selection.unsafe:
            # For the nodes at which they are not exact.
            groups += [([rewrite], "unsafe") for rewrite in exact]
        groups += [([rewrite], "unsafe") for rewrite in self._selection.rewrites if rewrite.safety == "unsafe"]
        return groups

    def _answer(
        self, finding: Finding, profile: Profile, rewrites: Sequence[Rewrite], safety: Safety, batch: Batch
    ) -> None:
        """Add to the batch the edit of the first rewrite that does not decline the finding's node."""
        node = self._graph.producers.get(finding.output or "")
        if node is None or not batch.is_free(node):
            return
        match = Match(self._graph, node, self._analyses.types(self._graph), finding, profile)
        for rewrite in rewrites:
            if not rewrite.answers(finding) or not self._is_allowed(rewrite.name, node.output):
                continue
            if self._lineage.goes_in_circles(rewrite.name, node):
                continue
            try:
                edit = batch.build(node, self._plan(rewrite, match, safety))
            except Exception as error:  # A bug in one rewrite must not cost the user all the others.
                self._note_failure(rewrite.name, node, error)
                continue
            # A rewrite may edit a neighbour of the finding's node, and is then rolled back at that neighbour.
            if not self._is_allowed(rewrite.name, edit.anchor.output):
                continue
            fix = AppliedFix(
                rewrite.name,
                safety,
                rewrite.summary,
                (node.label,),
                edit=edit,
                answers=finding.effect,
                operators=rewrite.ops,
            )
            batch.add(fix)
            return

    def _plan(self, rewrite: Rewrite, match: Match, safety: Safety) -> AnyBuild:
        try:
            build = rewrite.plan(match)
        except Lossy as lossy:
            if rewrite.name not in self._selection.forced:
                raise
            return lossy.build
        except Inexact as inexact:
            if safety == "exact":
                raise
            return inexact.build
        if rewrite.safety != "exact" and not self._selection.unsafe:
            what_it_does = rewrite.summary[0].lower() + rewrite.summary[1:].rstrip(".")
            raise Inexact(f"it changes the results ({what_it_does})", build)
        return build

    def _is_allowed(self, name: str, output: str) -> bool:
        skip = self._rolled_back.get((name, output)) or self._rolled_back.get((name, EVERYWHERE))
        if skip is not None:
            self._left_out.append(skip)
            return False
        return (name, output) not in self._failed

    def _note_failure(self, name: str, node: Node | None, error: Exception) -> None:
        """What is not a refusal is a bug of ours, is reported as one, and is not tried again."""
        label = node.label if node else None
        output = node.output if node else None
        key = (name, output or EVERYWHERE)
        if isinstance(error, Inexact):
            self._declined[key] = Skip(name, "declined", one_line(error), label, output, needs="unsafe")
        elif isinstance(error, Declined | DynamicShape):
            self._declined[key] = Skip(name, "declined", one_line(error), label, output)
        else:
            self._failed[key] = Skip(name, "error", described_fault(error), label, output)

    def _apply(self, batch: Batch) -> bool:
        """Whether there was progress: an edit made, or a broken one found."""
        stage, broken = batch.apply()
        if broken is not None:
            self._failed[broken.name, broken.output or EVERYWHERE] = broken
        if stage is not None:
            self._record(stage)
        return stage is not None or broken is not None

    def _record(self, stage: FixStage) -> None:
        self._stages.append(stage)
        self._graph = stage.after
        if self._tracks_lineage:
            self._lineage.record(stage.fixes)
