"""`fix`, from a graph to a better one that is known to compute the same."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.analysis.cost import total_multiply_accumulates
from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.edit.apply import pruned
from tidlcheck.errors import ModelError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.acceptance import acceptable, objections
from tidlcheck.fixes.driver.deny import deny_list
from tidlcheck.fixes.driver.record import Change, Key, Skip, changes
from tidlcheck.fixes.driver.rounds import Attempt, PassSelection, attempt
from tidlcheck.fixes.driver.verify import Mismatch, Verification, Verifier
from tidlcheck.fixes.onnx.tidy.steps import ALWAYS
from tidlcheck.frames.loader import Sources, load_frames
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

_MAX_MISMATCHES = 16
_STRIKES = 3
"""After so many mismatches, a rewrite is trusted nowhere in this model."""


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


def fix_graph(
    given: Graph,
    profiles: Sequence[Profile],
    selection: PassSelection,
    input_shapes: InputShapes,
    data: Sources | None = None,
) -> Outcome:
    analyses = AnalysisCache(*profiles)
    backend_for(analyses.profile.format).admit(given)
    original, pins = pinned(given, input_shapes)
    for node, fault in analyses.infer_shapes(original).invalid.items():
        under = f" (given that {'; '.join(pins)})" if pins else ""
        raise ModelError(f"{node.op} node {node.label!r} is invalid: {fault}{under}")
    verifier = Verifier(original, analyses, None if data is None else load_frames(data, original))
    start = dataclasses.replace(backend_for(analyses.profile.format).as_written(pruned(original)), was_sorted=True)
    work_before = total_multiply_accumulates(start, analyses.types(original))

    best, verification = _verified_attempt(given, start, analyses, selection, verifier)
    graph = _as_written(best.graph, analyses)
    applied = _implicit_changes(given, start, pins) + changes(best.stages, verification.errors)
    inner = (name for name in graph.stored if name not in graph.inputs)
    if backend_for(analyses.profile.format).stores_shapes and any(
        given.stored.get(name) != graph.stored[name] for name in inner
    ):
        applied += (Change("write-shapes", "exact", ALWAYS["write-shapes"], 1),)
    work = (work_before, total_multiply_accumulates(graph, analyses.types(best.graph)))
    deny_nodes = deny_list(graph, best.prediction, analyses.profiles)
    weight_bytes = (_weight_bytes(given), _weight_bytes(graph))
    return Outcome(
        graph, applied, best.skipped, verification, work, weight_bytes, deny_nodes, changed=bool(best.stages)
    )


def _verified_attempt(
    given: Graph, start: Graph, analyses: AnalysisCache, selection: PassSelection, verifier: Verifier
) -> tuple[Attempt, Verification]:
    mismatched: dict[Key, Skip] = {}
    strikes: Counter[str] = Counter()

    def retry(banned: Mapping[Key, Skip]) -> Attempt:
        return attempt(start, analyses, selection, {**banned, **mismatched})

    def baseline() -> tuple[Prediction, Attempt]:
        """What a result is judged against. Fixed shapes and inline data are a must, whatever they uncover."""
        as_given, untouched = analyses.judge(given), Attempt(start, analyses.predict(start))
        return (untouched.prediction if objections(as_given, untouched.prediction) else as_given), untouched

    while True:
        best = acceptable(retry, baseline)
        try:
            return best, verifier.verify(best.stages, _as_written(best.graph, analyses))
        except Mismatch as mismatch:
            use = mismatch.guilty
            if use is None or strikes.total() == _MAX_MISMATCHES:
                raise ModelError(f"the fixed model does not match the original: {mismatch}") from mismatch
            reason = f"it failed the comparison with the original: {mismatch}"
            strikes[use.name] += 1
            mismatched[use.key] = use.skipped("mismatch", reason)
            if strikes[use.name] == _STRIKES:
                mismatched[use.name, ""] = Skip(use.name, "mismatch", reason)


def _weight_bytes(graph: Graph) -> int:
    return sum(constant.nbytes for constant in graph.constants.values())


def _as_written(graph: Graph, analyses: AnalysisCache) -> Graph:
    return backend_for(analyses.profile.format).as_written(analyses.with_shapes(graph))


def _implicit_changes(given: Graph, start: Graph, pins: Sequence[str]) -> tuple[Change, ...]:
    live = set(start.nodes)
    dead = tuple(node.label for node in given.nodes if node not in live)
    inlined = sum(not value.file and bool(given.constants[name].file) for name, value in start.constants.items())
    done = (
        ("pin-shapes", len(pins), (), "; ".join(pins)),
        ("sort-nodes", int(not given.was_sorted), (), ""),
        ("remove-dead-nodes", len(dead), dead, ""),
        ("inline-data", inlined, (), ""),
    )
    return tuple(Change(name, "exact", ALWAYS[name], n, nodes, detail) for name, n, nodes, detail in done if n)
