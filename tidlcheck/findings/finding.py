"""One thing that tidlcheck has to say about a model."""

from typing import Literal, TypeAlias, get_args

import msgspec

from tidlcheck.findings.registry import Group, codes
from tidlcheck.graph import Node
from tidlcheck.target import Evidence
from tidlcheck.target.settings import FailOn

Severity: TypeAlias = Literal["error", "fallback", "warning", "note"]
Safety: TypeAlias = Literal["exact", "unsafe", "retrain"]
Effect: TypeAlias = Literal["unreadable", "fails", "wrong", "unknown", "partial", "warning", "note"]
"""The verdict that a finding forces, or how much it matters if it forces none."""

LIKELY = " (likely: not measured)"
_ORDER: tuple[Severity, ...] = get_args(Severity)
_SEVERITIES: dict[Effect, Severity] = {
    "unreadable": "error",
    "fails": "error",
    "wrong": "error",
    "unknown": "warning",
    "partial": "fallback",
    "warning": "warning",
    "note": "note",
}


class FixHint(msgspec.Struct, frozen=True):
    """The step or rewrite with which `fix` would cure a finding."""

    name: str
    safety: Safety


class Edge(msgspec.Struct, frozen=True):
    """The connection across which TIDL makes a faulty merge. A layer that merges with nothing, put there, cures it."""

    tensor: str
    reader: str
    """The first output of the node that reads the tensor."""


class Source(msgspec.Struct, frozen=True):
    """The place in the user's program that a node comes from, as the exporter recorded it."""

    module: str | None = None
    """Its name as `named_modules` has it, such as blocks.0.pool."""
    file: str | None = None
    """The path on the machine that exported the model."""
    line: int | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """What TIDL will do at one node, or with the model as a whole, with the evidence for it and the cure."""

    code: str
    name: str
    severity: Severity
    effect: Effect
    node: str | None = None
    op: str | None = None
    output: str | None = None
    message: str
    help: str
    evidence: Evidence
    fix: FixHint | None = None
    cause: str | None = None
    """For a consequence of another finding: the tensor at which the trouble starts."""
    edge: Edge | None = None
    source: Source | None = None

    @property
    def group(self) -> Group:
        return codes()[self.name].group

    @property
    def has_exact_fix(self) -> bool:
        return self.fix is not None and self.fix.safety == "exact"

    def counts(self, fail_on: FailOn) -> bool:
        """Whether it keeps a model from passing."""
        return _ORDER.index(self.severity) <= _ORDER.index(fail_on) or self.effect == "unknown"


def finding(
    name: str,
    effect: Effect,
    node: Node | None,
    message: str,
    evidence: Evidence,
    *,
    help: str | None = None,
    cause: str | None = None,
    edge: Edge | None = None,
) -> Finding:
    code = codes()[name]
    if effect == "wrong" and evidence != "measured":
        message += LIKELY
    return Finding(
        code=code.code,
        name=name,
        severity=_SEVERITIES[effect],
        effect=effect,
        node=None if node is None else node.label,
        op=None if node is None else node.op,
        output=None if node is None else node.output,
        message=message,
        help=help or code.cure,
        evidence=evidence,
        cause=cause,
        edge=edge,
    )
