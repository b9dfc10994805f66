"""The whole prediction for one model and one target."""

import dataclasses
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from tidlcheck.analysis.shapes import Sweep
from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.importer.between import combine
from tidlcheck.importer.evidence import as_known, report_unknown_support
from tidlcheck.importer.levels import Restatement, findings_of_the_run, under_the_chosen_level
from tidlcheck.importer.optimizer import optimize
from tidlcheck.importer.optimizer.view import is_rewritten, provider_view
from tidlcheck.importer.osrt import run_osrt
from tidlcheck.importer.patterns import shuffled_nodes
from tidlcheck.importer.prediction import Prediction
from tidlcheck.importer.setup import check_setup
from tidlcheck.importer.soundness import check_soundness
from tidlcheck.importer.standalone import run_standalone
from tidlcheck.importer.stored_shapes import stored_types, tensors_without_shapes, with_missing_shapes
from tidlcheck.importer.subject import Subject
from tidlcheck.targets import Profile

_UNREADABLE_NODE = (LookupError, TypeError, ValueError, ArithmeticError)
"""The rules take nodes for valid, which nothing can establish for other domains or opsets beyond `onnx`."""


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
    check_soundness(subject)
    # TIDL's rules say nothing about a node that makes no sense, or about those behind it.
    if subject.truth.invalid:
        return _prediction(subject, [], [])
    try:
        check_setup(subject)
    except _UNREADABLE_NODE as error:
        return _not_judged(subject, error)
    about_the_file = list(subject.findings)
    off = _run_flow(subject)
    if not profile.is_osrt or not profile.device.accelerator:
        return off
    if profile.options.shape_inference:
        return _with_optimizer(graph, off, about_the_file, subject.recorded)
    missing = tensors_without_shapes(subject)
    if not missing:
        return _with_optimizer(graph, off, about_the_file, graph.stored)
    as_stored = _run_flow(subject.with_shapes(stored_types(subject)))
    if profile.options.ort_optimizer == "on":
        as_stored = _with_optimizer(graph, as_stored, [], graph.stored)
    return with_missing_shapes(_with_optimizer(graph, off, about_the_file, subject.recorded), as_stored, missing)


def _with_optimizer(graph: Graph, off: Prediction, about_the_file: Sequence[Finding], in_file: Types) -> Prediction:
    """Judge what ONNX Runtime's optimiser makes of the graph too, unless the user has it off."""
    subject, profile = off.subject, off.subject.profile
    if profile.options.ort_optimizer == "off":
        return off
    try:
        work = optimize(graph, subject.truth, profile)
        # A new order of the nodes and default attributes change nothing for a graph that TIDL takes whole.
        is_whole = off.verdict == "accelerated" and len(off.subgraphs) == 1
        if (is_whole and not work.edits) or not is_rewritten(work):
            findings = (*off.findings, *findings_of_the_run(work))
            on = dataclasses.replace(off, verdict=verdict_of(findings), findings=findings)
        else:
            view = provider_view(work, {name for name, tensor in in_file.items() if tensor.dtype})
            seen = _run_flow(Subject.of_optimized(view.graph, profile, view.truth, view.recorded))
            on = Restatement(off, seen, work, view).prediction(_finished(subject, about_the_file))
    except _UNREADABLE_NODE as error:
        on = _not_judged(subject.with_shapes(subject.recorded), error)
    return under_the_chosen_level(off, on)


def _run_flow(subject: Subject) -> Prediction:
    try:
        subject.shuffled = shuffled_nodes(subject)
        subgraphs, on_cpu = run_osrt(subject) if subject.profile.is_osrt else run_standalone(subject)
    except _UNREADABLE_NODE as error:
        return _not_judged(subject, error)
    return _prediction(subject, subgraphs, on_cpu)


def _not_judged(subject: Subject, error: Exception) -> Prediction:
    message = f"tidlcheck's rules cannot read one of the nodes ({type(error).__name__}: {error})"
    subject.findings.append(finding("not-judged", "unknown", None, message, "inferred"))
    return _prediction(subject, [], [])


def _prediction(subject: Subject, subgraphs: list[list[Node]], on_cpu: list[Node]) -> Prediction:
    graph, profile = subject.graph, subject.profile
    report_unknown_support(subject, [node for group in subgraphs for node in group])
    if doubtful := {found.output for found in subject.findings if found.name == "unknown-support"}:
        subgraphs = [sure for group in subgraphs if (sure := [node for node in group if node.output not in doubtful])]
    placements: dict[Node, Placement] = dict.fromkeys(graph.nodes, "constant")
    placements.update(dict.fromkeys(subject.nodes, "unknown"))
    placements.update(dict.fromkeys(on_cpu, "cpu"))
    placements.update((node, "accelerator") for group in subgraphs for node in group)
    findings = _finished(subject, subject.findings)
    level = profile.options.ort_optimizer or "on"
    return Prediction(verdict_of(findings), findings, placements, subgraphs, subject.truth.types, subject, (), level)


def _finished(subject: Subject, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(dict.fromkeys(_at_the_root(subject, as_known(found, subject.profile)) for found in findings))


def _at_the_root(subject: Subject, found: Finding) -> Finding:
    """On a node that only computes a constant, the limit that it happens to break is beside the point."""
    is_the_point = found.name in ("constant-node", "bypassed-operator") or found.code[0] in "MP"
    if found.output not in subject.truth.values or is_the_point:
        return found
    node = subject.graph.producers[found.output or ""]
    message = f"it only computes a shape or constant, which TIDL does not fold ({found.message})"
    return finding("unfolded-arithmetic", found.effect, node, message, found.evidence)
