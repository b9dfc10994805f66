"""A model to which edited versions of it are held, on seeded frames or on the user's."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from tidlcheck.compare import Measure, compare, is_dead
from tidlcheck.frames.frame import Frame
from tidlcheck.frames.seeded import DESCRIPTIONS, EVER_TAMER, CannotSeed, Kind, seeded_frame
from tidlcheck.graph import Graph, Types
from tidlcheck.runtimes.errors import CannotRun, TimedOut
from tidlcheck.runtimes.session import loadable, open_session
from tidlcheck.verification.edits.probes import varying
from tidlcheck.verification.edits.trial import Results, Trial, WrongResult, describe

_KINDS: tuple[Kind, ...] = ("signed", "pixels", "zeros", "whole")
_FURTHER_KINDS: tuple[Kind, ...] = ("unit", "positive", "small")
"""Tried only as long as a tensor has been dead, NaN or noisy on all frames."""
_SIGMOID_ROUNDING = 2.4e-7
"""Runtimes give Sigmoid in steps of 6e-8, so scores that are all near 0 have few digits."""


class Difference(msgspec.Struct, frozen=True):
    """The agreement of one tensor, over the frames on which it was within the tolerance."""

    tensor: str
    error: float
    """The largest difference, as a share of the reference's largest magnitude."""
    compared: int
    """How many finite values the error rests on."""
    fault: str
    """Why nothing was compared, if so."""
    tolerance: float


@dataclass(frozen=True)
class Check:
    """What running a candidate beside the reference showed."""

    frames: int = 0
    differences: tuple[Difference, ...] = ()
    gap: str = ""
    """Why the frames do not show that the two models agree, though none shows that they differ."""
    mismatch: str = ""
    failing_frame: int | None = None


class Reference:
    """The original model. Without `frames` it runs on seeded ones. Methods raise CannotRun if it does not run."""

    def __init__(self, graph: Graph, types: Types, frames: Sequence[Frame] | None = None) -> None:
        self._graph = loadable(graph)
        self._types = types
        self._given = frames

    def check(self, candidate: Graph, old_names: Mapping[str, str] | None = None, only: int | None = None) -> Check:
        """For a model that is meant to compute the same. `only` picks one frame, such as a `failing_frame`."""
        trial = Trial(self._graph, self._types, candidate, old_names or {})
        evidence = _Evidence(self._graph, trial, is_seeded=self._given is None)
        errors = []
        for index, label, frame in self._frames((*_KINDS, *_FURTHER_KINDS), only):
            try:
                evidence.add(trial.run(frame, is_seeded=self._given is None))
            except WrongResult as error:
                return Check(mismatch=f"{error}, on {label}", failing_frame=index)
            except CannotRun as error:
                if self._given is not None or isinstance(error, TimedOut):
                    raise
                errors.append(error)
            has_enough = index + 1 >= len(_KINDS) or not trial.probes.checkpoints
            if self._given is None and has_enough and evidence.frames and evidence.is_complete():
                break
        if not evidence.frames:
            raise errors[0]
        return Check(evidence.frames, evidence.differences(), evidence.gap())

    def change(self, candidate: Graph) -> tuple[float, int]:
        """For a model that is meant to differ: the largest change of an output, and the number of frames.

        Raises WrongResult if the candidate does not run.
        """
        runs = self.runs()
        largest = 0.0
        try:
            session = open_session(candidate)
            for frame, expected in runs:
                for name, actual in session.run(frame).items():
                    is_defined = np.isfinite(expected[name])
                    if actual.shape != is_defined.shape:
                        return math.inf, len(runs)
                    error = compare(expected[name][is_defined], actual[is_defined], indices=False).error
                    largest = max(largest, math.inf if error is None else error)
        except CannotRun as error:
            raise WrongResult(f"the result does not run. {error.reason}") from error
        return largest, len(runs)

    def runs(self) -> list[tuple[Frame, Frame]]:
        """The frames with their outputs: all the user's, or ever tamer seeded ones until the outputs are finite."""
        session = open_session(self._graph)
        runs, errors = [], []
        for _, _, frame in self._frames(EVER_TAMER):
            try:
                outputs = session.run(frame)
            except CannotRun as error:
                if self._given is not None or isinstance(error, TimedOut):
                    raise
                errors.append(error)
                continue
            runs.append((frame, outputs))
            floats = (values for values in outputs.values() if values.dtype.kind == "f")
            if self._given is None and all(np.isfinite(values).all() for values in floats):
                break
        if not runs:
            raise errors[0]
        return runs

    def _frames(self, kinds: Sequence[Kind], only: int | None = None) -> Iterator[tuple[int, str, Frame]]:
        count = len(kinds if self._given is None else self._given)
        for index in range(count) if only is None else [only]:
            if self._given is not None:
                yield index, f"given input {index + 1}", self._given[index]
                continue
            try:
                frame = seeded_frame(self._graph, self._types, kinds[index])
            except CannotSeed as error:
                raise CannotRun(error.reason, error.remedy) from error
            yield index, DESCRIPTIONS[kinds[index]], frame


class _Evidence:
    """What the frames have shown so far. A tensor is confirmed once it was alive and within the tolerance."""

    def __init__(self, reference: Graph, trial: Trial, *, is_seeded: bool) -> None:
        self.frames = 0
        self._outputs = reference.output_set
        self._variable = varying(reference)
        self._probes = trial.probes
        self._max_error = trial.tolerance.max_error or 0.0
        self._is_seeded = is_seeded
        self._errors: dict[str, float] = {}
        self._finite_values: Counter[str] = Counter()
        self._checksums: dict[str, set[int]] = {}
        self._alive: set[str] = set()
        self._nonempty: set[str] = set()
        self._noisy: dict[str, Measure] = {}
        self._was_all_finite = False

    def add(self, results: Results) -> None:
        self.frames += 1
        is_all_finite = True
        for name, measure in results.measures.items():
            values = results.expected[name]
            self._errors.setdefault(name, 0.0)
            if not measure.matches:
                if name in self._probes.checkpoints or (measure.max_abs or 0) > _SIGMOID_ROUNDING:
                    self._noisy.setdefault(name, measure)
                continue
            finite = int(np.count_nonzero(np.isfinite(values))) if values.dtype.kind == "f" else values.size
            if name in self._outputs and finite < values.size:
                is_all_finite = False
            if values.size:
                self._nonempty.add(name)
            self._errors[name] = max(self._errors[name], measure.error or 0.0)
            self._finite_values[name] += finite
            if finite and not self._is_confirmed(name):
                self._checksums.setdefault(name, set()).add(zlib.crc32(values.tobytes()))
                if not is_dead(values):
                    self._alive.add(name)
        self._was_all_finite |= is_all_finite

    def is_complete(self) -> bool:
        return self._was_all_finite and not self.gap()

    def gap(self) -> str:
        for name in self._errors:
            is_checkpoint = name in self._probes.checkpoints
            if not is_checkpoint and name not in self._outputs:
                continue
            is_confirmed = self._is_confirmed(name)
            # Seeded frames may be far from what the model is made for, but on the user's own the noise counts.
            if name in self._noisy and not (is_confirmed and self._is_seeded):
                return f"{describe(name, self._noisy[name])}, and the original's own rounding noise is as large"
            if name in self._nonempty and not self._finite_values[name]:
                return f"{name!r} held only NaN or infinity, so nothing was compared"
            if not is_confirmed and (is_checkpoint or not self._checkpoints_suffice()):
                return f"{name!r} was empty or constant on every input, so nothing was compared"
        return ""

    def differences(self) -> tuple[Difference, ...]:
        differences = []
        for name, error in self._errors.items():
            fault = "" if self._finite_values[name] else "has no value that could be compared"
            differences.append(Difference(name, error, self._finite_values[name], fault, self._max_error))
        return tuple(differences)

    def _checkpoints_suffice(self) -> bool:
        """Whether a dead output does no harm, because every change was compared ahead of it."""
        # An Equal that never held says nothing of whether it still holds on values that are rounded differently.
        equals = (step for step in self._probes.steps if step.op == "Equal")
        if any(self._errors.get(name) for step in equals for name in step.inputs):
            return False
        return self._probes.checkpoints <= self._errors.keys()

    def _is_confirmed(self, name: str) -> bool:
        distinct_results = len(self._checksums.get(name, ()))
        if name not in self._variable:
            return distinct_results > 0
        if distinct_results > 1:
            return True
        # A tensor that is the same on frames of all kinds holds only biases, behind a dead layer.
        return name in self._alive and not (self._is_seeded and self._probes.checkpoints)
