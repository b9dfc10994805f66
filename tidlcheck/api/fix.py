"""`tidlcheck.fix`."""

from collections.abc import Iterable

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.fixes.driver.cut import cut_and_fix
from tidlcheck.fixes.driver.run import fix_graph
from tidlcheck.fixes.driver.selection import FixOptions, choose
from tidlcheck.fixes.result import FixResult
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.sources import sources_of
from tidlcheck.frames.loader import Frames, Sources, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import FrameKeywords
from tidlcheck.linting.report import report_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.target.settings import Settings

__all__ = ["FixResult", "fix", "fix_with"]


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
    **keywords: Unpack[FrameKeywords],
) -> FixResult:
    """Rewrite a model so that TIDL accelerates it, and check that it computes the same. Writes no file.

    `data` has frames to verify on. Raises ModelError if the model is unreadable or invalid, if an input's shape is
    missing, or if no result matches the original.
    """
    choice = FixOptions(select or (), skip or (), unsafe, prelu_to_relu, simplify, cut_postprocessing)
    how = preprocessing_from(keywords)
    return fix_with(model, checked_settings(keywords), choice, input_shapes, data, how=how)


def fix_with(
    model: ModelSource,
    settings: Settings,
    choice: FixOptions,
    input_shapes: InputShapes | None,
    data: Sources | None,
    name: str | None = None,
    how: Preprocessing | None = None,
) -> FixResult:
    """`name` is what the report calls the fixed model."""
    graph = read_model(model)
    profiles, selection = [one.for_format(graph.format) for one in settings.profiles], choose(choice, graph.format)
    frames = _frames(graph, input_shapes or {}, data, how or Preprocessing())
    protected = sources_of(model, graph).union(settings.sources, map(str, frames.files))
    try:
        fixer = cut_and_fix if choice.cut_postprocessing else fix_graph
        outcome = fixer(graph, profiles, selection, input_shapes or {}, frames or None)
    except MemoryError as error:
        raise ModelError("there is not enough memory to fix this model") from error
    reports = [report_on(outcome.graph, one, name) for one in settings.by_release()]
    return FixResult(
        outcome,
        reports,
        protected,
        fail_on=settings.fail_on,
        require_verified=settings.require_verified,
        notes=frames.notes,
    )


def _frames(graph: Graph, input_shapes: InputShapes, data: Sources | None, how: Preprocessing) -> Frames:
    if data is None:
        if how.needs_frames:
            raise SettingsError("--mean, --scale, --std, --bgr and --resize apply to --data")
        return Frames()
    with_fixed_shapes, _ = pinned(graph, input_shapes)
    return load_frames(data, with_fixed_shapes, how)
