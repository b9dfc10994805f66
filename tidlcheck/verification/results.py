"""What `verify` returns. `msgspec.to_builtins` of a Comparison is its JSON; no number in it is NaN or infinite."""

from typing import Literal, TypeAlias

import msgspec

from tidlcheck.compare import Measure, Tolerance
from tidlcheck.graph import Shape

NOTHING_COMPARED = "nothing-compared"
"""The diagnosis of outputs that agree, and are dead."""

Role: TypeAlias = Literal["agrees", "makes", "passes", "amplifies", "undone", "differs"]
"""`makes`: the node is wrong even on equal inputs. `passes`: it is right, and its inputs are wrong. `amplifies`: it
is right, and takes a tolerated error over the limit. `undone`: later nodes make up for the difference, so the name
means something else on each side. `differs`: there is no way to tell which of these it is."""


class ComparedSide(msgspec.Struct, frozen=True):
    """One of the two runs: a model with its back end, saved results, or TIDL's traces."""

    path: str
    kind: Literal["model", "saved", "traces"]
    backend: str | None = None


class OutputComparison(msgspec.Struct, frozen=True):
    """One output of the reference, against the candidate's."""

    name: str
    candidate: str | None
    """Its name on the candidate's side, or None if that lacks it."""
    paired_by: Literal["name", "content"] | None
    shape: Shape
    candidate_shape: Shape | None
    measure: Measure
    is_dead: bool = False
    """Whether both sides were empty, NaN or constant on every input, so that nothing was compared."""


class LayerComparison(msgspec.Struct, frozen=True):
    """One inner tensor that both runs have."""

    node: str
    """The user's name for it; for a node without one, and for an input, the tensor's."""
    op: str
    output: str
    depth: int
    """The number of nodes on the longest path from an input. Without a model, the tensor's place in the list."""
    role: Role
    measure: Measure
    """Between the two runs."""
    own: Measure | None = None
    """With the node given the same inputs on both sides. None where that was not needed, or not possible."""
    merged: tuple[str, ...] = ()
    """The nodes before it whose results only one side has, so that they are judged together with it."""
    predicted_snr: float | None = None
    """What the simulation of fixed point gives for this tensor."""


class MismatchCause(msgspec.Struct, frozen=True):
    """A usual mistake that the numbers confirm, with its cure."""

    name: str
    message: str
    help: str
    tensors: tuple[str, ...] = ()


Fit: TypeAlias = Literal["reproduced", "plausible", "worse"]
"""`reproduced`: the simulation gives these very errors. `plausible`: it gives other errors, which are no smaller.
`worse`: the device's are larger, so that something else is at fault."""


class PredictedOutput(msgspec.Struct, frozen=True):
    """Each figure is in dB, over all samples. For indices, it is that of the share which differs."""

    name: str
    fit: Fit
    snr: float
    """Of the device's results against the float model's."""
    predicted_snr: float
    """Of the simulation's against the float model's."""
    snr_against_prediction: float
    """Of the device's against the simulation's."""


class PredictedLoss(msgspec.Struct, frozen=True):
    """Whether a device's results are what fixed point predicts."""

    fit: Fit
    """That of the worst output."""
    bits: int
    outputs: tuple[PredictedOutput, ...]


class Comparison(msgspec.Struct, frozen=True):
    """Whether two runs of a model match and, if not, where they diverge and why."""

    matches: bool
    reference: ComparedSide
    candidate: ComparedSide
    inputs: str
    """What the models were fed, in words. Empty if neither side is a model."""
    tolerance: Tolerance
    outputs: tuple[OutputComparison, ...]
    """With several samples, these and all that follows are of the worst one."""
    first_divergence: LayerComparison | None
    diagnoses: tuple[MismatchCause, ...]
    """The cause first. Empty for a match, and for a mismatch that no hypothesis explains."""
    layers: tuple[LayerComparison, ...]
    """The tensors that both sides have, in the order in which they are computed."""
    notes: tuple[str, ...]
    prediction: PredictedLoss | None = None
    """Only with calibration frames."""
    how_to_locate: str = ""
    """For a mismatch whose layers were not compared: what it takes to find the first node at fault."""
