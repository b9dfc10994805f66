"""What `extract` does: cutting out a part, disguising it, and trying whether it runs."""

import tempfile
from pathlib import Path

import numpy as np

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.output import SUFFIXES
from tidlcheck.formats.sources import sources_of
from tidlcheck.graph import Graph, format_shape
from tidlcheck.parts.disguise import Disguise, neutral_names
from tidlcheck.parts.results import Part, described
from tidlcheck.parts.selection import END, INPUT_SHAPES, between
from tidlcheck.parts.weights import Drawer, randomized
from tidlcheck.parts.writing import to_bytes
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.inputs import seeded_sample
from tidlcheck.verification.models import Model

_LARGE_CONSTANT = 16


def extract_part(
    model: ModelSource,
    starts: list[str],
    ends: list[str],
    input_shapes: InputShapes | None,
    *,
    random_weights: bool,
    scrub: bool,
    seed: int,
) -> Part:
    """See `tidlcheck.extract`."""
    if seed < 0:
        raise SettingsError(Option("seed"), " must be 0 or more")
    original = read_model(model)
    graph, notes = with_sizes(original, input_shapes)
    part, extra = between(Cutter(graph, infer_any_shapes(graph)), starts, ends)
    for name in part.outputs:
        if part.format == "onnx" and part.stored[name].dims is None:
            raise ModelError(END, f" {name!r}: its shape is unknown; give ", INPUT_SHAPES, ", or cut elsewhere")
    if extra:
        notes.append(f"the part also reads {', '.join(map(repr, extra))}, which became inputs too")
    names = neutral_names(part) if scrub else None
    drawer = Drawer(seed) if random_weights else None
    disguise = Disguise(names, drawer)
    if disguise.drawer is not None:
        part, kept = randomized(part, disguise.drawer)
        if kept:
            notes.append(_kept_note(part, kept))
    data = to_bytes(part, disguise)
    notes += [*disguise.notes, *_trial_notes(part, data)]
    return described(part, data, notes, sources_of(model, original), disguise.names or {})


def _kept_note(part: Graph, kept: list[str]) -> str:
    note = f"{len(kept)} constants keep their values, being shapes, axes or commonplace numbers such as 0.5 and 6"
    large = [repr(name) for name in kept if part.constants[name].size > _LARGE_CONSTANT]
    return f"{note}; the large ones are {', '.join(large)}" if large else note


def with_sizes(graph: Graph, input_shapes: InputShapes | None) -> tuple[Graph, list[str]]:
    """A dynamic batch becomes 1. Other dynamic dims stay unless the user sets them."""
    try:
        return pinned(graph, input_shapes or {})
    except ModelError:
        if input_shapes:
            raise
        return graph, []


def _trial_notes(part: Graph, data: bytes) -> list[str]:
    """Nothing, if the file `data` runs and gives finite results."""
    for name in part.inputs:
        if part.stored[name].shape is None:
            return [f"it was not run, as {name!r} is {format_shape(part.stored[name].dims)}; see --input-shape"]
    try:
        model = Model(_read_back(data, SUFFIXES[part.format]), "the part")
        results = model.run(seeded_sample(model, 0))
    except (CannotRun, ModelError) as error:
        return [f"it was not seen to run: {error}"]
    is_finite = all(np.isfinite(values).all() for values in results.values())
    return [] if is_finite else ["it runs, and gives NaN or infinity on seeded inputs"]


def _read_back(data: bytes, suffix: str) -> Graph:
    try:
        with tempfile.TemporaryDirectory(prefix="tidlcheck-") as folder:
            path = Path(folder, f"part{suffix}")
            path.write_bytes(data)
            return read_model(path)
    except OSError as error:
        raise ModelError(f"cannot write a temporary file: {error.strerror or error}") from error
