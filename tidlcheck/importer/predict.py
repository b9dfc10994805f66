"""The whole prediction for one model and one target."""

from importlib import import_module
from typing import Protocol, cast

from tidlcheck.analysis.shapes import Sweep
from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Graph, Node
from tidlcheck.importer.between import combine
from tidlcheck.importer.evidence import as_known, report_unknown_support
from tidlcheck.importer.osrt import run_osrt
from tidlcheck.importer.patterns import shuffled_nodes
from tidlcheck.importer.prediction import Prediction
from tidlcheck.importer.setup import check_setup
from tidlcheck.importer.soundness import check_soundness
from tidlcheck.importer.standalone import run_standalone
from tidlcheck.importer.stored_shapes import stored_types, tensors_without_shapes, with_missing_shapes
from tidlcheck.importer.subject import Subject
from tidlcheck.targets import Profile


class Stages(Protocol):
    """What the package `tidlcheck.importer.<format>` offers, for each format but ONNX."""

    def truth_of(self, graph: Graph) -> Sweep: ...

    def run(self, subject: Subject) -> tuple[list[list[Node]], list[Node]]:
        """Gather all findings on the subject. Answers the subgraphs, and the nodes that are refused."""


def predict(graph: Graph, profile: Profile) -> Prediction:
    profile = profile.for_format(graph.format)
    if profile.neighbours:
        return combine([predict(graph, side) for side in profile.sides], profile)
    if graph.format == "onnx":
        return _predict_onnx(graph, profile)
    stages = cast(Stages, import_module(f"tidlcheck.importer.{graph.format}"))
    subject = Subject(graph, profile, stages.truth_of(graph))
    return _prediction(subject, *stages.run(subject))


def _predict_onnx(graph: Graph, profile: Profile) -> Prediction:
    subject = Subject(graph, profile)
    prediction = _prediction(subject, *_run_onnx(subject))
    if not profile.is_osrt or not profile.device.accelerator or subject.truth.invalid:
        return prediction
    if not profile.options.shape_inference and (missing := tensors_without_shapes(subject)):
        as_stored = subject.with_shapes(stored_types(subject))
        return with_missing_shapes(prediction, _prediction(as_stored, *_run_onnx(as_stored)), missing)
    return prediction


def _prediction(subject: Subject, subgraphs: list[list[Node]], on_cpu: list[Node]) -> Prediction:
    graph, profile = subject.graph, subject.profile
    report_unknown_support(subject, [node for group in subgraphs for node in group])
    if doubtful := {found.output for found in subject.findings if found.name == "unknown-support"}:
        subgraphs = [sure for group in subgraphs if (sure := [node for node in group if node.output not in doubtful])]
    placements: dict[Node, Placement] = dict.fromkeys(graph.nodes, "constant")
    placements.update(dict.fromkeys(subject.nodes, "unknown"))
    placements.update(dict.fromkeys(on_cpu, "cpu"))
    placements.update((node, "accelerator") for group in subgraphs for node in group)
    findings = tuple(dict.fromkeys(_at_the_root(subject, as_known(found, profile)) for found in subject.findings))
    level = profile.options.ort_optimizer or "on"
    return Prediction(verdict_of(findings), findings, placements, subgraphs, subject.truth.types, subject, (), level)


def _run_onnx(subject: Subject) -> tuple[list[list[Node]], list[Node]]:
    check_soundness(subject)
    # TIDL's rules say nothing about a node that makes no sense, or about those behind it.
    if subject.truth.invalid:
        return [], []
    try:
        check_setup(subject)
        subject.shuffled = shuffled_nodes(subject)
        return run_osrt(subject) if subject.profile.is_osrt else run_standalone(subject)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        # The rules take nodes for valid, which nothing can establish for other domains or opsets beyond `onnx`.
        message = f"tidlcheck's rules cannot read one of the nodes ({type(error).__name__}: {error})"
        subject.findings.append(finding("not-judged", "unknown", None, message, "inferred"))
        return [], []


def _at_the_root(subject: Subject, found: Finding) -> Finding:
    """On a node that only computes a constant, the limit that it happens to break is beside the point."""
    is_the_point = found.name in ("constant-node", "bypassed-operator") or found.code[0] in "MP"
    if found.output not in subject.truth.values or is_the_point:
        return found
    node = subject.graph.producers[found.output or ""]
    message = f"it only computes a shape or constant, which TIDL does not fold ({found.message})"
    return finding("unfolded-arithmetic", found.effect, node, message, found.evidence)
