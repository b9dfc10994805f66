"""`fix --calibration`, from what the other fixes left to a model that is accurate at the target's bits."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import msgspec

from tidlcheck.analysis.cost import total_multiply_accumulates
from tidlcheck.analysis.detectors.postprocessing import find_postprocessing
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.errors import ModelError
from tidlcheck.fixes.accuracy.judging import Candidate, Judge
from tidlcheck.fixes.accuracy.results import Accuracy, AccuracyStep, Progress, Tuning
from tidlcheck.fixes.accuracy.search import Goal, Search, Taken
from tidlcheck.fixes.accuracy.verdict import verdict_on
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.record import Change, Skip
from tidlcheck.fixes.driver.run import Outcome
from tidlcheck.formats.carried import CarriedOptions, carrying, with_carried
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Graph
from tidlcheck.quantization import hazards
from tidlcheck.quantization.fitness import frame_problems
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.runtimes.session import loadable
from tidlcheck.target.profile import Options, Profile
from tidlcheck.verification.edits.reference import Check, Reference

_VERIFIED_FRAMES = 4
_RESCALINGS = ("equalize", "equalize-activations")
_UNSAFE_STEP = "correct-biases"


def make_accurate(
    outcome: Outcome,
    profiles: Sequence[Profile],
    frames: Sequence[Frame],
    goal: Goal,
    progress: Progress,
    data: Sequence[Frame] = (),
) -> tuple[Outcome, Tuning]:
    """The result must import under every profile. It is simulated under the last, or ModelError says why not.

    The search never sees the frames of `data`. They only judge its result.
    """
    profiles = [with_carried(profile, outcome.graph) for profile in profiles]
    try:
        return _make_accurate(outcome, profiles, frames, goal, progress, data)
    except CannotRun as error:
        raise ModelError(f"the model cannot be simulated: {error.reason}; {error.remedy}") from error


def _make_accurate(
    outcome: Outcome,
    profiles: Sequence[Profile],
    frames: Sequence[Frame],
    goal: Goal,
    progress: Progress,
    data: Sequence[Frame],
) -> tuple[Outcome, Tuning]:
    profile = profiles[-1]
    reporter = _Reporter(progress)
    judge = Judge(outcome.graph, profile, frames, goal.min_snr, reporter.count_trial)
    if judge.first.scheme.prequantized:
        raise ModelError("it has Q/DQ nodes and so keeps its own scales; give the float model with calibration frames")
    if not judge.first.program.subgraphs:
        raise ModelError("none of it runs on the accelerator, so there is nothing to calibrate; see what lint says")
    analyses = AnalysisCache(*profiles)
    guard = _Guard(outcome.graph, profiles, analyses, judge.held_out[:_VERIFIED_FRAMES])
    search = Search(judge, analyses, goal, guard.accepts, reporter.begin)
    steps, with_all_frames = search.run()

    result = steps[-1].candidate
    verdict = verdict_on(judge, result, with_all_frames, data)
    carried = CarriedOptions.of(result.options)
    accuracy = Accuracy(
        bits=profile.target.bits,
        goal=goal.snr,
        is_goal_given=goal.min_snr is not None,
        is_met=verdict.is_met,
        steps=tuple(_reported(judge, step) for step in steps),
        snr_with_all_frames=with_all_frames.snr,
        calibration_frames=len(judge.calibration),
        held_out_frames=len(judge.held_out),
        max_16bit=goal.max_16bit,
        options=carried.as_dict(),
        data_frames=verdict.data_frames,
        snr_on_data=verdict.snr_on_data,
        agreement=verdict.agreement,
        is_decided_by_agreement=verdict.is_decided_by_agreement,
        fault=verdict.fault,
        doubts=verdict.doubts,
        remedy="" if verdict.is_met else search.remedy(result) + _advice_to_cut(outcome.graph),
    )
    tuned = _with_steps(outcome, steps, guard, analyses)
    tuned = dataclasses.replace(tuned, graph=carrying(tuned.graph, carried))
    first = steps[0].candidate
    notes = tuple(f"{problem.message}. {problem.help}" for problem in frame_problems(frames, data or None))
    return tuned, Tuning(accuracy, outcome.graph, lambda: (judge.with_layers(first), judge.with_layers(result)), notes)


def _advice_to_cut(graph: Graph) -> str:
    if graph.format != "onnx" or not find_postprocessing(graph, infer_shapes(graph)):
        return ""
    return " With --cut-postprocessing the decoding runs in float, but only the heads are judged: a weaker test."


def _reported(judge: Judge, step: Taken) -> AccuracyStep:
    candidate: Candidate = step.candidate
    share = candidate.simulation.share_16bit
    return AccuracyStep(step.name, step.summary, candidate.snr, share, candidate.layers, judge.estimated_ms(candidate))


class _Reporter:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._step = ""
        self._trials = 0

    def begin(self, step: str) -> None:
        self._step = step
        self._progress(f"{step} (trial {self._trials + 1})")

    def count_trial(self) -> None:
        self._trials += 1
        self.begin(self._step)


class _Guard:
    """Lets a candidate through only if `lint` finds no more in it than in the first, and it is the same in float."""

    def __init__(
        self, graph: Graph, profiles: Sequence[Profile], analyses: AnalysisCache, frames: Sequence[Frame]
    ) -> None:
        self._profiles = profiles
        self._analyses = analyses
        self._faults = self._faults_of(graph, profiles[-1].options)
        self._verified = [graph]
        self.reference = Reference(graph, analyses.types(graph), frames)
        self.refusals: list[Skip] = []

    def _faults_of(self, graph: Graph, options: Options) -> Counter[str]:
        predictions = (hazards.judge(graph, dataclasses.replace(one, options=options)) for one in self._profiles)
        findings = (finding for prediction in predictions for finding in prediction.findings)
        return Counter(finding.name for finding in findings if finding.effect not in ("warning", "note"))

    def accepts(self, step: str, graph: Graph, options: Options) -> bool:
        if new := self._faults_of(graph, options) - self._faults:
            self.refusals.append(Skip(step, "worse", f"the model would then have the finding {next(iter(new))}"))
            return False
        if graph in self._verified:
            return True
        check = self.check(graph)
        if check.mismatch:
            reason = f"it failed the comparison with the original: {check.mismatch}"
            self.refusals.append(Skip(step, "mismatch", reason))
            return False
        self._verified.append(graph)
        return True

    def check(self, graph: Graph) -> Check:
        return self.reference.check(loadable(self._analyses.with_shapes(graph), keep_shapes=True))


def _with_steps(outcome: Outcome, steps: Sequence[Taken], guard: _Guard, analyses: AnalysisCache) -> Outcome:
    skipped = outcome.skipped + tuple(dict.fromkeys(guard.refusals))
    result = steps[-1].candidate.graph
    if result is outcome.graph:
        return dataclasses.replace(outcome, skipped=skipped)
    applied, verification = list(outcome.applied), outcome.verification
    rescalings = [step for step in steps if step.name in _RESCALINGS]
    if rescalings:
        applied.append(
            Change("equalize", "exact", "Rescale channels to suit TIDL's arithmetic", 1, (), rescalings[-1].summary)
        )
        check = guard.check([step for step in steps if step.name != _UNSAFE_STEP][-1].candidate.graph)
        verification = msgspec.structs.replace(verification, differences=verification.differences + check.differences)
        if check.gap and verification.verified:
            remedy = "give calibration frames on which the outputs vary"
            verification = msgspec.structs.replace(verification, verified=False, reason=check.gap, remedy=remedy)
    if steps[-1].name == _UNSAFE_STEP:
        error, _ = guard.reference.change(loadable(result))
        summary = "Move biases and weights to cancel the errors of rounding"
        applied.append(Change(_UNSAFE_STEP, "unsafe", summary, 1, (), steps[-1].summary, error))
        verification = msgspec.structs.replace(verification, errors={**verification.errors, _UNSAFE_STEP: error})
    graph = backend_for(result.format).as_written(analyses.with_shapes(result))
    return dataclasses.replace(
        outcome,
        graph=graph,
        applied=tuple(applied),
        skipped=skipped,
        verification=verification,
        multiply_accumulates=(
            outcome.multiply_accumulates[0],
            total_multiply_accumulates(graph, analyses.types(result)),
        ),
        weight_bytes=(outcome.weight_bytes[0], sum(constant.nbytes for constant in graph.constants.values())),
        changed=True,
    )
