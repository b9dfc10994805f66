"""What `fix` did and what it left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgspec

from tidlcheck.edit.base import Edit
from tidlcheck.findings import Effect, Safety
from tidlcheck.graph import Graph

SkipKind: TypeAlias = Literal["declined", "worse", "mismatch", "error"]
Key: TypeAlias = tuple[str, str]
"""A step or rewrite by name, and the first output of the node that it works on; "" stands for everywhere."""


class Change(msgspec.Struct, frozen=True):
    """Every use of one step or rewrite."""

    name: str
    safety: Safety
    summary: str
    count: int
    nodes: tuple[str, ...] = ()
    detail: str = ""
    error: float | None = None
    """Where it is not exact: the largest measured change of an output, as a share of that output's scale."""


class Skip(msgspec.Struct, frozen=True):
    name: str
    kind: SkipKind
    reason: str
    node: str | None = None
    output: str | None = None


@dataclass(frozen=True, eq=False)
class AppliedFix:
    """One use of a step or rewrite: an edit at one node, or a change of the whole graph."""

    name: str
    safety: Safety
    summary: str
    nodes: tuple[str, ...] = ()
    detail: str = ""
    edit: Edit | None = None
    answers: Effect | None = None
    """The effect of the finding that a rewrite answers. None for tidying."""

    @property
    def key(self) -> Key:
        return self.name, self.edit.anchor.output if self.edit else ""

    def skipped(self, kind: SkipKind, reason: str) -> Skip:
        anchor = self.edit.anchor if self.edit else None
        return Skip(self.name, kind, reason, anchor.label if anchor else None, anchor.output if anchor else None)


@dataclass(frozen=True, eq=False)
class Stage:
    """One batch of uses, all exact or all of one name. Graphs share their parts, so keeping every one is cheap."""

    before: Graph
    after: Graph
    uses: tuple[AppliedFix, ...]

    @property
    def is_exact(self) -> bool:
        return self.uses[0].safety == "exact"


def changes(stages: Iterable[Stage], errors: dict[str, float]) -> tuple[Change, ...]:
    """The uses grouped by name and safety, in the order of their first appearance."""
    groups: dict[tuple[str, Safety], list[AppliedFix]] = {}
    for stage in stages:
        for use in stage.uses:
            groups.setdefault((use.name, use.safety), []).append(use)
    grouped = []
    for (name, safety), uses in groups.items():
        nodes = tuple(label for use in uses for label in use.nodes)
        detail = "; ".join(dict.fromkeys(use.detail for use in uses if use.detail))
        error = None if safety == "exact" else errors.get(name)
        grouped.append(Change(name, safety, uses[0].summary, len(nodes) or 1, nodes, detail, error))
    return tuple(grouped)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
