"""What `profile` says about one model. The fields are the keys of its JSON."""

from typing import Literal, TypeAlias

import msgspec

from tidlcheck.findings.report import Cut, Placement, Verdict
from tidlcheck.graph import Dim
from tidlcheck.target import Target

Memory: TypeAlias = Literal["L2", "L3", "DDR", "unknown"]


class Estimate(msgspec.Struct, frozen=True):
    """A range of milliseconds."""

    low: float
    high: float


class Cost(msgspec.Struct, frozen=True, kw_only=True):
    """The work, memory and time of one layer or of several."""

    multiply_accumulates: int
    parameters: int
    activation_bytes: int | None
    """A layer's inputs and outputs together, at the target's bit width; of several layers, the largest."""
    fits: Memory | None
    """The smallest memory that holds those. None off the accelerator."""
    estimated_ms: Estimate | None


class LayerCost(Cost, frozen=True, kw_only=True):
    """The cost of one node, and where it runs."""

    name: str
    op: str
    output: str
    shape: tuple[Dim, ...] | None
    placement: Placement
    subgraph: int | None


class GroupCost(Cost, frozen=True, kw_only=True):
    """The cost of a subgraph, of the CPU's nodes, or of the whole model."""

    layers: int


class Costs(msgspec.Struct, frozen=True, kw_only=True):
    """The profile of one model on one target."""

    path: str | None
    target: Target
    verdict: Verdict
    total: GroupCost
    """Its estimate is for the accelerator alone."""
    subgraphs: tuple[GroupCost, ...]
    cpu: GroupCost | None
    layers: tuple[LayerCost, ...]
    cuts: tuple[Cut, ...]
    l2_bytes: int | None
    l3_bytes: int | None
    notes: tuple[str, ...]
    """What the figures leave out, or why there is no estimate."""
