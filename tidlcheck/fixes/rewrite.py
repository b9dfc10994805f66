"""What a rewrite is. Matching and building are separate steps, so `lint` can ask "can you cure this?" cheaply."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import msgspec

from tidlcheck.edit.base import DynamicShape
from tidlcheck.edit.builder import Builder
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.exactness import doubt_of_build
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.target import Profile

T = TypeVar("T")

_MAX_REASON = 300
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
Loss: TypeAlias = Callable[[Match], str | None]
"""Why a rewrite's form loses accuracy at the target's bits, or None where it does not."""


class Inexact(Declined):
    """A rewrite applies, but at this node it could change a result. `build` makes it all the same."""

    def __init__(self, doubt: str, build: AnyBuild) -> None:
        super().__init__(doubt)
        self.build = build


class Lossy(Inexact):
    """A rewrite is exact in float, but at the target's bits the node is more accurate on the CPU."""


class Rewrite(msgspec.Struct, frozen=True):
    """A cure for some findings: it replaces the node that a finding names by nodes that TIDL gets right."""

    name: str
    summary: str
    cures: frozenset[str]
    """Names of findings."""
    ops: frozenset[str]
    """Empty for any operator."""
    safety: Safety
    priority: int
    """Of the rewrites that answer one finding, that with the lowest number is tried first."""
    function: Plan
    """As it was declared. Call it through `plan`."""
    loss: Loss | None = None

    def answers(self, finding: Finding) -> bool:
        return finding.name in self.cures and (not self.ops or finding.op in self.ops)

    def competes_with(self, other: "Rewrite") -> bool:
        """Whether there could be a finding that both answer."""
        if self.cures.isdisjoint(other.cures):
            return False
        return not self.ops or not other.ops or not self.ops.isdisjoint(other.ops)

    def plan(self, match: Match) -> AnyBuild:
        """How to rewrite the matched node. Raises Declined, or Inexact where only `unsafe` admits the result."""
        if self.ops:
            _require_standard_operator(match)
        _require_known_form(match)
        _require_reasonable_size(match)
        build = self.function(match)
        if self.safety != "exact":
            return build
        try:
            doubt = doubt_of_build(match, build)
        except DynamicShape as error:
            raise Declined(str(error)) from error
        build = exact_unless(doubt, build)
        is_on_the_cpu = match.finding.effect == "partial"
        if self.loss is not None and is_on_the_cpu and not match.profile.is_float and (loss := self.loss(match)):
            raise Lossy(f"at {match.profile.target.bits} bits {loss}, so the node stays on the CPU", build)
        return build


def _require_standard_operator(match: Match) -> None:
    """A node of another domain, or a call of a local function, may share a name with an operator and mean anything."""
    node = match.node
    is_standard = not node.domain or (node.domain == "com.microsoft" and node.op in QUANTIZERS)
    require(is_standard and (node.domain, node.op) not in match.graph.functions, "it is not the standard operator")


def _require_known_form(match: Match) -> None:
    """A rewrite reads a node as the installed `onnx` defines it. One of a newer opset may hold anything else."""
    graph, node = match.graph, match.node
    if graph.format != "onnx" or node.domain:
        return
    from tidlcheck.analysis.validity import signature_fault
    from tidlcheck.formats.onnx.nodes import schema_for

    if (schema := schema_for(node.op, "", graph.opset)) is not None:
        fault = signature_fault(node, [match.type_of(name) for name in node.inputs], schema)
        require(not fault, f"the installed onnx does not know this form: {fault}")


def _require_reasonable_size(match: Match) -> None:
    """Rewrites make lists and constants as long as an axis or a window, and a file can claim any size."""
    node = match.node
    sizes = [dim for name in node.reads + node.outputs for dim in match.type_of(name).shape or ()]
    # Another domain's node may have attributes of these names, and of any kind.
    lists = [value for value in map(node.attrs.get, _WINDOW_ATTRIBUTES) if isinstance(value, tuple)]
    windows = [abs(size) for value in lists for size in value if isinstance(size, int)]
    require(max(sizes, default=0) <= _MAX_AXIS and max(windows, default=0) <= _MAX_WINDOW, "it is too large to rewrite")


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


def one_line(error: BaseException) -> str:
    """An exception as the reason that the user is shown."""
    return " ".join(str(error).split())[:_MAX_REASON] or type(error).__name__
