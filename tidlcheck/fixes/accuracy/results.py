"""What `fix` reports of its work on accuracy. The fields are the keys of its JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from tidlcheck.compare.agreement import Agreement
from tidlcheck.estimate.results import Estimate
from tidlcheck.graph import Graph

if TYPE_CHECKING:
    from tidlcheck.quantization.results import Simulation

DEFAULT_MAX_16BIT = 1 / 3
Progress: TypeAlias = Callable[[str], None]
"""Called with what is being done, whenever that changes."""


class AccuracyStep(msgspec.Struct, frozen=True):
    """The model as it stood after one step."""

    name: str
    summary: str
    snr: float
    """In dB, of the worst output or part of one, on the frames that were held out."""
    share_16bit: float
    """Of the multiply-accumulates."""
    layers: int
    estimated_ms: Estimate | None


class Accuracy(msgspec.Struct, frozen=True, kw_only=True):
    """How accurate the model is at the target's bits, before and after `fix` used the calibration frames."""

    bits: int
    goal: float
    """In dB."""
    is_goal_given: bool = False
    """Whether it is the user's `min_snr`, which no agreement overrules."""
    is_met: bool
    """Whether every output is usable, by the rule of `simulate`."""
    steps: tuple[AccuracyStep, ...]
    """The first is the model as the other fixes left it, and the last is the result."""
    snr_with_all_frames: float
    """Of the result once it is calibrated on all the frames, as `config` will have it."""
    calibration_frames: int
    held_out_frames: int
    max_16bit: float
    options: dict[str, Any]
    """Those that the model carries."""
    data_frames: int = 0
    """Those of `data` that are not calibration frames too."""
    snr_on_data: float | None = None
    """Of the result on those, once it is calibrated on all the calibration frames."""
    agreement: Agreement | None = None
    """Of the worst output with the float model: on the data, or without any, on the calibration frames."""
    is_decided_by_agreement: bool = False
    """Whether the agreement overruled the SNR, one way or the other."""
    fault: str = ""
    """What is wrong with an output whose SNR is enough."""
    doubts: tuple[str, ...] = ()
    """Why the simulation may not hold for the device. With any, the model does not pass."""
    remedy: str = ""
    """What would meet the goal, if it is not met."""

    @property
    def snr_before(self) -> float:
        return self.steps[0].snr

    @property
    def snr_after(self) -> float:
        return self.steps[-1].snr


@dataclass(frozen=True, eq=False)
class Tuning:
    """The accuracy of a fixed model, and the means to draw it."""

    accuracy: Accuracy
    graph_before: Graph
    simulations: Callable[[], tuple["Simulation", "Simulation"]]
    """Before and after, with the results of each layer. It takes some seconds."""
    notes: tuple[str, ...]
