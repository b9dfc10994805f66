"""What `lint` and `fix` show on a page."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, NodeReport, Report
from tidlcheck.findings.order import is_knock_on
from tidlcheck.graph import Graph, Node, Types
from tidlcheck.render import text
from tidlcheck.render.html.boxes import boxes_of
from tidlcheck.render.html.layout import lay_out
from tidlcheck.render.html.view import Group, Look, Note, View
from tidlcheck.render.postprocessing import postprocessing_remedies, postprocessing_summary, split_findings
from tidlcheck.render.sources import describe_sources

if TYPE_CHECKING:
    from tidlcheck.fixes.result import FixResult

_SUBGRAPH_TONES = 4
_SHOWN_CUTS = 20


def report_view(report: Report, drawn: tuple[Graph, Types] | None, tab: str) -> View:
    """`drawn` is the model that the report is about, with its true types."""
    boxes, place = boxes_of(*drawn, _looks(report, drawn[0])) if drawn else ((), {})
    groups = [
        Group(
            _note(group, is_ignored),
            text.operators_of(group),
            tuple(dict.fromkeys(place[found.output] for found in group if found.output in place)),
        )
        for findings, is_ignored in ((report.findings, False), (report.ignored, True))
        for group in text.grouped(findings)
    ]
    if report.postprocessing is not None:
        groups.insert(0, _postprocessing_group(report, place))
    for cut, line in islice(text.described_cuts(report), _SHOWN_CUTS):
        members = tuple(place[name] for name in cut.nodes if name in place)
        groups.append(Group(Note("cut", "", line.removeprefix("cut ")), boxes=members))
    return View(
        tab=tab,
        title=report.path or "model",
        verdict=report.verdict,
        headline=text.headline(report),
        lines=(*text.summary(report), *text.cure_lines(report)[:1], *text.advice(report)),
        groups=tuple(groups),
        boxes=boxes,
        bands=lay_out(boxes),
    )


def _postprocessing_group(report: Report, place: Mapping[str, int]) -> Group:
    _, refusals = split_findings(report)
    ways = "; ".join(f"{way}: {command}" for way, command in postprocessing_remedies(report))
    label = text.label_of(refusals[0]) if refusals else "note"
    note = Note(label, "post-processing", postprocessing_summary(report, refusals), ways)
    boxes = dict.fromkeys(place[found.output] for found in refusals if found.output and found.output in place)
    return Group(note, text.operators_of(refusals), tuple(boxes))


def with_changes(view: View, result: "FixResult") -> View:
    """The view of a fixed model, with what was done to it."""
    from tidlcheck.render.fix import change_lines, deny_lines, outcome_lines

    warnings = ("UNVERIFIED", "RESULTS CHANGED")
    outcome = outcome_lines(result)
    alerts = [
        Note("warning", line.partition(": ")[0], line.partition(": ")[2])
        for line in outcome
        if line.startswith(warnings)
    ]
    changes = [
        Note("applied", f"{change.count} x {change.name}", change.summary, change.detail) for change in result.applied
    ]
    return msgspec.structs.replace(
        view,
        lines=(*view.lines, *outcome, *deny_lines(result)),
        log="\n".join(map(plain, change_lines(result))),
        groups=(*map(Group, alerts), *view.groups, *map(Group, changes)),
    )


def _note(group: Sequence[Finding], is_ignored: bool) -> Note:
    first = group[0]
    label = "ignored" if is_ignored else text.label_of(first)
    message = text.what_was_seen(group)
    if place := describe_sources(group):
        message += f" ({place})"
    return Note(label, f"{first.code} {first.name}", message, text.remedy(group), first.evidence)


def _looks(report: Report, graph: Graph) -> dict[Node, Look]:
    """A Constant node is shown as its reader's parameter, unless it has a finding of its own."""
    notes: dict[str | None, list[Note]] = {}
    for findings, is_ignored in ((report.findings, False), (report.ignored, True)):
        for found in findings:
            notes.setdefault(found.output, []).append(_note([found], is_ignored))
    causes = {found.output for found in report.findings if found.severity != "note" and not is_knock_on(found)}
    return {
        graph.producers[node.output]: Look(
            _tone(node), text.placement_of(node, report), tuple(notes.get(node.output, ())), node.output in causes
        )
        for node in report.nodes
        if node.output in graph.producers and (node.placement != "constant" or node.output in notes)
    }


def _tone(node: NodeReport) -> str:
    if node.placement == "accelerator":
        return f"subgraph{(node.subgraph or 0) % _SUBGRAPH_TONES}"
    return "cpu" if node.placement == "cpu" else "neutral"
