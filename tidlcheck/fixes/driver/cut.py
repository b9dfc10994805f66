"""`fix` on a model's backbone alone, with its post-processing cut off as a second model."""

import dataclasses
from collections.abc import Sequence

from tidlcheck.analysis.detectors.heads import split_at_heads
from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.errors import ModelError, Option
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.driver.record import Change, Skip
from tidlcheck.fixes.driver.run import Outcome, fix_graph
from tidlcheck.fixes.driver.selection import PassSelection
from tidlcheck.fixes.driver.verify import Verification
from tidlcheck.formats.postprocessing import marked_as_pair
from tidlcheck.frames.loader import Sources, load_frames
from tidlcheck.graph import Graph, Types
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.runtimes.session import loadable, open_session
from tidlcheck.target import Profile
from tidlcheck.verification.edits.reference import Reference
from tidlcheck.verification.edits.trial import compare_results, describe

_NAME = "cut-postprocessing"


def cut_and_fix(
    given: Graph,
    profiles: Sequence[Profile],
    selection: PassSelection,
    input_shapes: InputShapes,
    data: Sources | None = None,
) -> Outcome:
    """The cut is held to the whole model, and the fixes to the heads, ahead of any threshold in the tail."""
    if given.format != "onnx":
        raise ModelError(Option("cut_postprocessing"), " takes ONNX models only")
    whole, _ = pinned(given, input_shapes)
    inferred = infer_shapes(whole)
    backbone, tail = (whole, None) if inferred.invalid else split_at_heads(whole, inferred)
    if tail is None:
        outcome = fix_graph(given, profiles, selection, input_shapes, data)
        skip = Skip(_NAME, "declined", "no post-processing follows the last trained layers")
        return dataclasses.replace(outcome, skipped=(skip, *outcome.skipped))
    # With the inputs as they were given, so that the report tells of their new sizes.
    stored = {**backbone.stored, **{name: given.stored[name] for name in given.inputs if name in given.stored}}
    outcome = fix_graph(dataclasses.replace(backbone, stored=stored), profiles, selection, input_shapes, data)
    verification = outcome.verification
    try:
        _compare(whole, backbone, tail, inferred.types, data)
    except CannotRun as obstacle:
        verification = Verification(False, obstacle.reason, obstacle.remedy) if verification.verified else verification
    detail = f"{len(backbone.outputs)} heads are the outputs, and {len(tail.nodes)} nodes go to the second model"
    change = Change(_NAME, "exact", "Move the post-processing to a second model", 1, (), detail)
    applied = (change, *outcome.applied)
    graph, tail = marked_as_pair(outcome.graph, backend_for("onnx").as_written(tail))
    return dataclasses.replace(
        outcome, graph=graph, applied=applied, verification=verification, changed=True, tail=tail
    )


def _compare(whole: Graph, backbone: Graph, tail: Graph, types: Types, data: Sources | None) -> None:
    """The cut changes no node, so this only shows that the two halves load and fit together."""
    reference = Reference(whole, types, None if data is None else load_frames(data, whole))
    backbone_session = open_session(loadable(backbone))
    tail_session = open_session(loadable(tail))
    for frame, expected in reference.runs():
        actual = tail_session.run(frame | backbone_session.run(frame))
        for name in whole.outputs:
            measure = compare_results(expected[name], actual[name])
            if not measure.matches:
                raise ModelError(f"cut at its heads, the model gives another result: {describe(name, measure)}")
