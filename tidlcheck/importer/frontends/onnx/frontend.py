"""The stages of a prediction for an ONNX model, whose nodes go into the layer graph as they are."""

import dataclasses
from collections.abc import Sequence

from tidlcheck.analysis.inference import Inferrer
from tidlcheck.analysis.shapes import as_onnx_1_14_infers, infer_shapes
from tidlcheck.findings import Finding, verdict_of
from tidlcheck.graph import Graph, Types
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.conclusion import conclude, final_findings
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.dequantized import with_dequantized_constants
from tidlcheck.importer.frontends.onnx.optimizer import optimize
from tidlcheck.importer.frontends.onnx.optimizer.view import is_rewritten, provider_view
from tidlcheck.importer.frontends.onnx.optimizer_levels import Restatement, findings_of_the_run, under_the_chosen_level
from tidlcheck.importer.frontends.onnx.osrt import run_osrt
from tidlcheck.importer.frontends.onnx.patterns import shuffled_nodes
from tidlcheck.importer.frontends.onnx.setup import check_setup
from tidlcheck.importer.frontends.onnx.specification import check_specification
from tidlcheck.importer.frontends.onnx.standalone import run_standalone
from tidlcheck.importer.frontends.onnx.stored_shapes import stored_types, tensors_without_shapes, with_missing_shapes
from tidlcheck.importer.frontends.onnx.unreadable import report_unreadable_nodes
from tidlcheck.importer.frontends.soundness import check_soundness
from tidlcheck.importer.prediction import Offload, Prediction
from tidlcheck.target import Profile

_WITH_WEIGHTS = frozenset(
    {
        *("Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "PRelu"),
        *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    }
)


def run(graph: Graph, profile: Profile) -> Prediction:
    context = _context_of(graph, profile)
    findings = FindingCollector(profile)
    check_soundness(context, findings, _WITH_WEIGHTS, must_be_sorted=True)
    check_specification(context, findings)
    # TIDL's rules say nothing about a node that makes no sense, or about those behind it.
    if context.inferred.invalid:
        return conclude(context, findings.result(), Offload())
    if unreadable := report_unreadable_nodes(context, findings):
        readable = tuple(node for node in context.nodes if node not in unreadable)
        check_setup(dataclasses.replace(context, nodes=readable), findings)
        return conclude(context, findings.result(), Offload())
    check_setup(context, findings)
    about_the_file = findings.result()

    off = _run_flow(context, about_the_file)
    if not profile.is_osrt or not profile.device.accelerator:
        return off
    if profile.options.shape_inference:
        return _with_optimizer(graph, off, about_the_file, context.recorded)
    missing = tensors_without_shapes(context)
    if not missing:
        return _with_optimizer(graph, off, about_the_file, graph.stored)

    as_stored = _run_flow(dataclasses.replace(context, recorded=stored_types(context)))
    if profile.options.ort_optimizer == "on":
        as_stored = _with_optimizer(graph, as_stored, (), graph.stored)
    with_shapes = _with_optimizer(graph, off, about_the_file, context.recorded)
    return with_missing_shapes(with_shapes, as_stored, missing)


def _context_of(graph: Graph, profile: Profile) -> ImportContext:
    inferrer = Inferrer(graph)
    inferred = infer_shapes(graph, inferrer=inferrer)
    # osrt is first judged with inferred shapes, so that a file without shapes gets all its findings.
    if profile.is_osrt or profile.options.shape_inference:
        recorded = as_onnx_1_14_infers(graph, inferrer)
    else:
        recorded = graph.stored
    return ImportContext.of(with_dequantized_constants(graph, profile), profile, inferred, recorded)


def _run_flow(context: ImportContext, about_the_file: Sequence[Finding] = ()) -> Prediction:
    """The prediction for this very graph, with these recorded shapes."""
    findings = FindingCollector(context.profile)
    if shuffled := shuffled_nodes(context, findings):
        context = dataclasses.replace(context, shuffled=shuffled)
    run_flow = run_osrt if context.profile.is_osrt else run_standalone
    offload = run_flow(context, findings)
    return conclude(context, (*about_the_file, *findings.result()), offload)


def _with_optimizer(graph: Graph, off: Prediction, about_the_file: Sequence[Finding], in_file: Types) -> Prediction:
    """Judge what ONNX Runtime's optimiser makes of the graph too, unless the user has it off."""
    context = off.context
    profile = context.profile
    if profile.options.ort_optimizer == "off":
        return off
    work = optimize(graph, context.inferred, profile)
    # A new order of the nodes and default attributes change nothing for a graph that TIDL takes whole.
    is_whole = off.verdict == "accelerated" and len(off.subgraphs) == 1
    if (is_whole and not work.edits) or not is_rewritten(work):
        findings = (*off.findings, *findings_of_the_run(work))
        on = dataclasses.replace(off, verdict=verdict_of(findings), findings=findings)
    else:
        view = provider_view(work, {name for name, tensor in in_file.items() if tensor.dtype})
        optimized_graph = with_dequantized_constants(view.graph, profile)
        optimized = _run_flow(ImportContext.of(optimized_graph, profile, view.inferred, view.recorded))
        on = Restatement(off, optimized, work, view).prediction(final_findings(context, about_the_file))
    return under_the_chosen_level(off, on)
