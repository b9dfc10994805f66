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
from tidlcheck.target.profile import Options

_LEAST_GAIN = 0.3
_LEAST_COSTLY_GAIN = 0.7
"""In dB, for a step that is free on the device and for one that is not."""
_CLEAR_GAIN = 6.0
"""Over a shortened calibration. Below it, TI's further iterations might do as well, and so they are simulated."""
_FEW_FRAMES = 16
"""With more, the true extremes are outliers, and cost rescaled layers a bit each."""
_CALIBRATION_EFFORT = 4e10
"""For one calibration with many iterations, in the units of `_effort`: some seconds."""
_ELEMENT_EFFORT, _LAYER_EFFORT = 40, 1e6
_MOST_ITERATIONS = 50
_SHORT_CALIBRATION_FRAMES = 8
_MOST_WIDENINGS = 3
_GATE_LOSS_SHARES = (0.8, 0.97)


@dataclass(frozen=True)
class Goal:
    snr: float
    max_16bit: float
    is_unsafe: bool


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

    @property
    def _best(self) -> Candidate:
        return self._taken[-1].candidate

    def run(self) -> tuple[list[Taken], Candidate]:
        """The steps, and the last one's model once it is calibrated on all frames."""
        self._on_step("simulating the model as it is")
        is_shortened = self._start()
        if self._given.format == "onnx":
            self._on_step("equalising channels")
            self._rescale()
        self._on_step("trying TIDL's options")
        self._choose_options()
        if self._profile.target.bits == 8 and self._goal.max_16bit and self._best.snr < self._target:
            self._on_step("choosing 16-bit layers")
            self._widen()
        if self._best.snr < self._target:
            self._on_step("trying TIDL's bias calibration")
            self._try_options(tidl_options.with_bias_calibration(self._profile, self._best.options, self._iterations()))
        if self._goal.is_unsafe and self._given.format == "onnx" and self._best.snr < self._target:
            self._on_step("correcting biases and rounding")
            self._correct()
        self._on_step("calibrating on all frames")
        return self._confirmed(is_shortened)

    def _effort(self) -> float:
        """Of simulating one frame, in multiply-accumulates."""
        layers = [layer for subgraph in self._judge.first.program.subgraphs for layer in subgraph.layers]
        return sum(one.multiply_accumulates + _ELEMENT_EFFORT * math.prod(one.shape) + _LAYER_EFFORT for one in layers)

    def _iterations(self, frames: int | None = None) -> int:
        """As many as one simulated calibration can afford."""
        affordable = _CALIBRATION_EFFORT / self._effort() / (frames or len(self._judge.calibration))
        return max(min(int(affordable), _MOST_ITERATIONS), 1)

    def _start(self) -> bool:
        """Judge the model as it is. Gives whether its calibration was shortened, as TI's default can take hours."""
        options = self._profile.options
        passes = self._judge.scheme(options).passes
        summary = tidl_options.describe(options)
        if passes <= self._iterations():
            self._taken = [Taken("start", summary, self._judge.judge(self._given, options))]
            return False
        frames = min(_SHORT_CALIBRATION_FRAMES, len(self._judge.calibration))
        iterations = min(self._iterations(frames), passes)
        shortened = msgspec.structs.replace(options, calibration_iterations=iterations)
        candidate = self._judge.judge(self._given, shortened, frames=frames)
        summary += f", shortened to {iterations} of {passes} iterations on {frames} frames"
        self._taken = [Taken("start", summary, dataclasses.replace(candidate, options=options))]
        return True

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
        if self._best.snr >= self._target:
            return
        self._on_step("equalising across activations")
        activations = closed.openable()
        if not self._open(closed, activations, options, is_fewer=False) or self._best.snr < self._target:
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
        if is_fewer and candidate.snr < self._target:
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
        if self._best.snr < self._target:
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
            if self._best.snr >= self._target:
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

    def _confirmed(self, is_shortened: bool) -> tuple[list[Taken], Candidate]:
        """TIDL's result can jump with its frames, so steps are undone from the last until the gain holds on all."""
        steps = self._taken
        clear_gain = _CLEAR_GAIN / 2 if self._best.snr >= self._goal.snr else _CLEAR_GAIN
        if len(steps) > 1 and is_shortened and self._best.merit < steps[0].candidate.merit + clear_gain:
            options = self._profile.options
            steps[0] = Taken("start", tidl_options.describe(options), self._judge.judge(self._given, options))
        best_count, best_merit, confirmed = 1, -math.inf, steps[0].candidate
        for count in range(len(steps), 0, -1):
            candidate = steps[count - 1].candidate
            if candidate.merit <= best_merit:
                continue
            with_all = self._judge.with_all_frames(candidate)
            if min(candidate.merit, with_all.merit) > best_merit:
                best_count, best_merit, confirmed = count, min(candidate.merit, with_all.merit), with_all
        return steps[:best_count], confirmed

    def remedy(self, result: Candidate) -> str:
        """What would meet the goal, as far as the simulator finds anything."""
        self._on_step("looking for what would meet the goal")
        goal, narrow = self._goal, [one.candidate for one in self._taken if one.name != "16-bit"]
        narrow = [one for one in narrow if one.options.outputs_16bit == self._profile.options.outputs_16bit]
        if self._profile.target.bits == 8:
            share = min(max(2 * goal.max_16bit, 1 / 3), 1.0)
            plans = self._widenings(narrow[-1], share) if share > goal.max_16bit else []
            if plans and (candidate := self._widened(narrow[-1], plans[-1])).snr >= goal.snr:
                enough = math.ceil(share * 100) / 100
                return f"With --max-16bit {enough:g} it can reach {candidate.snr:.1f} dB."
            options = tidl_options.with_true_extremes(self._profile, narrow[-1].options)
            candidate = self._judge.judge(result.graph, options, bits=16)
            if candidate.snr >= goal.snr:
                return f"With --bits 16 it can reach {candidate.snr:.1f} dB."
        return "Not even 16 bits throughout meet it. 'tidlcheck simulate' names the layers that lose most, and why."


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
