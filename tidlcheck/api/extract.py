"""`tidlcheck.extract`."""

from collections.abc import Iterable

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.signatures import public
from tidlcheck.formats import ModelSource
from tidlcheck.parts.extraction import extract_part
from tidlcheck.parts.results import Part


@public
def extract(
    model: ModelSource,
    start: str | Iterable[str] = (),
    end: str | Iterable[str] = (),
    *,
    random_weights: bool = False,
    scrub: bool = False,
    seed: int = 0,
    input_shapes: InputShapes | None = None,
) -> Part:
    """Cut out what lies between some tensors or nodes; by default the model's own inputs and outputs. Writes no file.

    Raises ModelError or SettingsError.
    """
    starts = [start] if isinstance(start, str) else list(start)
    ends = [end] if isinstance(end, str) else list(end)
    return extract_part(model, starts, ends, input_shapes, random_weights=random_weights, scrub=scrub, seed=seed)
