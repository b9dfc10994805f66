"""What `fix` shows on a page: the model before and after, with the nodes that changed, and a cut's second model."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from tidlcheck.findings import Report
from tidlcheck.fixes.accuracy.results import Tuning
from tidlcheck.fixes.driver.record import Change, Skip
from tidlcheck.fixes.result import FixResult
from tidlcheck.graph import Graph, Node
from tidlcheck.render import text
from tidlcheck.render.accuracy import accuracy_headline
from tidlcheck.render.fix import deny_lines, outcome_lines, shown_skips, skip_reason
from tidlcheck.render.html.changes import CUT_POSTPROCESSING, ChangedNodes, changed_nodes, counterpart_of
from tidlcheck.render.html.drawing import Drawing, links_to
from tidlcheck.render.html.reports import cuts_section, findings_section, input_looks, node_looks
from tidlcheck.render.html.view import Entry, Links, Look, Note, Section, View

_SECOND_MODEL = "second model"
_IN_SECOND_MODEL = Look("cpu", "on the CPU", "CPU")


class FixViews:
    """Makes the views of one run of `fix`. `written` is the fixed model's path, if it is known to have one."""

    def __init__(
        self, original: Graph, path: str | None, result: FixResult, written: str | None, *, is_dry_run: bool
    ) -> None:
        self._original = original
        self._name = path or "the model"
        # Never the bare name of the original, of which the new verdict does not hold.
        self._title = written or f"{self._name}, once fixed"
        self._result = result
        self._written = written
        self._is_dry_run = is_dry_run
        self._changes = list(changed_nodes(original, result))

    def before_and_after(self, before: Report, after: Report, suffix: str) -> tuple[View, View]:
        """For one release, which `suffix` names in the tabs if there are several."""
        before = _without_broken_promises(before, self._result)
        skips = shown_skips(self._result)
        after = _with_reasons(after, skips)
        old = Drawing(self._original, lambda graph: self._looks_before(before, graph), input_looks=input_looks(before))
        new = Drawing(self._result.graph, lambda graph: self._looks_after(after, graph), input_looks=input_looks(after))
        old_tab = f"before{suffix}"
        new_tab = f"after{suffix}"

        old_entries = []
        new_entries = []
        for changed in self._changes:
            old_boxes, new_boxes = self._boxes_of(changed, old, new)
            old_links = links_to(old_boxes, "before") + links_to(new_boxes, "after", new_tab)
            new_links = links_to(new_boxes, "after") + links_to(old_boxes, "before", old_tab)
            if changed.change.name == CUT_POSTPROCESSING:
                old_links += (Links((), tab=_SECOND_MODEL),)
                new_links += (Links((), tab=_SECOND_MODEL),)
            old_entries.append(Entry(self._note(changed.change), old_links))
            new_entries.append(Entry(self._note(changed.change), new_links))

        old_view = View(
            tab=old_tab,
            title=before.path or "model",
            verdict=before.verdict,
            headline=text.headline(before),
            tab_has_verdict=True,
            lines=("the model as it was given", *text.summary(before)),
            sections=(findings_section(before, old), Section("Changes", tuple(old_entries)), cuts_section(before, old)),
        )
        new_sections = (
            findings_section(after, new),
            Section("Changes", tuple(new_entries), if_empty="Nothing was changed."),
            Section("Not applied", tuple(_skip_entries(skips, new))),
            Section("Checks", tuple(self._checks(new))),
            cuts_section(after, new),
        )
        new_view = View(
            tab=new_tab,
            title=self._title,
            verdict=after.verdict,
            qualifier="would be" if self._is_dry_run else "",
            headline=text.headline(after),
            tab_has_verdict=True,
            lines=tuple(self._lines(after)),
            alerts=tuple(self._alerts(before)),
            sections=new_sections,
        )
        return old.shown_in(old_view), new.shown_in(new_view)

    def second_model(self) -> View | None:
        """The post-processing, where it was cut off."""
        tail = self._result.tail_graph
        if tail is None:
            return None
        drawing = Drawing(tail, _looks_of_second_model)
        message = "Its inputs are the fixed model's outputs, and its outputs are the original's."
        entry = Entry(Note("note", "how to run it", message), links_to(drawing.at(tail.inputs), "inputs"))
        view = View(
            tab=_SECOND_MODEL,
            title=self._name_of_second_model(),
            headline="The post-processing, which runs on the CPU after the fixed model",
            lines=(text.counted(len(tail.nodes), "node"),),
            alerts=self._dry_run_alerts(),
            sections=(Section("Notes", (entry,)),),
        )
        return drawing.shown_in(view)

    def accuracy(self, tuning: Tuning) -> list[View]:
        from tidlcheck.render.html.accuracy import accuracy_views

        return accuracy_views(tuning, self._result.graph, self._title, (*self._dry_run_alerts(), *self._doubts()))

    def _dry_run_alerts(self) -> tuple[str, ...]:
        return (f"Dry run: nothing was written, and {self._name} is as it was.",) if self._is_dry_run else ()

    def _alerts(self, before: Report) -> Iterator[str]:
        accuracy = self._result.accuracy
        yield from (f"{alert} Its own verdict is '{before.verdict}'." for alert in self._dry_run_alerts())
        yield from self._doubts()
        if accuracy is not None and not accuracy.is_met:
            yield accuracy_headline(accuracy)

    def _doubts(self) -> Iterator[str]:
        """Why the fixed model may not compute what the original does."""
        result = self._result
        if result.changed and not result.verified:
            yield f"Unverified: {result.verification.reason}."
        if inexact := [change.name for change in result.applied if change.safety != "exact"]:
            yield f"The results have changed, by {', '.join(dict.fromkeys(inexact))}."

    def _lines(self, report: Report) -> Iterator[str]:
        result = self._result
        yield from text.summary(report)
        if result.verified and result.exact:
            yield "Verified: the outputs match the original's"
        if result.tail_graph is not None:
            yield f"The post-processing is in {self._name_of_second_model()}"
        yield from text.advice(report, is_simulated=result.accuracy is not None)

    def _name_of_second_model(self) -> str:
        if self._written is None:
            return "OUT.tail.onnx, beside the fixed model OUT.onnx"
        return str(self._result.tail_path(self._written))

    def _boxes_of(self, changed: ChangedNodes, old: Drawing, new: Drawing) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Where a change leads in the original and in the fixed model."""
        fixed = self._result.graph
        if changed.change.name == "pin-shapes":
            pinned = [name for name in fixed.inputs if self._original.stored.get(name) != fixed.stored.get(name)]
            return old.at(pinned), new.at(pinned)
        removed = [node.output for node in changed.before]
        if changed.change.name == CUT_POSTPROCESSING:
            return old.at(removed), new.at(fixed.outputs)
        old_boxes = old.at(removed)
        new_boxes = new.at(node.output for node in changed.after)
        if old_boxes or new_boxes:
            return old_boxes, new_boxes
        # Constants have no boxes, so a change of them alone leads to their readers.
        names = [*removed, *changed.change.nodes]
        return old.named(names), new.named(names) or new.quoted_in([changed.change.detail])

    def _note(self, change: Change) -> Note:
        more = [change.detail] if change.detail else []
        if change.name == CUT_POSTPROCESSING:
            more.append(f"The second model is {self._name_of_second_model()}.")
        title = change.name if change.count == 1 else f"{change.name} ({change.count:,} times)"
        return Note("applied" if change.safety == "exact" else "inexact", title, change.summary, more=tuple(more))

    def _checks(self, drawing: Drawing) -> Iterator[Entry]:
        result = self._result
        first, *others = (line.strip() for line in outcome_lines(result))
        label = "note" if result.verified and result.exact and not result.grew_much else "warning"
        yield Entry(Note(label, "against the original", first, more=tuple(others)))
        for line in deny_lines(result):
            yield Entry(Note("warning", "deny list", line), links_to(drawing.named(result.deny_nodes)))

    def _looks_before(self, report: Report, graph: Graph) -> dict[Node, Look]:
        looks = node_looks(report, graph)
        for changed in self._changes:
            for node in changed.before:
                if changed.change.name == CUT_POSTPROCESSING:
                    word = "cut off"
                elif counterpart_of(node, self._result.graph) is not None:
                    word = "changed"
                elif changed.after and node.output not in self._result.graph.constants:
                    word = "replaced"
                else:
                    word = "removed"
                self._mark(looks, node, changed.change, word)
        return looks

    def _looks_after(self, report: Report, graph: Graph) -> dict[Node, Look]:
        looks = node_looks(report, graph)
        for changed in self._changes:
            for node in changed.after:
                word = "new" if counterpart_of(node, self._original) is None else "changed"
                self._mark(looks, node, changed.change, word)
        return looks

    def _mark(self, looks: dict[Node, Look], node: Node, change: Change, word: str) -> None:
        if (look := looks.get(node)) is not None:
            notes = (*look.notes, self._note(change))
            looks[node] = msgspec.structs.replace(look, notes=notes, change=look.change or word)


def _looks_of_second_model(graph: Graph) -> dict[Node, Look]:
    return {node: _IN_SECOND_MODEL for node in graph.nodes if node.output not in graph.constants}


def _without_broken_promises(report: Report, result: FixResult) -> Report:
    """The original's findings name only the cures that were applied to them."""
    applied = {change.name for change in result.applied}
    skipped = {(skip.name, skip.output) for skip in result.skipped}
    findings = []
    for finding in report.findings:
        cure = finding.fix
        if cure is not None and (cure.name not in applied or (cure.name, finding.output) in skipped):
            findings.append(msgspec.structs.replace(finding, fix=None))
        else:
            findings.append(finding)
    return msgspec.structs.replace(report, findings=tuple(findings))


def _with_reasons(report: Report, skips: Sequence[Skip]) -> Report:
    """Each finding that remains says why, ahead of its general advice."""
    by_place: Mapping[str | None, Skip] = {place: skip for skip in skips for place in (skip.node, skip.output) if place}
    findings = []
    for finding in report.findings:
        skip = by_place.get(finding.output) or by_place.get(finding.node)
        if skip is None:
            # One of the whole model, such as the cut, that its advice would offer again.
            skip = next((skip for skip in skips if skip.node is None and skip.name in finding.help), None)
        if skip is None or finding.severity == "note":
            findings.append(finding)
            continue
        help = f"{skip.name} was not applied: {skip_reason(skip).rstrip('.')}. In general: {finding.help}"
        findings.append(msgspec.structs.replace(finding, help=help, fix=None))
    return msgspec.structs.replace(report, findings=tuple(findings))


def _skip_entries(skips: Sequence[Skip], drawing: Drawing) -> Iterator[Entry]:
    groups: dict[tuple[str, str], list[Skip]] = {}
    for skip in skips:
        reason = skip_reason(skip)
        if skip.kind == "error":
            reason = f"a fault in tidlcheck: {reason}"
        groups.setdefault((skip.name, reason), []).append(skip)
    for (name, reason), group in groups.items():
        boxes = drawing.at(skip.output for skip in group) or drawing.named(skip.node for skip in group)
        yield Entry(Note("declined", name, reason), links_to(boxes))
