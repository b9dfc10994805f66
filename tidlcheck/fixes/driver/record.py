"""What `fix` did and what it left out."""

import re
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from tidlcheck.edit.base import Edit
from tidlcheck.findings import Effect, Finding, Safety
from tidlcheck.findings.order import is_knock_on
from tidlcheck.fixes.rewrite import one_line
from tidlcheck.graph import Graph

SkipKind: TypeAlias = Literal["declined", "worse", "mismatch", "error"]
Key: TypeAlias = tuple[str, str]
"""A step or rewrite by name, and the first output of the node that it works on."""
EVERYWHERE = ""
"""In place of the output in a Key: at every node."""
Needs: TypeAlias = Literal["unsafe", "ort_optimizer_off"]


class Change(msgspec.Struct, frozen=True):
    """Every application of one step or rewrite."""

    name: str
    safety: Safety
    summary: str
    count: int
    nodes: tuple[str, ...] = ()
    detail: str = ""
    error: float | None = None
    """Where it is not exact: the largest measured change of an output, as a share of that output's scale."""


class Skip(msgspec.Struct, frozen=True):
    """A step or rewrite that was not applied, at one node or at all, and why."""

    name: str
    kind: SkipKind
    reason: str
    node: str | None = None
    output: str | None = None
    needs: Needs | None = None
    """The setting under which it would be applied."""
    was_made: bool = False
    """Whether it was applied, and then rolled back."""


@dataclass(frozen=True, eq=False)
class AppliedFix:
    """One application of a step or rewrite: an edit at one node, or a change of the whole graph."""

    name: str
    safety: Safety
    summary: str
    nodes: tuple[str, ...] = ()
    detail: str = ""
    edit: Edit | None = None
    answers: Effect | None = None
    """The effect of the finding that a rewrite answers. None for tidying."""
    operators: frozenset[str] = frozenset()
    """Those that the rewrite takes, of which its summary may name several."""

    @property
    def is_tidying(self) -> bool:
        return self.answers is None

    @property
    def key(self) -> Key:
        if self.edit is None:
            return self.name, EVERYWHERE
        return self.name, self.edit.anchor.output

    def touches(self, tensors: set[str]) -> bool:
        """Whether it removed or added a node that reads or writes one of these. A change of the whole graph may."""
        if self.edit is None:
            return True
        nodes = self.edit.removed + self.edit.added
        return any(not tensors.isdisjoint(node.inputs + node.outputs) for node in nodes)

    def skipped(self, kind: SkipKind, reason: str, needs: Needs | None = None) -> Skip:
        if self.edit is None:
            return Skip(self.name, kind, reason, needs=needs, was_made=True)
        return Skip(self.name, kind, reason, self.edit.anchor.label, self.edit.anchor.output, needs, was_made=True)


@dataclass(frozen=True, eq=False)
class FixStage:
    """One batch of fixes, all exact or all of one name. Graphs share their parts, so keeping every one is cheap."""

    before: Graph
    after: Graph
    fixes: tuple[AppliedFix, ...]

    @property
    def is_exact(self) -> bool:
        return self.fixes[0].safety == "exact"


def changes(stages: Iterable[FixStage], errors: dict[str, float]) -> tuple[Change, ...]:
    """The fixes grouped by name and safety, in the order of their first appearance."""
    groups: dict[tuple[str, Safety], list[AppliedFix]] = {}
    for stage in stages:
        for fix in stage.fixes:
            groups.setdefault((fix.name, fix.safety), []).append(fix)
    grouped = []
    for (name, safety), fixes in groups.items():
        nodes = tuple(label for fix in fixes for label in fix.nodes)
        detail = "; ".join(dict.fromkeys(fix.detail for fix in fixes if fix.detail))
        error = None if safety == "exact" else errors.get(name)
        grouped.append(Change(name, safety, _summary(fixes), len(nodes) or 1, nodes, detail, error))
    return tuple(grouped)


def _summary(fixes: Sequence[AppliedFix]) -> str:
    """The rewrite's own, unless that names an operator or a way of rewriting that this model did not need."""
    edits = [fix.edit for fix in fixes if fix.edit is not None]
    removed = dict.fromkeys(node.op for edit in edits for node in edit.removed)
    added = dict.fromkeys(node.op for edit in edits for node in edit.added)
    summary = fixes[0].summary
    words = re.findall(r"\w+", summary)
    names_others = not fixes[0].operators.intersection(words) <= removed.keys() | added.keys()
    is_replaced = not fixes[0].is_tidying and bool(added) and not removed.keys() <= added.keys()
    if not names_others and not (is_replaced and "or" in words):
        return summary
    if not added:
        return f"Remove {_listed(removed)}."
    if added.keys() == removed.keys():
        return f"Write {_listed(removed)} in a form that TIDL takes."
    if removed.keys() < added.keys():
        return f"Add {_listed(op for op in added if op not in removed)} to {_listed(removed)}."
    return f"Write {_listed(removed)} as {_listed(added)}."


def _listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


_ONLY_ON_REQUEST = ("cut-postprocessing", "simplify", "prelu-to-relu")


def skips_that_matter(skipped: Iterable[Skip], remaining: Iterable[Finding]) -> list[Skip]:
    """Our own faults, what the user asked for, and for each finding that remains, the best reason why it does."""
    serious = [finding for finding in remaining if finding.effect != "note" and not is_knock_on(finding)]
    places = {place for finding in serious for place in (finding.node, finding.output) if place}
    shown = []
    by_node: dict[str, Skip] = {}
    for skip in skipped:
        if skip.kind == "error" or skip.name in _ONLY_ON_REQUEST or (skip.node is None and serious):
            shown.append(skip)
        elif skip.node is not None and not places.isdisjoint((skip.node, skip.output)):
            # Of equal ones the first stays, as the rewrite meant for a node is tried first.
            by_node[skip.node] = max(by_node.get(skip.node, skip), skip, key=_came_close)
    return [*shown, *by_node.values()]


def _came_close(skip: Skip) -> tuple[bool, bool]:
    """A fix that a setting admits, or that was made and taken back, tells more than one that never matched."""
    return skip.needs is not None, skip.was_made


def described_fault(error: Exception) -> str:
    """A bug of ours in one line, with the place that a report of it needs."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}: {one_line(error)}"
