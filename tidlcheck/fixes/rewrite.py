"""What a rewrite is. Matching and building are separate steps, so `lint` can ask "can you cure this?" cheaply."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tidlcheck.edit.builder import Builder
from tidlcheck.findings import Finding, Safety, codes
from tidlcheck.fixes.exactness import doubt_of_build
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.target import Profile

T = TypeVar("T")

_MAX_AXIS = 2**24
_MAX_WINDOW = 2**12
_WINDOW_ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads")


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


class Inexact(Declined):
    """An exact rewrite applies, but at this node it could change a result. `build` makes it all the same."""

    def __init__(self, doubt: str, build: AnyBuild) -> None:
        super().__init__(f"it needs --unsafe here: {doubt}")
        self.build = build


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
        names = frozenset(codes()[cured].name for cured in cures)
        # What does without an operator also settles a doubt about it.
        names |= {"unknown-support"} if "unsupported-operator" in names else set()

        def checked(match: Match) -> AnyBuild:
            build = plan(_within_reason(match))
            return exact_unless(doubt_of_build(match, build), build) if safety == "exact" else build

        return Rewrite(name, summary, names, frozenset(ops), safety, checked)

    return declare


def _within_reason(match: Match) -> Match:
    """Rewrites make lists and constants as long as an axis or a window, and a file can claim any size."""
    node = match.node
    sizes = [dim for name in node.reads + node.outputs for dim in match.type_of(name).shape or ()]
    windows = [abs(size) for name in _WINDOW_ATTRIBUTES for size in match.attr(name, ())]
    require(max(sizes, default=0) <= _MAX_AXIS and max(windows, default=0) <= _MAX_WINDOW, "it is too large to rewrite")
    return match


def exact_unless(doubt: str | None, build: AnyBuild) -> AnyBuild:
    """The end of a plan whose form is exact only for some values. `fixes.exactness` has the doubts."""
    if doubt:
        raise Inexact(doubt, build)
    return build


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def known(value: T | None, reason: str = "its shapes or settings are not fixed") -> T:
    if value is None:
        raise Declined(reason)
    return value
