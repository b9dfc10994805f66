"""An edited model run beside its original on one frame, with wrong results told apart from rounding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from tidlcheck.compare import TOLERANCES, Measure, Tolerance, compare
from tidlcheck.compare.measure import NOISE_FACTOR
from tidlcheck.compare.ties import count_flips, is_discontinuous
from tidlcheck.frames.frame import Frame
from tidlcheck.frames.seeded import nudged
from tidlcheck.graph import Array, Graph, Node, Site, Types
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.runtimes.session import Runner, open_session
from tidlcheck.verification.edits.probes import cut_open, exposed, find_probes, handover_name

_NOISE_RUNS = 3
_MEAN_PIXEL = 128
_HALF_FLOAT = Tolerance("float", 5e-3, None, 1.0)
"""Five steps of float16."""


class WrongResult(Exception):
    """The candidate gives another result than the reference, or none."""


@dataclass(frozen=True)
class Results:
    """What one frame showed. No tensor differs by more than rounding explains."""

    expected: Frame
    measures: Mapping[str, Measure]
    """For each compared tensor. One that does not match lies within the reference's own rounding noise."""


class Trial:
    """The sessions of a reference and a candidate, which serve for all frames. Raises CannotRun for the reference."""

    def __init__(self, reference: Graph, types: Types, candidate: Graph, old_names: Mapping[str, str]) -> None:
        self._reference = reference
        self._types = types
        self._candidate = candidate
        self.probes = find_probes(reference, types, candidate, old_names)
        has_half_floats = any(tensor_type.dtype == "float16" for tensor_type in types.values())
        self.tolerance = _HALF_FLOAT if has_half_floats else TOLERANCES["float"]

        step_outputs = (name for step in self.probes.steps for name in step.outputs if name in self.probes.counterparts)
        self._exposed = list(dict.fromkeys([*self.probes.compared, *step_outputs, *self.probes.random]))
        self._handed_over = [*self.probes.random, *self.probes.step_inputs]
        self._reference_session = open_session(exposed(reference, self._exposed))
        self._candidate_sessions: dict[tuple[str, ...], Runner] = {}

    def run(self, frame: Frame, *, is_seeded: bool) -> Results:
        """Raises WrongResult, or CannotRun if the reference does not run on this frame."""
        expected = self._reference_session.run(frame)
        actual = self._run_candidate(frame, expected, self.probes.random)
        measures = self._measure(expected, actual)
        if self.probes.steps and not all(measure.matches for measure in measures.values()):
            flips = [self._check_flips(step, expected, actual, measures, is_seeded) for step in self.probes.steps]
            # The noise behind a step is measured with its inputs held, so what noise they have must not reach there.
            is_noisy = any(name in measures and not measures[name].matches for name in self.probes.step_inputs)
            if any(flips) or is_noisy:
                # What lies behind a near tie is checked too: both models go on from the reference's values.
                actual = self._run_candidate(frame, expected, self._handed_over)
                measures = self._measure(expected, actual)

        differing = {name: measure for name, measure in measures.items() if not measure.matches}
        beyond_noise = self._beyond_noise(frame, expected, differing) if differing else []
        if beyond_noise:
            raise WrongResult(describe(beyond_noise[0], measures[beyond_noise[0]]))
        return Results(expected, measures)

    def _run_candidate(self, frame: Frame, expected: Frame, handed_over: Iterable[str]) -> Frame:
        """The candidate's tensors under the reference's names."""
        names = self.probes.counterparts
        key = tuple(handed_over)
        feeds = frame | {handover_name(names[name]): expected[name] for name in key}
        try:
            if key not in self._candidate_sessions:
                graph = cut_open(self._candidate, {names[name]: self._types[name] for name in key})
                self._candidate_sessions[key] = open_session(exposed(graph, (names[name] for name in self._exposed)))
            results = self._candidate_sessions[key].run(feeds)
        except CannotRun as error:
            raise WrongResult(f"the result does not run. {error.reason}") from error
        return {name: results[names[name]] for name in self._exposed}

    def _measure(self, expected: Frame, actual: Frame) -> dict[str, Measure]:
        measures = {}
        for name in self.probes.compared:
            has_same_type = (expected[name].shape, expected[name].dtype) == (actual[name].shape, actual[name].dtype)
            if has_same_type and name in self.probes.logits:
                unmasked = np.where(np.isneginf(expected[name]), expected[name], actual[name])
                measures[name] = compare_results(expected[name], unmasked, self.tolerance)
                continue
            # An inner tensor may keep its name in another layout. It is then checked at the outputs alone.
            if has_same_type or name in self._reference.output_set or self._types[name].shape is None:
                measures[name] = compare_results(expected[name], actual[name], self.tolerance)
        return measures

    def _check_flips(
        self, step: Node, expected: Frame, actual: Frame, measures: Mapping[str, Measure], is_seeded: bool
    ) -> bool:
        """Whether a step gave other results on inputs that match. Raises WrongResult unless those are near ties."""
        inputs = [name for name in step.inputs if name in measures and expected[name].dtype.kind == "f"]
        moved = [name for name in inputs if measures[name].max_abs]
        if not moved or not all(measures[name].matches for name in inputs):
            return False
        outputs = [name for name in step.outputs if name in expected]
        if not outputs:
            return True  # A rewrite replaced the step, so its flips cannot be seen.
        # The last output of TopK and MaxPool holds the indices.
        before, after = expected[outputs[-1]], actual[outputs[-1]]
        if np.array_equal(before, after):
            return False
        values = expected[moved[0]]
        with np.errstate(all="ignore"):
            mean_error = float(np.nan_to_num(np.abs(values - actual[moved[0]])).mean())
            flips = count_flips(step, before, after, values, mean_error)
        if not flips.are_near_ties(is_seeded=is_seeded):
            raise WrongResult(f"{flips}, which lie exactly on a tie")
        return True

    @cached_property
    def _noise_session(self) -> tuple[Runner, list[str]]:
        """The reference, cut open ahead of its steps, since a flip there is no measure of rounding."""
        graph = self._reference
        steps = [node for node in graph.live_nodes if is_discontinuous(Site(graph, node, self._types))]
        read = {name for step in steps for name in step.inputs if name not in graph.constants}
        floats = [name for name in sorted(read) if name in self._types and "float" in str(self._types[name].dtype)]
        held = [*self.probes.random, *floats]
        opened = cut_open(graph, {name: self._types[name] for name in held})
        computed = (name for name in held if name in graph.producers)
        return open_session(exposed(opened, [*self._exposed, *computed])), held

    def _beyond_noise(self, frame: Frame, expected: Frame, differing: Mapping[str, Measure]) -> list[str]:
        """The tensors that differ by far more than the reference does when its inputs move in their last digits."""
        session, held = self._noise_session
        known = frame | expected
        if missing := [name for name in held if name not in known]:
            known = open_session(exposed(self._reference, missing)).run(frame) | known
        handed_over = {handover_name(name): known[name] for name in held}
        unexplained = list(differing)
        for seed in range(_NOISE_RUNS):
            moved = session.run(jittered(frame, seed) | handed_over)
            for name in list(unexplained):
                noise = compare_results(expected[name], moved[name], self.tolerance).max_abs or 0.0
                difference = differing[name].max_abs
                if difference is not None and difference <= NOISE_FACTOR * noise:
                    unexplained.remove(name)
            if not unexplained:
                break
        return unexplained


def compare_results(expected: Array, actual: Array, tolerance: Tolerance = TOLERANCES["float"]) -> Measure:
    """For an edit that claims to be exact: the type stays, and so does every integer and every defined float."""
    if expected.dtype != actual.dtype:
        return Measure(False, fault=f"is {actual.dtype.name}, not {expected.dtype.name}")
    is_float = expected.dtype.kind == "f"
    if is_float and expected.shape == actual.shape and (is_undefined := np.isnan(expected)).any():
        actual = np.where(is_undefined, expected, actual)
    measure = compare(expected, actual, tolerance, indices=not is_float)
    if measure.equal is not None and not measure.matches:
        unequal = np.count_nonzero(expected != actual)
        return msgspec.structs.replace(measure, fault=f"differs in {unequal} of its {expected.size} values")
    return measure


def describe(name: str, measure: Measure) -> str:
    if measure.fault:
        return f"{name!r} {measure.fault}"
    return f"{name!r} differs by {measure.error:.1e} of its scale"


def jittered(frame: Frame, seed: int) -> Frame:
    """The frame with each float moved in its last digit. Zero has none, so it moves by that of a pixel."""
    rng = np.random.default_rng(seed)
    moved = nudged(frame, seed)
    for name, values in frame.items():
        if values.dtype.kind == "f":
            steps = _MEAN_PIXEL * np.finfo(values.dtype).eps * rng.choice([-1.0, 1.0], values.shape)
            moved[name] = np.where(values == 0, steps, moved[name]).astype(values.dtype)
    return moved
