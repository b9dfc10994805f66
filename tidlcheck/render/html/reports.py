"""What `lint` shows on a page."""

from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.findings import Finding, NodeReport, Report
from tidlcheck.findings.order import is_knock_on
from tidlcheck.graph import Graph, Node
from tidlcheck.render import text
from tidlcheck.render.html.boxes import BORDER
from tidlcheck.render.html.drawing import Drawing, links_to
from tidlcheck.render.html.view import Entry, Links, Look, Note, Section, View
from tidlcheck.render.postprocessing import postprocessing_remedies, postprocessing_summary, split_findings
from tidlcheck.render.sources import describe_sources

_SUBGRAPH_TONES = 16
"""As many as TIDL allows subgraphs."""
_NOT_PLACED = Look("neutral", "not placed", "-")


def report_view(report: Report, graph: Graph | None, tab: str) -> View:
    """`graph` is the model that the report is about."""
    drawing = Drawing(
        graph,
        lambda drawn: node_looks(report, drawn),
        input_looks=input_looks(report),
        why_no_graph=_why_no_graph(report),
    )
    sections = (findings_section(report, drawing), cuts_section(report, drawing), _gains_section(report, drawing))
    view = View(
        tab=tab,
        title=report.path or "model",
        verdict=report.verdict,
        headline=text.headline(report),
        tab_has_verdict=True,
        lines=(*text.summary(report), *text.advice(report)),
        sections=sections,
    )
    return drawing.shown_in(view)


def _why_no_graph(report: Report) -> str:
    if report.verdict == "unreadable":
        return "There is no graph to draw, as the file could not be read."
    return "There is no graph to draw, as no node was judged."


def findings_section(report: Report, drawing: Drawing) -> Section:
    entries = []
    if report.postprocessing is not None:
        entries.append(_postprocessing_entry(report, drawing))
    for findings, is_ignored in ((report.findings, False), (report.ignored, True)):
        for group in text.grouped(findings):
            entries.append(Entry(_note(group, is_ignored), _links(group, drawing)))
    return Section("Findings", tuple(entries), if_empty="No findings.")


def _links(group: Sequence[Finding], drawing: Drawing) -> tuple[Links, ...]:
    """To its nodes and their causes. A finding on an input has that input as its cause."""
    nodes = drawing.at(finding.output for finding in group)
    causes = drawing.at(finding.cause for finding in group)
    if nodes:
        caption = text.operators_of(group) if len(nodes) > 1 else ""
        return (Links(nodes, caption), *links_to(causes, "caused by"))
    named = drawing.named(finding.output for finding in group)
    return links_to(causes or named or drawing.quoted_in(finding.message for finding in group))


def _postprocessing_entry(report: Report, drawing: Drawing) -> Entry:
    _, refusals = split_findings(report)
    label = text.label_of(refusals[0]) if refusals else "note"
    summary = postprocessing_summary(report, refusals)
    note = Note(label, "post-processing", summary, commands=tuple(postprocessing_remedies(report)))
    if refusals:
        return Entry(note, links_to(drawing.at(finding.output for finding in refusals), text.operators_of(refusals)))
    return Entry(note, links_to(drawing.at(report.postprocessing.nodes if report.postprocessing else ())))


def cuts_section(report: Report, drawing: Drawing) -> Section:
    entries = (
        Entry(Note("cut", "", line.removeprefix("cut ")), links_to(drawing.at(cut.nodes)))
        for cut, line in text.described_cuts(report)
    )
    return Section("Cuts", tuple(entries))


def _gains_section(report: Report, drawing: Drawing) -> Section:
    entries = []
    cures = report.work.cures if report.work else ()
    for cure, line in zip(cures, text.cure_lines(report), strict=True):
        cured = [finding for finding in report.findings if finding.code == cure.code and cure.op in (None, finding.op)]
        entries.append(Entry(Note("note", "", line), _links(cured, drawing)))
    return Section("To gain", tuple(entries))


def _note(group: Sequence[Finding], is_ignored: bool) -> Note:
    first = group[0]
    label = "ignored" if is_ignored else text.label_of(first)
    message = text.what_was_seen(group)
    more = []
    if first.node is None:
        # No box shows the others' messages.
        message, *more = dict.fromkeys(finding.message for finding in group)
    if place := describe_sources(group):
        more.append(place)
    return Note(label, f"{first.code} {first.name}", message, text.remedy(group), first.evidence, tuple(more))


def _all_findings(report: Report) -> Iterator[tuple[Finding, bool]]:
    """Each with whether it is ignored."""
    yield from ((finding, False) for finding in report.findings)
    yield from ((finding, True) for finding in report.ignored)


def _with_finding(look: Look, finding: Finding, is_ignored: bool) -> Look:
    """Findings come worst first, so the first cause gives the badge."""
    note = _note([finding], is_ignored)
    look = msgspec.structs.replace(look, notes=(*look.notes, note))
    if look.mark or is_ignored or finding.severity == "note" or is_knock_on(finding):
        return look
    return msgspec.structs.replace(look, mark=note.label, stays_open=True)


def input_looks(report: Report) -> dict[str, Look]:
    looks: dict[str, Look] = {}
    for finding, is_ignored in _all_findings(report):
        if finding.output is None and finding.cause is not None:
            looks[finding.cause] = _with_finding(looks.get(finding.cause, BORDER), finding, is_ignored)
    return looks


def node_looks(report: Report, graph: Graph) -> dict[Node, Look]:
    """A Constant node is shown as its reader's parameter, unless it has a finding of its own."""
    with_findings = {finding.output for finding, _ in _all_findings(report)}
    looks = {}
    for node in report.nodes:
        if node.output in graph.producers and (node.placement != "constant" or node.output in with_findings):
            looks[graph.producers[node.output]] = _placement_look(node, report)
    for finding, is_ignored in _all_findings(report):
        if (producer := graph.producers.get(finding.output or "")) is not None:
            looks[producer] = _with_finding(looks.get(producer, _NOT_PLACED), finding, is_ignored)
    return looks


def _placement_look(node: NodeReport, report: Report) -> Look:
    meaning = text.placement_of(node, report)
    has_subgraphs = report.target.flow == "osrt"
    if node.placement == "accelerator":
        subgraph = node.subgraph or 0
        return Look(f"subgraph hue{subgraph % _SUBGRAPH_TONES}", meaning, f"S{subgraph}" if has_subgraphs else "ok")
    if node.placement == "cpu":
        return Look("cpu", meaning, "CPU" if has_subgraphs else "no")
    return Look("neutral", meaning, "-")
