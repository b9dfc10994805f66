"""The report on one graph, for one release."""

import msgspec

from tidlcheck.analysis.provenance import source_of
from tidlcheck.errors import ModelError
from tidlcheck.estimate.cuts import find_cuts, measure_work
from tidlcheck.findings import Basis, Finding, NodeReport, Report, finding
from tidlcheck.findings.order import causes_first
from tidlcheck.fixes.hints import fix_hints
from tidlcheck.formats.carried import with_carried
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.linting.carried import findings_on_carried
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.linting.postprocessing import postprocessing_in
from tidlcheck.quantization.hazards import judge
from tidlcheck.target import Profile
from tidlcheck.target.settings import Settings

_ABOUT_THE_FILE = frozenset(
    {"external-data", "unsafe-name", "duplicate-node-name", "unsorted-nodes", "stale-shapes", "unrecorded-shape"}
)
"""Findings that name a node, though no change to the line that made it would cure them."""


def report_on(graph: Graph, settings: Settings, path: str | None = None, earlier: Prediction | None = None) -> Report:
    """Predict what TIDL does with the graph. Raises ModelError if the flow cannot read its format.

    `earlier` is a prediction that is used if it is for this graph and these settings.
    """
    given = settings.profile.for_format(graph.format)
    profile = with_carried(given, graph)
    prediction = judge(graph, profile, earlier)
    on_options = findings_on_carried(graph, given, profile, prediction)
    findings = causes_first([*fix_hints(graph, prediction, profile), *on_options], graph)
    findings = [_with_source(found, graph) for found in findings]
    subgraph_of = {node: index for index, group in enumerate(prediction.subgraphs) for node in group}
    report = Report(
        path=path,
        target=profile.target,
        verdict=prediction.verdict,
        subgraphs=len(prediction.subgraphs),
        nodes=tuple(
            NodeReport(node.name, node.op, node.output, prediction.placements[node], subgraph_of.get(node))
            for node in graph.nodes
        ),
        cuts=find_cuts(prediction),
        work=measure_work(prediction),
        basis=_basis_of(profile),
    )
    report = with_findings(report, findings, settings)
    postprocessing = postprocessing_in(graph, prediction, report.findings, profile)
    return msgspec.structs.replace(report, postprocessing=postprocessing)


def _with_source(found: Finding, graph: Graph) -> Finding:
    node = graph.producers.get(found.output or "")
    if node is None or graph.format != "onnx" or found.name in _ABOUT_THE_FILE:
        return found
    return msgspec.structs.replace(found, source=source_of(graph, node))


def unreadable_report(path: str | None, settings: Settings, error: ModelError) -> Report:
    unreadable = finding("unreadable-file", "unreadable", None, str(error), "documented")
    return Report(
        path=path,
        target=settings.profile.target,
        verdict="unreadable",
        findings=(unreadable,),
        settings_file=settings.file,
        fail_on=settings.fail_on,
    )


def _basis_of(profile: Profile) -> Basis:
    basis = profile.release.basis
    neighbours = tuple(key for key, _ in profile.neighbours)
    if not neighbours:
        return Basis(basis.evidence, basis.summary)
    if basis.between:
        return Basis("inferred", basis.summary, neighbours)
    summary = (
        f"answered from {' and '.join(neighbours)}, between which it lies; where they differ, the answer is unknown"
    )
    return Basis("inferred", summary, neighbours)
