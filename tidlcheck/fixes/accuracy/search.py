"""The steps towards an accurate model, in the order of what they cost on the device.

Each step proposes a few candidates, and one is taken only if the simulator finds it better. Steps that add layers or
bits are tried only while the goal is not safely met. The effort is bounded by counts, never by the clock, so that the
same input gives the same result.
"""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from tidlcheck.fixes.accuracy import options as tidl_options
from tidlcheck.fixes.accuracy.correction import corrected
from tidlcheck.fixes.accuracy.gates import Activation
from tidlcheck.fixes.accuracy.judging import Candidate, Judge
from tidlcheck.fixes.accuracy.losses import measure_losses
from tidlcheck.fixes.accuracy.rescaling import Rescaler
from tidlcheck.fixes.accuracy.widening import Widening, widenings
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Graph
from tidlcheck.quantization.outputs import USABLE_SNR
from tidlcheck.target.profile import Options

_LEAST_GAIN = 0.3
_LEAST_COSTLY_GAIN = 0.7
"""In dB, for a step that is free on the device and for one that is not."""
_CLEAR_GAIN = 6.0
"""Over a shortened calibration. Below it, TI's further iterations might do as well, and so they are simulated."""
_ONE_FRAME_LUCK = 3.0
"""In dB: how far a gain on one held-out frame can lie above that on others. It falls with the root of their number."""
_LUCKS_FOR_CERTAINTY = 3
_FEW_FRAMES = 16
"""With more, the true extremes are outliers, and cost rescaled layers a bit each."""
_CALIBRATION_EFFORT = 4e10
"""For one calibration with many iterations, in the units of `_effort`: some seconds."""
_DEFAULT_EFFORT = 1e12
"""The most for TI's default calibration in full: a minute or two."""
_ELEMENT_EFFORT, _LAYER_EFFORT = 40, 1e6
_MOST_ITERATIONS = 50
_SHORT_CALIBRATION_FRAMES = 8
_MOST_WIDENINGS = 3
_GATE_LOSS_SHARES = (0.8, 0.97)


@dataclass(frozen=True)
class Goal:
    """What the user asks of the search."""

    min_snr: float | None
    """Without one, the outputs must be usable by the default rule of `simulate`."""
    max_16bit: float
    is_unsafe: bool

    @property
    def snr(self) -> float:
        return USABLE_SNR if self.min_snr is None else self.min_snr


@dataclass(frozen=True, eq=False)
class Taken:
    """A step that was taken, with the model as it left it."""

    name: str
    summary: str
    candidate: Candidate


class Search:
    def __init__(
        self,
        judge: Judge,
        analyses: AnalysisCache,
        goal: Goal,
        is_acceptable: Callable[[str, Graph, Options], bool],
        on_step: Callable[[str], None],
    ) -> None:
        """`is_acceptable` says whether a graph imports as well as the first, and computes the same."""
        self._judge = judge
        self._profile = judge.profile
        self._analyses = analyses
        self._goal = goal
        # The fewer frames the judgement rests on, the further others may fall below it.
        self._target = goal.snr + 3 + 3 / len(judge.held_out)
        self._is_acceptable = is_acceptable
        self._on_step = on_step
        self._given = judge.first.graph
        self._rescaler: Rescaler | None = None
        """That of the best graph, once it is a rescaled one."""
        self._taken: list[Taken] = []
        self._shortened: Options | None = None
        """The options with which the start was simulated, while they are not its own."""
        self._calibrated_on_all: dict[Candidate, Candidate] = {}

    @property
    def _best(self) -> Candidate:
        return self._taken[-1].candidate

    def _is_enough(self, candidate: Candidate) -> bool:
        """Whether it meets the goal safely."""
        return candidate.snr >= self._target and candidate.is_usable

    def run(self) -> tuple[list[Taken], Candidate]:
        """The steps, and the last one's model once it is calibrated on all frames."""
        self._on_step("simulating the model as it is")
        self._start()
        if self._given.format == "onnx":
            self._on_step("equalising channels")
            self._rescale()
        self._on_step("trying TIDL's options")
        self._choose_options()
        if self._profile.target.bits == 8 and self._goal.max_16bit and not self._is_enough(self._best):
            self._on_step("choosing 16-bit layers")
            self._widen()
        if not self._is_enough(self._best):
            self._on_step("trying TIDL's bias calibration")
            self._try_options(tidl_options.with_bias_calibration(self._profile, self._best.options, self._iterations()))
        if self._goal.is_unsafe and self._given.format == "onnx" and not self._is_enough(self._best):
            self._on_step("correcting biases and rounding")
            self._correct()
        self._on_step("calibrating on all frames")
        return self._confirmed()

    def _effort(self) -> float:
        """Of simulating one frame, in multiply-accumulates."""
        layers = [layer for subgraph in self._judge.first.program.subgraphs for layer in subgraph.layers]
        return sum(one.multiply_accumulates + _ELEMENT_EFFORT * math.prod(one.shape) + _LAYER_EFFORT for one in layers)

    def _iterations(self, frames: int | None = None) -> int:
        """As many as one simulated calibration can afford."""
        affordable = _CALIBRATION_EFFORT / self._effort() / (frames or len(self._judge.calibration))
        return max(min(int(affordable), _MOST_ITERATIONS), 1)

    def _start(self) -> None:
        """Judge the model as it is. A large one gets a shortened calibration, as TI's default can take hours."""
        options = self._profile.options
        passes = self._judge.scheme(options).passes
        summary = tidl_options.describe(options)
        if passes <= self._iterations():
            self._taken = [Taken("start", summary, self._judge.judge(self._given, options))]
            return
        frames = min(_SHORT_CALIBRATION_FRAMES, len(self._judge.calibration))
        iterations = min(self._iterations(frames), passes)
        shortened = msgspec.structs.replace(options, calibration_iterations=iterations)
        candidate = self._judge.judge(self._given, shortened, frames=frames)
        summary += f", shortened to {iterations} of {passes} iterations on {frames} frames"
        self._taken = [Taken("start", summary, dataclasses.replace(candidate, options=options))]
        self._shortened = shortened

    def _offer(self, name: str, summary: str, candidate: Candidate, least_gain: float = _LEAST_GAIN) -> bool:
        """Take the candidate if it is better. A second one of the same step replaces the first."""
        if candidate.merit < self._best.merit + least_gain or not self._is_no_worse(candidate):
            return False
        if not self._is_acceptable(name, candidate.graph, candidate.options):
            return False
        if self._taken[-1].name == name:
            self._taken.pop()
        self._taken.append(Taken(name, summary, candidate))
        return True

    def _is_no_worse(self, candidate: Candidate) -> bool:
        """Whether no output has paid for another's gain: each is safely good, or about as good as at the start."""
        pairs = zip(self._taken[0].candidate.simulation.outputs, candidate.simulation.outputs, strict=True)
        return all(after.snr >= min(before.snr - _LEAST_GAIN, self._target) for before, after in pairs)

    def _rescaled(self, rescaler: Rescaler | None, options: Options) -> Candidate:
        graph = self._given if rescaler is None else rescaler.rescaled(self._judge.scheme(options))
        return self._judge.judge(graph, options)

    def _rescale(self) -> None:
        options = tidl_options.plain(self._profile, self._profile.options)
        frames = self._judge.calibration
        closed = Rescaler(self._given, self._judge.first.profile, self._analyses, frames)
        candidate = self._rescaled(closed, options)
        count = closed.channels.count - 1
        if count and self._offer("equalize", f"factors on {count:,} channels", candidate):
            self._rescaler = closed
        if self._is_enough(self._best):
            return
        self._on_step("equalising across activations")
        activations = closed.openable()
        if not self._open(closed, activations, options, is_fewer=False) or not self._is_enough(self._best):
            return
        # Each costs layers, so see whether those that matter most will do.
        for chosen in _most_harmful(activations, candidate, frames):
            if self._open(closed, chosen, options, is_fewer=True):
                return

    def _open(self, closed: Rescaler, activations: Sequence[Activation], options: Options, *, is_fewer: bool) -> bool:
        rescaler = closed.with_open(activations)
        if rescaler is None:
            return False
        candidate = self._rescaled(rescaler, options)
        summary = f"factors on {rescaler.channels.count - 1:,} channels, with {len(activations)} activations rewritten"
        if is_fewer and not self._is_enough(candidate):
            return False
        if not self._offer("equalize-activations", summary, candidate, -math.inf if is_fewer else _LEAST_COSTLY_GAIN):
            return False
        self._rescaler = rescaler
        return True

    def _choose_options(self) -> None:
        profile, is_rescaled = self._profile, self._rescaler is not None
        if not is_rescaled:
            self._try_options([tidl_options.plain(profile, self._best.options)])
        self._try_options(tidl_options.other_scale_types(profile, self._best.options, is_rescaled), refit=True)
        if not is_rescaled or len(self._judge.frames) <= _FEW_FRAMES:
            self._try_options([tidl_options.with_true_extremes(profile, self._best.options)], refit=True)
        if not self._is_enough(self._best):
            self._try_options(tidl_options.with_clipping(profile, self._best.options, is_rescaled))

    def _try_options(self, choices: Iterable[Options], *, refit: bool = False) -> None:
        """`refit` chooses the factors anew, for options that move the scales."""
        for options in list(choices):
            if self._judge.scheme(options) == self._judge.scheme(self._best.options):
                continue
            candidate = (
                self._rescaled(self._rescaler, options) if refit else self._judge.judge(self._best.graph, options)
            )
            self._offer("options", tidl_options.describe(options), candidate)

    def _widenings(self, narrow: Candidate, budget: float, *, trusts_fitting: bool = True) -> list[Widening]:
        is_fitted = trusts_fitting and self._rescaler is not None
        losses = measure_losses(narrow.network, self._judge.calibration, is_fitted=is_fitted)
        return widenings(narrow.simulator.program.subgraphs, losses, narrow.network.scheme, budget)

    def _widened(self, narrow: Candidate, plan: Widening) -> Candidate:
        options = msgspec.structs.replace(narrow.options, outputs_16bit=plan.outputs, params_16bit=plan.params)
        if self._judge.scheme(options).passes > self._iterations():
            options = tidl_options.changed(self._profile, options, calibration_iterations=self._iterations())
        return self._rescaled(self._rescaler, options)

    def _widen(self) -> None:
        narrow = self._best
        if not self._profile.given_options.isdisjoint(("outputs_16bit", "params_16bit")):
            return
        plans = self._widenings(narrow, self._goal.max_16bit)
        wanted_gain = self._target - narrow.snr
        for attempt in range(_MOST_WIDENINGS):
            if not plans:
                break
            place = next((at for at, plan in enumerate(plans) if plan.gain >= wanted_gain), len(plans) - 1)
            if attempt == _MOST_WIDENINGS - 1:
                place = len(plans) - 1
            candidate = self._try_widening(narrow, plans[place])
            if self._is_enough(self._best):
                break
            wanted_gain = plans[place].gain + max(self._target - candidate.snr, 1)
            plans = plans[place + 1 :]
        if self._best.snr < self._goal.snr and self._rescaler is not None:
            # A second plan, which counts in full the offsets that the ends of 16-bit runs leave.
            for plan in self._widenings(narrow, self._goal.max_16bit, trusts_fitting=False)[-1:]:
                self._try_widening(narrow, plan)

    def _try_widening(self, narrow: Candidate, plan: Widening) -> Candidate:
        candidate = self._widened(narrow, plan)
        if candidate.simulation.share_16bit <= self._goal.max_16bit:
            least_gain = _LEAST_GAIN if self._taken[-1].name == "16-bit" else _LEAST_COSTLY_GAIN
            self._offer("16-bit", _describe_widths(candidate), candidate, least_gain)
        return candidate

    def _correct(self) -> None:
        graph, count = corrected(self._best.simulator, self._best.network, self._judge.calibration)
        candidate = self._judge.judge(graph, self._best.options)
        if candidate.merit >= self._best.merit + _LEAST_GAIN and self._is_no_worse(candidate):
            self._taken.append(Taken("correct-biases", f"the biases and the rounding of {count} layers", candidate))

    def _confirmed(self) -> tuple[list[Taken], Candidate]:
        """TIDL's result can jump with its frames, so steps are undone from the last until the gain holds on all."""
        steps = self._taken
        clear_gain = _CLEAR_GAIN / 2 if self._best.snr >= self._goal.snr else _CLEAR_GAIN
        if self._shortened is not None and self._best.merit < steps[0].candidate.merit + clear_gain:
            self._lengthen_start()
        best_count, best_merit, confirmed = 1, -math.inf, steps[0].candidate
        for count in range(len(steps), 0, -1):
            candidate = steps[count - 1].candidate
            if candidate.merit <= best_merit:
                continue
            with_all = self._with_all_frames(candidate)
            if min(candidate.merit, with_all.merit) > best_merit:
                best_count, best_merit, confirmed = count, min(candidate.merit, with_all.merit), with_all
        if best_count > 1 and self._may_be_luck(best_merit, confirmed):
            best_count, confirmed = 1, self._with_all_frames(steps[0].candidate)
        if best_count == 1 and self._shortened is not None and confirmed.is_usable:
            # A pass has to rest on what was simulated, so the model carries the shorter calibration.
            steps[0] = dataclasses.replace(
                steps[0], candidate=dataclasses.replace(steps[0].candidate, options=self._shortened)
            )
        return steps[:best_count], confirmed

    def _lengthen_start(self) -> None:
        """Simulate all iterations of the start, if that is affordable or the user has asked for so many."""
        options = self._profile.options
        effort = self._effort() * self._judge.scheme(options).passes * len(self._judge.frames)
        if effort <= _DEFAULT_EFFORT or "calibration_iterations" in self._profile.given_options:
            self._taken[0] = Taken("start", tidl_options.describe(options), self._judge.judge(self._given, options))
            self._shortened = None

    def _with_all_frames(self, candidate: Candidate) -> Candidate:
        if candidate not in self._calibrated_on_all:
            options = candidate.options
            if candidate is self._taken[0].candidate and self._shortened is not None:
                options = self._shortened
            self._calibrated_on_all[candidate] = self._judge.with_all_frames(candidate.graph, options)
        return self._calibrated_on_all[candidate]

    def _may_be_luck(self, merit: float, with_all: Candidate) -> bool:
        """Whether the gain over the start is too small to trust, as the held-out frames chose the result."""
        start = self._taken[0].candidate
        luck = _ONE_FRAME_LUCK / math.sqrt(len(self._judge.held_out))
        if merit >= start.merit + _LUCKS_FOR_CERTAINTY * luck:
            return False
        before = self._judge.on_every_frame(self._with_all_frames(start))
        after = self._judge.on_every_frame(with_all)
        return after.merit < before.merit + luck

    def remedy(self, result: Candidate) -> str:
        """What would meet the goal, as far as the simulator finds anything."""
        self._on_step("looking for what would meet the goal")
        goal, narrow = self._goal, [one.candidate for one in self._taken if one.name != "16-bit"]
        narrow = [one for one in narrow if one.options.outputs_16bit == self._profile.options.outputs_16bit]
        advice = "'tidlcheck simulate' names the layers that lose most, and why."
        if self._profile.target.bits == 8:
            share = min(max(2 * goal.max_16bit, 1 / 3), 1.0)
            plans = self._widenings(narrow[-1], share) if share > goal.max_16bit else []
            if plans and (candidate := self._widened(narrow[-1], plans[-1])).snr >= goal.snr:
                enough = math.ceil(share * 100) / 100
                return f"With --max-16bit {enough:g} it can reach {candidate.snr:.1f} dB."
            options = tidl_options.with_true_extremes(self._profile, narrow[-1].options)
            # Biases that were corrected for 8 bits are wrong at 16.
            exact = [one.candidate for one in self._taken if one.name != "correct-biases"]
            graph = result.graph if result in exact else exact[-1].graph
            candidate = self._judge.judge(graph, options, bits=16)
            if candidate.snr >= goal.snr:
                return f"With --bits 16 it can reach {candidate.snr:.1f} dB."
            return f"A trial with 16 bits throughout gave only {candidate.snr:.1f} dB. {advice}"
        return advice


def _describe_widths(candidate: Candidate) -> str:
    count = sum(fixed.weight_bits == 16 and bool(fixed.layer.inputs) for fixed in candidate.network.layers())
    return f"{count} of {candidate.layers} layers at 16 bits"


def _most_harmful(
    activations: Sequence[Activation], closed: Candidate, frames: Sequence[Frame]
) -> Iterator[list[Activation]]:
    """Ever larger sets of the activations around which the model loses most."""
    losses = measure_losses(closed.network, frames, is_fitted=False)
    harm = dict.fromkeys(activations, 0.0)
    for layer, loss in losses.items():
        near = [one for one in activations if not {one.input, one.output}.isdisjoint((layer.output, *layer.inputs))]
        for activation in near:
            harm[activation] += loss.arithmetic + loss.saturation
    ranked = sorted(activations, key=lambda one: -harm[one])
    totals = list(itertools.accumulate(harm[one] for one in ranked))
    counts = {bisect.bisect_left(totals, share * totals[-1]) + 1 for share in _GATE_LOSS_SHARES}
    for count in sorted(counts):
        if count < len(activations):
            yield [one for one in activations if one in ranked[:count]]
