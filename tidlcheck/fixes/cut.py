"""A model whose post-processing is cut off, and goes with it as a second model."""

import os
from functools import cached_property
from pathlib import Path

import onnx

from tidlcheck.analysis.detectors.heads import split_at_heads
from tidlcheck.analysis.shapes import sweep
from tidlcheck.errors import ModelError
from tidlcheck.findings import Report
from tidlcheck.fixes.driver import Outcome
from tidlcheck.fixes.kit import kit_for
from tidlcheck.fixes.result import FixResult
from tidlcheck.fixes.tidy.inputs import InputShapes, pinned
from tidlcheck.formats.output import refuse_to_overwrite
from tidlcheck.graph import Graph
from tidlcheck.numeric.compare import compare
from tidlcheck.numeric.feeds import Data, seeded_feeds, user_feeds
from tidlcheck.numeric.runtime import CannotRun, loadable, open_session

_ROUNDING = 1e-5


def tail_path(path: str | os.PathLike[str]) -> Path:
    return Path(path).with_suffix(".tail.onnx")


class CutResult(FixResult):
    """`model` ends at the heads. Run on its outputs, `tail` gives those of the original."""

    def __init__(self, outcome: Outcome, report: Report, protected: frozenset[str], tail: Graph) -> None:
        super().__init__(outcome, report, protected)
        self._tail = kit_for("onnx").as_written(tail)

    @cached_property
    def tail(self) -> onnx.ModelProto:
        model: onnx.ModelProto = kit_for("onnx").model(self._tail)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """The tail goes beside the model, with .tail.onnx for its ending."""
        refuse_to_overwrite(Path(path), list(self._protected))
        kit_for("onnx").save(self._tail, tail_path(path), self._protected)
        super().save(path)


def cut(given: Graph, input_shapes: InputShapes, data: Data | None) -> tuple[Graph, Graph | None, CannotRun | None]:
    """The backbone; the tail, if there is one; and why the two could not be run against the whole, if so."""
    if given.format != "onnx":
        raise ModelError("--cut-postprocessing takes ONNX models only")
    graph, _ = pinned(given, input_shapes)
    truth = sweep(graph)
    if truth.invalid:
        return given, None, None  # `fix` names the node.
    backbone, tail = split_at_heads(graph, truth)
    if tail is None:
        return given, None, None
    # Pinning is left to `fix`, which reports it.
    unpinned = type(backbone)(**{**_fields(backbone), "stored": {**backbone.stored, **{n: given.stored[n] for n in given.inputs}}})
    try:
        feeds = next(seeded_feeds(graph, truth.types)) if data is None else user_feeds(data, graph)
        expected = open_session(loadable(graph)).run(feeds)
        heads = open_session(loadable(backbone)).run(feeds)
        actual = open_session(loadable(tail)).run({**feeds, **heads})
    except CannotRun as obstacle:
        return unpinned, tail, obstacle
    for name in graph.outputs:
        if (difference := compare(name, expected[name], actual[name])).error > _ROUNDING:
            raise ModelError(f"cut at its heads, the model gives another '{name}' (by {difference.error:.3g})")
    return unpinned, tail, None
