"""The whole prediction for one model and one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.findings import Finding, Placement, Verdict, verdict_of
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.importer.osrt import run_osrt
from tidlcheck.importer.setup import check_setup
from tidlcheck.importer.soundness import check_soundness
from tidlcheck.importer.standalone import run_standalone
from tidlcheck.importer.subject import Subject
from tidlcheck.targets import Profile


@dataclass(frozen=True)
class Prediction:
    verdict: Verdict
    findings: tuple[Finding, ...]
    placements: Mapping[Node, Placement]
    subgraphs: Sequence[Sequence[Node]]
    types: Types
    """The true types."""
    subject: Subject


def predict(graph: Graph, profile: Profile) -> Prediction:
    subject = Subject(graph, profile)
    placements: dict[Node, Placement] = dict.fromkeys(graph.nodes, "constant")
    placements.update(dict.fromkeys(subject.nodes, "unknown"))
    subgraphs: list[list[Node]] = []
    check_soundness(subject)
    # TIDL's rules say nothing about a node that makes no sense, or about those behind it.
    if not subject.truth.invalid:
        check_setup(subject)
        subgraphs, on_cpu = run_osrt(subject) if profile.is_osrt else run_standalone(subject)
        placements.update(dict.fromkeys(on_cpu, "cpu"))
        placements.update((node, "accelerator") for group in subgraphs for node in group)
    findings = tuple(dict.fromkeys(subject.findings))
    return Prediction(verdict_of(findings), findings, placements, subgraphs, subject.truth.types, subject)
