"""What is predicted for one model and one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import msgspec

from tidlcheck.findings import Effect, Finding, Placement, Verdict
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.network import Network
from tidlcheck.target import Profile

OptimizerLevel: TypeAlias = Literal["on", "off"]


class Offload(msgspec.Struct, frozen=True):
    """Where one flow puts the nodes. A node that it names nowhere was not judged."""

    subgraphs: Sequence[Sequence[Node]] = ()
    on_cpu: Sequence[Node] = ()
    """In the stand-alone flow, which has no fallback, the nodes that the importer refuses."""
    patterns: Sequence[Sequence[Node]] = ()
    networks: Sequence[Network] = ()

    @classmethod
    def of_one_network(
        cls, accepted: Sequence[Node], refused: Sequence[Node], networks: Sequence[Network] = ()
    ) -> "Offload":
        """The result of a stand-alone importer."""
        return cls([accepted] if accepted else [], refused, networks=networks)


@dataclass(frozen=True)
class Prediction:
    """What TIDL will do with a model: the verdict, the findings behind it, and where each node runs."""

    verdict: Verdict
    findings: tuple[Finding, ...]
    placements: Mapping[Node, Placement]
    subgraphs: Sequence[Sequence[Node]]
    types: Types
    """The true types."""
    context: ImportContext
    patterns: Sequence[Sequence[Node]] = ()
    """The groups of nodes that osrt's decision admits whole."""
    networks: Sequence[Network] = ()
    """For an ONNX model, the layer graph of each subgraph after the importer's merges."""
    parts: tuple["Prediction", ...] = ()
    """Where several releases were asked, the answer of each, oldest first."""
    optimizer_level: OptimizerLevel = "on"
    """The level of ONNX Runtime's optimiser to compile and run with: the user's, or else on unless off does better."""

    def is_for(self, graph: Graph, profile: Profile) -> bool:
        """Whether it is known to be what `predict` gives for these very objects."""
        return not self.parts and self.context.graph is graph and self.context.profile is profile

    @cached_property
    def known_hazards(self) -> dict[Profile, tuple[Finding, ...]]:
        """What `find_hazards` has worked out."""
        return {}

    @cached_property
    def troubles(self) -> frozenset[tuple[str | None, Effect]]:
        """Each node that has a finding, by its first output, with that finding's effect."""
        return frozenset((finding.output, finding.effect) for finding in self.findings)
