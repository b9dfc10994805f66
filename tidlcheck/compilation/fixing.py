"""The first step of `import`: fixing the model, and making it accurate on the calibration frames."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from tidlcheck.errors import ModelError
from tidlcheck.fixes.accuracy.results import Accuracy
from tidlcheck.fixes.accuracy.run import make_accurate
from tidlcheck.fixes.accuracy.search import Goal
from tidlcheck.fixes.driver.run import Outcome, fix_graph
from tidlcheck.fixes.driver.selection import FixOptions, choose
from tidlcheck.frames.loader import Frames
from tidlcheck.graph import Graph
from tidlcheck.target import Profile

_LEAST_FRAMES = 2
"""Some are held out to judge the result."""


@dataclass
class ImportFixer:
    """A `plan.Fixer` that keeps what it did, for the report."""

    goal: Goal
    progress: Callable[[str], None]
    outcome: Outcome | None = None
    accuracy: Accuracy | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def __call__(self, graph: Graph, profile: Profile, frames: Frames) -> Graph:
        outcome = fix_graph(graph, [profile], choose(FixOptions(), graph.format), {})
        if frames and not profile.is_float:
            outcome = self._made_accurate(outcome, profile, frames)
        if outcome.changed and not outcome.verification.verified:
            self.notes.append(f"The fixes are UNVERIFIED: {outcome.verification.reason}.")
        self.outcome = outcome
        return outcome.graph

    def _made_accurate(self, outcome: Outcome, profile: Profile, frames: Frames) -> Outcome:
        """A model that cannot be simulated can still be imported."""
        if outcome.graph.format == "tensorflow":
            reason = "a frozen graph cannot be simulated"
        elif len(frames) < _LEAST_FRAMES:
            reason = f"that takes at least {_LEAST_FRAMES} frames"
        else:
            try:
                tuned, tuning = make_accurate(outcome, [profile], frames, self.goal, self.progress)
            except ModelError as error:
                reason = str(error)
            else:
                self.accuracy = tuning.accuracy
                self.notes += [f"The simulation may not hold: {doubt}." for doubt in tuning.accuracy.doubts]
                return tuned
        self.notes.append(f"The model was not tuned for {profile.target.bits} bits: {reason}.")
        return outcome
