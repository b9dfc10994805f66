"""What `lint` says about one model. The fields are the keys of its JSON."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

import msgspec

from tidlcheck.findings.finding import Finding
from tidlcheck.graph import Dim
from tidlcheck.target import Evidence, Target
from tidlcheck.target.settings import FailOn

Verdict: TypeAlias = Literal["unreadable", "fails", "wrong", "unknown", "partial", "accelerated"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""Worst first."""
Placement: TypeAlias = Literal["accelerator", "cpu", "constant", "unknown"]


class NodeReport(msgspec.Struct, frozen=True):
    """Where one node runs. `output`, its first output, is what identifies it."""

    name: str
    op: str
    output: str
    placement: Placement
    subgraph: int | None = None


class Tensor(msgspec.Struct, frozen=True):
    """A tensor that crosses between the accelerator and the CPU."""

    name: str
    dtype: str | None
    shape: tuple[Dim, ...] | None
    bytes: int | None


class Cut(msgspec.Struct, frozen=True):
    """Connected nodes that run on the CPU, named by first output, and the tensors that cross to and from them."""

    nodes: tuple[str, ...]
    from_accelerator: tuple[Tensor, ...]
    to_accelerator: tuple[Tensor, ...]


class Cure(msgspec.Struct, frozen=True):
    """What the partition would be if every finding of one code, on one operator, were cured."""

    code: str
    name: str
    op: str | None
    nodes: int
    accelerated_share: float
    subgraphs: int


class Work(msgspec.Struct, frozen=True):
    """How much of the model's arithmetic runs on the accelerator, and which cures would add most."""

    multiply_accumulates: int
    accelerated_share: float | None
    """None when the model has no multiply-accumulates, or their number is not known."""
    cures: tuple[Cure, ...] = ()
    """Best first."""


class Basis(msgspec.Struct, frozen=True):
    """How well the target's release is known."""

    evidence: Evidence
    summary: str
    neighbours: tuple[str, ...] = ()
    """The two releases that answer for it, if it lies between tables."""


class Postprocessing(msgspec.Struct, frozen=True):
    """The nodes that turn a detector's heads into its detections, by first output."""

    nodes: tuple[str, ...]
    has_prototxt: bool | None
    """Whether `config` writes a meta-architecture file in their place. None while an input's shape is dynamic."""
    dynamic_inputs: tuple[str, ...] = ()
    """The inputs whose shapes `config` and `fix` must be given."""


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What TIDL will do with one model on one target. The attributes are the keys of `lint`'s JSON."""

    path: str | None
    target: Target
    verdict: Verdict
    subgraphs: int = 0
    nodes: tuple[NodeReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    ignored: tuple[Finding, ...] = ()
    """Set aside by the settings. They still count in the verdict, but not in `passes`."""
    cuts: tuple[Cut, ...] = ()
    work: Work | None = None
    basis: Basis | None = None
    settings_file: str | None = None
    """The settings file that was in force."""
    postprocessing: Postprocessing | None = None
    """Only where TIDL refuses a node of it, or gets one wrong beyond a cure."""
    fail_on: FailOn = "fallback"
    """The setting that was in force: the least severity that does not pass."""

    def passes(self, fail_on: FailOn | None = None) -> bool:
        """Whether the command would exit 0. `fail_on` overrides the setting."""
        return not any(found.counts(fail_on or self.fail_on) for found in self.findings)


def rank(report: Report, fail_on: FailOn | None = None) -> tuple[bool, int]:
    """Sorts reports with the worst first."""
    return report.passes(fail_on), VERDICTS.index(report.verdict)


def worst(reports: Iterable[Report], fail_on: FailOn | None = None) -> Report:
    """The one that decides whether all pass; of equals, the first."""
    return min(reports, key=lambda report: rank(report, fail_on))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    effects = {found.effect for found in findings}
    return next((verdict for verdict in VERDICTS if verdict in effects), "accelerated")
