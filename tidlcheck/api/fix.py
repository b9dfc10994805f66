"""`tidlcheck.fix`."""

from collections.abc import Iterable
from typing import Any

from tidlcheck.api.lint import checked, report_on
from tidlcheck.api.sources import sources_of
from tidlcheck.errors import ModelError
from tidlcheck.fixes.choice import Choice, choose
from tidlcheck.fixes.cut import cut_and_fix
from tidlcheck.fixes.driver import fix_graph
from tidlcheck.fixes.result import FixResult
from tidlcheck.fixes.tidy.inputs import InputShapes
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.numeric.feeds import Data
from tidlcheck.targets.settings import Settings, load_settings

__all__ = ["FixResult", "fix", "fix_with"]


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
    data: Data | None = None,
    **settings: Any,
) -> FixResult:
    """Rewrite a model so that TIDL accelerates it, and check that it computes the same. Writes no file.

    Other keywords are those of `lint`. Raises ModelError if the model is unreadable or invalid, if an input's shape
    is missing, or if no result matches the original.
    """
    choice = Choice(select or (), skip or (), unsafe, prelu_to_relu, simplify, cut_postprocessing)
    return fix_with(model, checked(load_settings(**settings)), choice, input_shapes, data)


def fix_with(
    model: ModelSource,
    settings: Settings,
    choice: Choice,
    input_shapes: InputShapes | None,
    data: Data | None,
    name: str | None = None,
) -> FixResult:
    """`name` is what the report calls the fixed model."""
    graph = read_model(model)
    profiles, toolkit = [one.for_format(graph.format) for one in settings.profiles], choose(choice, graph.format)
    protected = sources_of(model, graph)
    try:
        fixer = cut_and_fix if choice.cut_postprocessing else fix_graph
        outcome = fixer(graph, profiles, toolkit, input_shapes or {}, data)
    except MemoryError as error:
        raise ModelError("there is not enough memory to fix this model") from error
    return FixResult(outcome, [report_on(outcome.graph, one, name) for one in settings.by_release()], protected)
