"""What is predicted for one model and one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tidlcheck.findings import Effect, Finding, Placement, Verdict
from tidlcheck.graph import Node, Types
from tidlcheck.importer.context import ImportContext


@dataclass(frozen=True)
class Prediction:
    verdict: Verdict
    findings: tuple[Finding, ...]
    placements: Mapping[Node, Placement]
    subgraphs: Sequence[Sequence[Node]]
    types: Types
    """The true types."""
    context: ImportContext
    parts: tuple["Prediction", ...] = ()
    """Where several releases were asked, the answer of each, oldest first."""
    optimizer_level: Literal["on", "off"] = "on"
    """The level of ONNX Runtime's optimiser to compile and run with: the user's, or else on unless off does better."""

    @cached_property
    def troubles(self) -> frozenset[tuple[str | None, Effect]]:
        """Each node that has a finding, by its first output, with that finding's effect."""
        return frozenset((found.output, found.effect) for found in self.findings)
