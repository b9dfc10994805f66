"""`fix`, from a graph to a better one that is known to compute the same."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tidlcheck.analysis.cost import total_multiply_accumulates
from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.edit.apply import pruned
from tidlcheck.errors import ModelError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.deny import deny_list
from tidlcheck.fixes.driver.footprints import Footprints, footprints_of
from tidlcheck.fixes.driver.options import with_needed_options, with_true_extremes
from tidlcheck.fixes.driver.record import Change, Skip, changes
from tidlcheck.fixes.driver.search import Search
from tidlcheck.fixes.driver.selection import PassSelection
from tidlcheck.fixes.driver.verify import Verification, Verifier
from tidlcheck.fixes.onnx.tidy.steps import ALWAYS
from tidlcheck.formats.carried import carried_by, carrying, with_carried
from tidlcheck.frames.loader import Sources, load_frames
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.quantization.hazards import judge
from tidlcheck.target import Profile


@dataclass(frozen=True)
class Outcome:
    """The fixed graph, with what was done to it and what was verified."""

    graph: Graph
    applied: tuple[Change, ...]
    skipped: tuple[Skip, ...]
    verification: Verification
    multiply_accumulates: tuple[int, int]
    """Before and after."""
    weight_bytes: tuple[int, int]
    """Of all stored tensors, before and after."""
    deny_nodes: tuple[str, ...]
    changed: bool
    """Whether any step or rewrite was applied, beyond those that are always done and touch no live node."""
    tail: Graph | None = None
    """The post-processing, where it was cut off."""
    footprints: Footprints = dataclasses.field(default_factory=dict)
    prediction: Prediction | None = None
    """The search's last, which the report need not repeat if the graph and its options have stayed the same."""


def fix_graph(
    given: Graph,
    profiles: Sequence[Profile],
    selection: PassSelection,
    input_shapes: InputShapes,
    data: Sources | None = None,
) -> Outcome:
    """Raises ModelError if the model is invalid, an input's size is missing, or no result matches the original."""
    backend = backend_for(given.format)
    backend.admit(given)
    analyses = AnalysisCache(*(with_carried(profile, given) for profile in profiles))
    original, pins = pinned(given, input_shapes)
    _require_valid(original, analyses, pins)
    frames = None if data is None else load_frames(data, original)
    start = dataclasses.replace(backend.as_written(pruned(original)), was_sorted=True)
    work_before = total_multiply_accumulates(start, analyses.types(original))

    accepted = Search(given, start, analyses, selection, Verifier(original, analyses, frames)).run()

    attempt = accepted.attempt
    prediction = analyses.judge_written(attempt.graph)
    graph = with_needed_options(carrying(accepted.written, carried_by(given)), prediction, analyses.profiles)
    graph = with_true_extremes(graph, start, attempt.graph, analyses)
    applied = _implicit_changes(given, start, pins) + changes(attempt.stages, accepted.verification.errors)
    if backend.stores_shapes and _has_new_shapes(given, graph):
        applied += (_implicit_change("write-shapes", 1),)
    if carried_by(graph) != carried_by(given):
        applied += (_implicit_change("carry-options", 1, detail=carried_by(graph).describe()),)
    work_after = total_multiply_accumulates(graph, analyses.types(attempt.graph))
    return Outcome(
        graph=graph,
        applied=applied,
        skipped=attempt.skipped,
        verification=accepted.verification,
        multiply_accumulates=(work_before, work_after),
        weight_bytes=(_weight_bytes(given), _weight_bytes(graph)),
        deny_nodes=_deny_list(graph, prediction, analyses.profiles),
        changed=bool(attempt.stages),
        footprints=footprints_of(attempt.stages),
        prediction=prediction,
    )


def _deny_list(graph: Graph, prediction: Prediction, profiles: Sequence[Profile]) -> tuple[str, ...]:
    """For the errors that the options which the graph carries leave. `prediction` is for float, without those."""
    profiles = [with_carried(profile, graph) for profile in profiles]
    if prediction.verdict in ("fails", "wrong") or "deny_nodes" in profiles[0].given_options:
        return deny_list(graph, [found for profile in profiles for found in judge(graph, profile).findings], profiles)
    return ()


def _require_valid(graph: Graph, analyses: AnalysisCache, pins: Sequence[str]) -> None:
    invalid = analyses.infer_shapes(graph).invalid
    if invalid:
        node, fault = next(iter(invalid.items()))
        given_that = f" (given that {'; '.join(pins)})" if pins else ""
        raise ModelError(f"{node.op} node {node.label!r} is invalid: {fault}{given_that}")


def _weight_bytes(graph: Graph) -> int:
    return sum(constant.nbytes for constant in graph.constants.values())


def _has_new_shapes(given: Graph, fixed: Graph) -> bool:
    return any(given.stored.get(name) != stored for name, stored in fixed.stored.items() if name not in fixed.inputs)


def _implicit_changes(given: Graph, start: Graph, pins: Sequence[str]) -> tuple[Change, ...]:
    """What was done to the model given before the first attempt."""
    done = []
    if pins:
        done.append(_implicit_change("pin-shapes", len(pins), detail="; ".join(pins)))
    if not given.was_sorted:
        done.append(_implicit_change("sort-nodes", 1))
    live = set(start.nodes)
    if dead := tuple(node.label for node in given.nodes if node not in live):
        done.append(_implicit_change("remove-dead-nodes", len(dead), dead))
    if inlined := [name for name, value in start.constants.items() if given.constants[name].file and not value.file]:
        done.append(_implicit_change("inline-data", len(inlined)))
    return tuple(done)


def _implicit_change(name: str, count: int, nodes: tuple[str, ...] = (), detail: str = "") -> Change:
    return Change(name, "exact", ALWAYS[name], count, nodes, detail)
