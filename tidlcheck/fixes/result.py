"""What `fix` returns."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tidlcheck.errors import ModelError
from tidlcheck.findings import Report, worst
from tidlcheck.fixes.accuracy.results import Accuracy, Tuning
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.driver.footprints import Footprints
from tidlcheck.fixes.driver.run import Outcome
from tidlcheck.formats.output import refuse_to_overwrite
from tidlcheck.graph import Graph

_LARGE_GROWTH = 0.10
_LARGE_SIZE_FACTOR = 1.5
_NEGLIGIBLE_BYTES = 2**20


class FixResult:
    """A fixed model, with what was done to it, what was verified, and what `lint` says of it."""

    def __init__(
        self,
        outcome: Outcome,
        reports: Sequence[Report],
        protected: frozenset[str],
        *,
        require_verified: bool = True,
        notes: Sequence[str] = (),
        tuning: Tuning | None = None,
    ) -> None:
        self.accuracy: Accuracy | None = None if tuning is None else tuning.accuracy
        """With calibration frames: the simulated accuracy before and after, and what each step won."""
        self._tuning = tuning
        self.notes = tuple(notes)
        """What the user should know of how the frames were read."""
        self.changed = outcome.changed
        """False if `fix` only pinned and wrote shapes, sorted nodes, dropped dead ones or inlined the weights."""
        self.applied = outcome.applied
        self.skipped = outcome.skipped
        self.verification = outcome.verification
        self.reports = tuple(reports)
        """What `lint` says of the fixed model, for each release."""
        self.report = worst(reports)
        self.multiply_accumulates = outcome.multiply_accumulates
        """Before and after."""
        self.weight_bytes = outcome.weight_bytes
        """Of all stored tensors, before and after."""
        self.deny_nodes = outcome.deny_nodes
        """Nodes to keep on the CPU, with which the faults that remain are predicted to go away."""
        self._graph, self._tail = outcome.graph, outcome.tail
        self._footprints = outcome.footprints
        self._protected = protected
        self.require_verified = require_verified

    def passes(self) -> bool:
        """Whether the command would exit 0: the model passes `lint`, any change is verified, and any goal is met."""
        if self.accuracy is not None and (self.accuracy.doubts or not self.accuracy.is_met):
            return False
        if self.require_verified and self._has_unverified_changes:
            return False
        return all(report.passes() for report in self.reports)

    @property
    def _has_unverified_changes(self) -> bool:
        return self.changed and not self.verified

    @property
    def graph(self) -> Graph:
        """The fixed model in tidlcheck's own form, which is no part of the public interface."""
        return self._graph

    @property
    def tail_graph(self) -> Graph | None:
        """The second model of a cut in tidlcheck's own form, which is no part of the public interface."""
        return self._tail

    @property
    def footprints(self) -> Footprints:
        """What the page marks the changed nodes from, which is no part of the public interface."""
        return self._footprints

    @property
    def tuning(self) -> Tuning | None:
        """What the page draws the accuracy from, which is no part of the public interface."""
        return self._tuning

    @property
    def verified(self) -> bool:
        return self.verification.verified

    @property
    def exact(self) -> bool:
        """Whether nothing was applied that is meant to change the results."""
        return all(change.safety == "exact" for change in self.applied)

    @property
    def growth(self) -> float | None:
        """The growth in multiply-accumulates, 0.1 being 10%. None if the original had none."""
        before, after = self.multiply_accumulates
        return after / before - 1 if before else None

    @property
    def work_grew_much(self) -> bool:
        return (self.growth or 0) > _LARGE_GROWTH

    @property
    def file_grew_much(self) -> bool:
        before, after = self.weight_bytes
        return after > _LARGE_SIZE_FACTOR * before + _NEGLIGIBLE_BYTES

    @property
    def grew_much(self) -> bool:
        return self.work_grew_much or self.file_grew_much

    @cached_property
    def model(self) -> Any:
        """The fixed model, with all its weights in memory: an `onnx.ModelProto`, or for other formats bytes."""
        return backend_for(self._graph.format).model(self._graph)

    @cached_property
    def tail(self) -> Any:
        """With `cut_postprocessing`, the `onnx.ModelProto` that turns the outputs of `model` into the original's."""
        return None if self._tail is None else backend_for(self._tail.format).model(self._tail)

    def tail_path(self, path: str | os.PathLike[str]) -> Path | None:
        """Where `save(path)` puts the second model, which has the post-processing. None without a cut."""
        return None if self._tail is None else Path(path).with_suffix(".tail.onnx")

    def save(self, path: str | os.PathLike[str], *, force: bool = False, require_verified: bool | None = None) -> None:
        """Write the whole file or nothing, and never over an input. Above 2 GB the weights go to `path`.data.

        `force` replaces a file that tidlcheck did not write. Raises ModelError for a changed model that is unverified,
        unless `require_verified` is false, here or in the settings of `fix`.
        """
        if require_verified is None:
            require_verified = self.require_verified
        if require_verified and self._has_unverified_changes:
            raise ModelError(
                f"the fixed model is unverified, so it was not saved: {self.verification.reason}. "
                f"To verify, {self.verification.remedy}; to save it as it is, pass require_verified=False"
            )
        files = [(self._graph, Path(path))]
        if self._tail is not None and (tail_path := self.tail_path(path)):
            files.insert(0, (self._tail, tail_path))
        for _, target in files:
            refuse_to_overwrite(target, self._protected, force=force)
        for graph, target in files:
            backend_for(graph.format).save(graph, target, self._protected, force=force)
