"""The whole prediction for one model and one target."""

import dataclasses
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.evidence import as_known, report_unknown_support
from tidlcheck.importer.frontends.onnx.optimizer import optimize
from tidlcheck.importer.frontends.onnx.optimizer.view import is_rewritten, provider_view
from tidlcheck.importer.frontends.onnx.optimizer_levels import Restatement, findings_of_the_run, under_the_chosen_level
from tidlcheck.importer.frontends.onnx.osrt import run_osrt
from tidlcheck.importer.frontends.onnx.patterns import shuffled_nodes
from tidlcheck.importer.frontends.onnx.setup import check_setup
from tidlcheck.importer.frontends.onnx.soundness import check_soundness
from tidlcheck.importer.frontends.onnx.standalone import run_standalone
from tidlcheck.importer.frontends.onnx.stored_shapes import stored_types, tensors_without_shapes, with_missing_shapes
from tidlcheck.importer.prediction import Prediction
from tidlcheck.importer.releases import combine
from tidlcheck.target import Profile

_UNREADABLE_NODE = (LookupError, TypeError, ValueError, ArithmeticError)
"""The rules take nodes for valid, which nothing can establish for other domains or opsets beyond `onnx`."""


class Stages(Protocol):
    """What the package `tidlcheck.importer.<format>` offers, for each format but ONNX."""

    def shapes_of(self, graph: Graph) -> InferredShapes: ...

    def run(self, context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
        """Gather all findings on the subject. Answers the subgraphs, and the nodes that are refused."""


def predict(graph: Graph, profile: Profile) -> Prediction:
    profile = profile.for_format(graph.format)
    if profile.neighbours:
        return combine([predict(graph, side) for side in profile.sides], profile)
    if graph.format == "onnx":
        return _predict_onnx(graph, profile)
    stages = cast(Stages, import_module(f"tidlcheck.importer.frontends.{graph.format}"))
    context = ImportContext(graph, profile, stages.shapes_of(graph))
    return _prediction(context, *stages.run(context))


def _predict_onnx(graph: Graph, profile: Profile) -> Prediction:
    context = ImportContext(graph, profile)
    check_soundness(context)
    # TIDL's rules say nothing about a node that makes no sense, or about those behind it.
    if context.inferred.invalid:
        return _prediction(context, [], [])
    try:
        check_setup(context)
    except _UNREADABLE_NODE as error:
        return _not_judged(context, error)
    about_the_file = list(context.findings)
    off = _run_flow(context)
    if not profile.is_osrt or not profile.device.accelerator:
        return off
    if profile.options.shape_inference:
        return _with_optimizer(graph, off, about_the_file, context.recorded)
    missing = tensors_without_shapes(context)
    if not missing:
        return _with_optimizer(graph, off, about_the_file, graph.stored)
    as_stored = _run_flow(context.with_shapes(stored_types(context)))
    if profile.options.ort_optimizer == "on":
        as_stored = _with_optimizer(graph, as_stored, [], graph.stored)
    return with_missing_shapes(_with_optimizer(graph, off, about_the_file, context.recorded), as_stored, missing)


def _with_optimizer(graph: Graph, off: Prediction, about_the_file: Sequence[Finding], in_file: Types) -> Prediction:
    """Judge what ONNX Runtime's optimiser makes of the graph too, unless the user has it off."""
    context, profile = off.context, off.context.profile
    if profile.options.ort_optimizer == "off":
        return off
    try:
        work = optimize(graph, context.inferred, profile)
        # A new order of the nodes and default attributes change nothing for a graph that TIDL takes whole.
        is_whole = off.verdict == "accelerated" and len(off.subgraphs) == 1
        if (is_whole and not work.edits) or not is_rewritten(work):
            findings = (*off.findings, *findings_of_the_run(work))
            on = dataclasses.replace(off, verdict=verdict_of(findings), findings=findings)
        else:
            view = provider_view(work, {name for name, tensor in in_file.items() if tensor.dtype})
            seen = _run_flow(ImportContext.of_optimized(view.graph, profile, view.inferred, view.recorded))
            on = Restatement(off, seen, work, view).prediction(_finished(context, about_the_file))
    except _UNREADABLE_NODE as error:
        on = _not_judged(context.with_shapes(context.recorded), error)
    return under_the_chosen_level(off, on)


def _run_flow(context: ImportContext) -> Prediction:
    try:
        context.shuffled = shuffled_nodes(context)
        subgraphs, on_cpu = run_osrt(context) if context.profile.is_osrt else run_standalone(context)
    except _UNREADABLE_NODE as error:
        return _not_judged(context, error)
    return _prediction(context, subgraphs, on_cpu)


def _not_judged(context: ImportContext, error: Exception) -> Prediction:
    message = f"tidlcheck's rules cannot read one of the nodes ({type(error).__name__}: {error})"
    context.findings.append(finding("not-judged", "unknown", None, message, "inferred"))
    return _prediction(context, [], [])


def _prediction(context: ImportContext, subgraphs: list[list[Node]], on_cpu: list[Node]) -> Prediction:
    graph, profile = context.graph, context.profile
    report_unknown_support(context, [node for group in subgraphs for node in group])
    if doubtful := {found.output for found in context.findings if found.name == "unknown-support"}:
        subgraphs = [sure for group in subgraphs if (sure := [node for node in group if node.output not in doubtful])]
    placements: dict[Node, Placement] = dict.fromkeys(graph.nodes, "constant")
    placements.update(dict.fromkeys(context.nodes, "unknown"))
    placements.update(dict.fromkeys(on_cpu, "cpu"))
    placements.update((node, "accelerator") for group in subgraphs for node in group)
    findings = _finished(context, context.findings)
    level = profile.options.ort_optimizer or "on"
    return Prediction(verdict_of(findings), findings, placements, subgraphs, context.inferred.types, context, (), level)


def _finished(context: ImportContext, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(dict.fromkeys(_at_the_root(context, as_known(found, context.profile)) for found in findings))


def _at_the_root(context: ImportContext, found: Finding) -> Finding:
    """On a node that only computes a constant, the limit that it happens to break is beside the point."""
    is_the_point = found.name in ("constant-node", "bypassed-operator") or found.group in ("model", "partition")
    if found.output not in context.inferred.values or is_the_point:
        return found
    node = context.graph.producers[found.output or ""]
    message = f"it only computes a shape or constant, which TIDL does not fold ({found.message})"
    return finding("unfolded-arithmetic", found.effect, node, message, found.evidence)
