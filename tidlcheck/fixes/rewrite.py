"""What a rewrite is. Matching and building are separate steps, so `lint` can ask "can you cure this?" cheaply."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tidlcheck.edit.builder import Builder
from tidlcheck.findings import Finding, Safety, codes
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.targets import Profile

T = TypeVar("T")


class Declined(Exception):
    """The rewrite does not apply. The user is shown the reason."""


class Match(Site):
    """The node that a finding names, under the true shapes."""

    __slots__ = ("finding", "profile")

    def __init__(self, graph: Graph, node: Node, types: Types, finding: Finding, profile: Profile) -> None:
        super().__init__(graph, node, types)
        self.finding = finding
        self.profile = profile


Build: TypeAlias = Callable[[Builder], None]
AnyBuild: TypeAlias = Callable[[Any], None]
"""A Build for the builder of whichever format."""
Plan: TypeAlias = Callable[[Match], AnyBuild]
"""Decides from shapes, attributes and small constants, and raises Declined. Only the Build may read weights."""


@dataclass(frozen=True)
class Rewrite:
    name: str
    summary: str
    cures: frozenset[str]
    """Names of findings."""
    ops: frozenset[str]
    """Empty for any operator."""
    safety: Safety
    plan: Plan

    def answers(self, finding: Finding) -> bool:
        return finding.name in self.cures and (not self.ops or finding.op in self.ops)


def rewrite(
    name: str, *, cures: Iterable[str], ops: Iterable[str] = (), safety: Safety = "exact"
) -> Callable[[Plan], Rewrite]:
    """Declare a rewrite. The first line of the function's docstring is its summary in reports and in the docs."""

    def declare(plan: Plan) -> Rewrite:
        summary = (plan.__doc__ or name).strip().splitlines()[0]
        return Rewrite(name, summary, frozenset(codes()[cured].name for cured in cures), frozenset(ops), safety, plan)

    return declare


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def known(value: T | None, reason: str = "its shapes or settings are not fixed") -> T:
    if value is None:
        raise Declined(reason)
    return value
