"""What a simulation found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Literal, TypeAlias

from tidlcheck.graph import Array
from tidlcheck.quantization.fitness import FrameProblem
from tidlcheck.quantization.layers import Kind
from tidlcheck.quantization.numbers import Range
from tidlcheck.quantization.outputs import OutputResult, judge_outputs
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.target import Target

Outcome: TypeAlias = Literal["usable", "unusable", "unknown"]


class Cause(Enum):
    """Why a layer loses more than rounding must."""

    UNSIGNED_NORM = "unsigned-norm"
    UNAPPLIED_CLIP = "unapplied-clip"
    WIDE_CLIP = "wide-clip"
    CLIPPED_WEIGHTS = "clipped-weights"
    LARGE_CONSTANT = "large-constant"
    CUT_BIAS = "cut-bias"
    UNAPPLIED_CLIP_ON_SUM = "unapplied-clip-on-sum"
    COARSE_RECIPROCAL = "coarse-reciprocal"
    INFINITE_RESULT = "infinite-result"
    TINY_CONSTANT = "tiny-constant"
    UNEVEN_CONCAT = "uneven-concat"
    POOL_GAIN = "pool-gain"
    STRAIGHTENED_FLOOR = "straightened-floor"
    SCATTER_SCALES = "scatter-scales"
    DOUBLED_BOUND = "doubled-bound"
    SKIPPED_TABLE = "skipped-table"
    UNEVEN_WEIGHTS = "uneven-weights"
    """One weight scale serves channels whose weights differ widely in size."""
    UNEVEN_CHANNELS = "uneven-channels"
    """One scale serves output channels that differ widely in size."""
    COARSE_BIAS = "coarse-bias"
    """One scale serves all its biases, which have as few bits as its weights."""
    CLIPPED_RANGE = "clipped-range"
    """The inputs drive it beyond the range that calibration found."""
    COARSE_MULTIPLIER = "coarse-multiplier"
    """The inputs of a sum differ so much in scale that the finer one's whole multiplier is far off."""
    BIAS_GUARD = "bias-guard"
    """It gives up bits so that a consumer's bias fits."""


@dataclass(frozen=True)
class LayerFacts:
    """Measures from which the reason for a layer's own loss can be told."""

    saturated_share: float
    """Of its exact results, those beyond what its format holds."""
    saturation_snr: float
    """What is left after saturation alone, in dB."""
    channel_spread: float
    """The largest channel's peak over the median channel's."""
    lost_channel_share: float
    """Of the channels that are not zero, those that stay below half a step."""
    unused_bits: float
    """Of its format, above the largest value seen."""
    weight_snr: float | None = None
    """Of the stored weights against the true ones."""
    weight_spread: float | None = None
    """The largest filter's peak over the median filter's."""
    bias_error: float | None = None
    """The largest difference between a bias and what the kernel adds, in steps of the output."""
    gain_error: float | None = None
    """The largest relative error of a whole multiplier of a sum, Concat or pool."""
    guard_bits: int = 0


@dataclass(frozen=True)
class LayerResult:
    """One of the device's layers after calibration: its format, and how much accuracy it loses."""

    name: str
    """Its output tensor. Unless `is_inner`, that is the model's name, which `outputs_16bit` takes."""
    kind: Kind
    nodes: tuple[str, ...]
    """The names of the model's nodes that it stands for; for a node without one, its first output."""
    node_outputs: tuple[str, ...]
    """The same nodes, each by its first output."""
    subgraph: int
    is_inner: bool
    bits: int
    weight_bits: int
    is_signed: bool
    scale: float
    """Integers per unit: real value = (integer - zero_point) / scale."""
    zero_point: int
    range: Range
    """As calibrated."""
    multiply_accumulates: int
    snr: float
    """Against the float network, so with all the loss of the layers before it."""
    own_snr: float
    """Against this layer in float on the same inputs: the loss that it makes itself."""
    facts: LayerFacts
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class Reason:
    """Why a layer loses accuracy."""

    name: str
    """A value of `Cause`, or `rounding`."""
    code: str | None
    """Of `lint`'s finding on the same fault, if there is one."""
    message: str
    help: str


@dataclass(frozen=True)
class Culprit:
    """One of the few layers that make the loss."""

    layer: LayerResult
    effect: float
    """The SNR that the worst output, or part of one, would have if this layer alone lost anything."""
    reasons: tuple[Reason, ...]


class Doubt(Enum):
    """What a caveat is about."""

    RELEASE = "release"
    """This release's arithmetic is not known, and that of the measured one stands in."""
    IMPORT = "import"
    """`lint` says that the import fails, or gives wrong numbers, or does not know."""
    LAYER = "layer"
    """A layer's kernel is not modelled."""
    REPLAY = "replay"
    """The layers in float do not give what the model gives."""
    FRAMES = "frames"
    """The frames that were run show nothing."""
    SOURCE_ONLY = "source-only"
    """The arithmetic was read in TI's source, and has not been measured for this target."""


@dataclass(frozen=True)
class Caveat:
    """A reason why a simulation may not hold for the device."""

    about: Doubt
    message: str
    nodes: tuple[str, ...] = ()

    @property
    def prevents_a_pass(self) -> bool:
        return self.about is not Doubt.SOURCE_ONLY


@dataclass(frozen=True, eq=False)
class Simulation:
    """What the device would compute for some frames, beside what the float model computes."""

    target: Target
    scheme: Scheme
    arrays: Mapping[str, Array] = field(repr=False)
    """For each output, what the device would give, with the frames on a new first axis."""
    reference: Mapping[str, Array] = field(repr=False)
    """The same of the float model."""
    layers: tuple[LayerResult, ...] = field(repr=False)
    share_16bit: float
    """Of the accelerator's multiply-accumulates."""
    caveats: tuple[Caveat, ...]
    calibration_frames: int
    min_snr: float | None = None
    """The user's limit in dB. Without one, the rule of `outputs.judge_outputs` holds."""
    notes: tuple[str, ...] = ()
    """What was assumed or passed over, such as files that are no frames, or names that are no layer's."""
    culprits: tuple[Culprit, ...] = field(default=(), repr=False)
    """The worst first. Empty if every output is usable."""
    frame_problems: tuple[FrameProblem, ...] = ()
    path: str | None = None
    is_tuned: bool = False
    """Whether the model carries a calibration that `fix` chose for it on frames."""

    @cached_property
    def outputs(self) -> tuple[OutputResult, ...]:
        return judge_outputs(self.reference, self.arrays, self.min_snr)

    @property
    def frames(self) -> int:
        """How many were run."""
        return len(next(iter(self.arrays.values())))

    @property
    def snr(self) -> float:
        """Of the worst output."""
        return min(output.snr for output in self.outputs)

    def outcome(self, min_snr: float | None = None) -> Outcome:
        outputs = self.outputs if min_snr is None else judge_outputs(self.reference, self.arrays, min_snr)
        if not all(output.is_usable for output in outputs):
            return "unusable"
        return "unknown" if any(caveat.prevents_a_pass for caveat in self.caveats) else "usable"

    def passes(self, min_snr: float | None = None) -> bool:
        """Whether every output is usable, in each of its parts, and nothing that could change that is unknown."""
        return self.outcome(min_snr) == "usable"
