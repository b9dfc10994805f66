"""What `fix` returns."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tidlcheck.findings import Report, worst
from tidlcheck.fixes.driver import Outcome
from tidlcheck.fixes.kit import kit_for
from tidlcheck.formats.output import refuse_to_overwrite
from tidlcheck.graph import Graph

_LARGE_GROWTH = 0.10


class FixResult:
    def __init__(self, outcome: Outcome, reports: Sequence[Report], protected: frozenset[str]) -> None:
        self.applied = outcome.applied
        self.skipped = outcome.skipped
        self.verification = outcome.verification
        self.reports = tuple(reports)
        """What `lint` says of the fixed model, for each release."""
        self.report = worst(reports)
        self.multiply_accumulates = outcome.multiply_accumulates
        """Before and after."""
        self.deny_nodes = outcome.deny_nodes
        """Nodes to keep on the CPU, with which the faults that remain are predicted to go away."""
        self._graph, self._tail = outcome.graph, outcome.tail
        self._protected = protected

    @property
    def graph(self) -> Graph:
        """The fixed model in tidlcheck's own form, which is no part of the public interface."""
        return self._graph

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
    def grew_much(self) -> bool:
        return (self.growth or 0) > _LARGE_GROWTH

    @cached_property
    def model(self) -> Any:
        """The fixed model, with all its weights in memory: an `onnx.ModelProto`, or for other formats bytes."""
        return kit_for(self._graph.format).model(self._graph)

    @cached_property
    def tail(self) -> Any:
        """With `cut_postprocessing`, the `onnx.ModelProto` that turns the outputs of `model` into the original's."""
        return None if self._tail is None else kit_for(self._tail.format).model(self._tail)

    def tail_path(self, path: str | os.PathLike[str]) -> Path | None:
        """Where `save(path)` puts the tail, if there is one."""
        return None if self._tail is None else Path(path).with_suffix(".tail.onnx")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole file or nothing, and never over the input. Above 2 GB the weights go to `path`.data."""
        refuse_to_overwrite(Path(path), list(self._protected))
        if self._tail is not None and (beside := self.tail_path(path)):
            kit_for(self._tail.format).save(self._tail, beside, self._protected)
        kit_for(self._graph.format).save(self._graph, Path(path), self._protected)
