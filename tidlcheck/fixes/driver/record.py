"""What `fix` did and what it left out."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from tidlcheck.edit.base import Edit
from tidlcheck.findings import Effect, Safety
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
            return Skip(self.name, kind, reason, needs=needs)
        return Skip(self.name, kind, reason, self.edit.anchor.label, self.edit.anchor.output, needs)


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
        grouped.append(Change(name, safety, fixes[0].summary, len(nodes) or 1, nodes, detail, error))
    return tuple(grouped)


def described_fault(error: Exception) -> str:
    """A bug of ours in one line, with the place that a report of it needs."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}: {one_line(error)}"
