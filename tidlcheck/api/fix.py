"""`tidlcheck.fix`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.fixes.accuracy.results import DEFAULT_MAX_16BIT, Progress, Tuning
from tidlcheck.fixes.driver.cut import cut_and_fix
from tidlcheck.fixes.driver.run import Outcome, fix_graph
from tidlcheck.fixes.driver.selection import FixOptions, choose
from tidlcheck.fixes.hints import without_spent_hints
from tidlcheck.fixes.result import FixResult
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.sources import sources_of
from tidlcheck.frames.loader import Frames, Sources, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import FrameKeywords
from tidlcheck.linting.report import report_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.target.profile import Profile
from tidlcheck.target.settings import Settings

__all__ = ["FixResult", "accuracy_request", "fix", "fix_with"]


@public
def fix(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    unsafe: bool = False,
    prelu_to_relu: bool = False,
    simplify: bool = False,
    cut_postprocessing: bool = False,
    select: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
    data: Sources | None = None,
    calibration: Sources | None = None,
    max_16bit: float | None = None,
    min_snr: float | None = None,
    progress: Callable[[str], None] | None = None,
    **keywords: Unpack[FrameKeywords],
) -> FixResult:
    """Rewrite a model so that TIDL accelerates it, and check that it computes the same. Writes no file.

    `data` has frames to verify on. With `calibration` frames the model is also made accurate at the target's bits: to
    `min_snr` dB (20), with at most the share `max_16bit` (a third) of its multiply-accumulates at 16 bits. `data`
    then also judges the result as `simulate` would, and `progress` is told what is being done. Raises ModelError if
    the model is unreadable or invalid, if an input's shape is missing, or if no result matches the original.
    """
    choice = FixOptions(select or (), skip or (), unsafe, prelu_to_relu, simplify, cut_postprocessing)
    how = preprocessing_from(keywords)
    request = accuracy_request(calibration, max_16bit, min_snr, progress)
    return fix_with(model, checked_settings(keywords), choice, input_shapes, data, how=how, request=request)


@dataclass(frozen=True)
class AccuracyRequest:
    calibration: Sources
    max_16bit: float
    min_snr: float | None
    progress: Progress


def accuracy_request(
    calibration: Sources | None, max_16bit: float | None, min_snr: float | None, progress: Progress | None
) -> AccuracyRequest | None:
    """Raises SettingsError for a value that is out of range, or that is given without frames."""
    if calibration is None:
        for name, value in (("max_16bit", max_16bit), ("min_snr", min_snr)):
            if value is not None:
                raise SettingsError(Option(name), " needs ", Option("calibration"))
        return None
    if max_16bit is None:
        max_16bit = DEFAULT_MAX_16BIT
    if not isinstance(max_16bit, Real) or not 0 <= max_16bit <= 1:
        raise SettingsError(Option("max_16bit"), f" is {max_16bit!r}; it must be a share from 0 to 1")
    if min_snr is not None and not (isinstance(min_snr, Real) and math.isfinite(min_snr)):
        raise SettingsError(Option("min_snr"), f" is {min_snr!r}; it must be a number of dB")
    return AccuracyRequest(calibration, max_16bit, min_snr, progress or (lambda step: None))


def fix_with(
    model: ModelSource,
    settings: Settings,
    choice: FixOptions,
    input_shapes: InputShapes | None,
    data: Sources | None,
    name: str | None = None,
    how: Preprocessing | None = None,
    request: AccuracyRequest | None = None,
) -> FixResult:
    """`name` is what the report calls the fixed model."""
    graph = read_model(model)
    profiles, selection = [one.for_format(graph.format) for one in settings.profiles], choose(choice, graph.format)
    how, input_shapes = how or Preprocessing(), input_shapes or {}
    if data is None and request is None and how.needs_frames:
        raise SettingsError("--mean, --scale, --std, --bgr and --resize apply to --data and --calibration")
    frames = Frames() if data is None else load_frames(data, pinned(graph, input_shapes)[0], how)
    # Bad frames are refused now, and not after the wait.
    calibration = Frames() if request is None else _calibration_frames(pinned(graph, input_shapes)[0], request, how)
    protected = sources_of(model, graph).union(settings.sources, map(str, (*frames.files, *calibration.files)))
    notes, tuning = [*frames.notes, *calibration.notes], None
    try:
        fixer = cut_and_fix if choice.cut_postprocessing else fix_graph
        outcome = fixer(graph, profiles, selection, input_shapes, frames or None)
        if request is not None:
            if _input_types(outcome.graph) != _input_types(pinned(graph, input_shapes)[0]):
                calibration = _calibration_frames(outcome.graph, request, how)
                frames = Frames() if data is None else load_frames(data, outcome.graph, how)
            outcome, tuning = _make_accurate(outcome, profiles, calibration, frames, request, choice)
            notes += tuning.notes
    except MemoryError as error:
        raise ModelError("there is not enough memory to fix this model") from error
    reports = [report_on(outcome.graph, one, name, outcome.prediction) for one in settings.by_release()]
    reports = [without_spent_hints(report, unsafe=choice.unsafe) for report in reports]
    return FixResult(
        outcome,
        reports,
        protected,
        require_verified=settings.require_verified,
        notes=list(dict.fromkeys(notes)),
        tuning=tuning,
    )


def _input_types(graph: Graph) -> dict[str, object]:
    return {name: graph.stored.get(name) for name in graph.inputs}


def _calibration_frames(graph: Graph, request: AccuracyRequest, how: Preprocessing) -> Frames:
    if graph.format == "tensorflow":
        raise ModelError(
            "only ONNX and float TFLite models can be simulated; convert this one, or leave out ", Option("calibration")
        )
    frames = load_frames(request.calibration, graph, how, is_calibration=True)
    if len(frames) < 2:
        raise SettingsError(
            Option("calibration"),
            " needs at least 2 frames, as some are held out to judge the result; 20 or more are best",
        )
    return frames


def _make_accurate(
    outcome: Outcome,
    profiles: Sequence[Profile],
    calibration: Frames,
    data: Frames,
    request: AccuracyRequest,
    choice: FixOptions,
) -> tuple[Outcome, Tuning]:
    from tidlcheck.fixes.accuracy.run import make_accurate
    from tidlcheck.fixes.accuracy.search import Goal

    min_snr = None if request.min_snr is None else float(request.min_snr)
    goal = Goal(min_snr, float(request.max_16bit), choice.unsafe)
    return make_accurate(outcome, profiles, calibration, goal, request.progress, data)
