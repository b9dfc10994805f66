"""Trying `fix` on the few nodes around a finding, for `lint` to learn whether a rewrite's result would be kept."""

from collections.abc import Sequence

from tidlcheck.analysis.ranges import value_ranges
from tidlcheck.analysis.regions import region
from tidlcheck.analysis.sensitivity import sensitivity
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Finding, FixHint
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.cure_finder import Doubt
from tidlcheck.fixes.driver.attempt import Attempt
from tidlcheck.fixes.driver.record import FixStage, Skip
from tidlcheck.fixes.driver.search import Search
from tidlcheck.fixes.driver.selection import FixOptions, PassSelection, choose
from tidlcheck.fixes.driver.verify import Verification, Verifier
from tidlcheck.fixes.exactness import doubt_of_rounding, rounds_alike
from tidlcheck.graph import UNKNOWN, Graph, Node
from tidlcheck.target import Profile

_DEPTH = 5
"""How many nodes ahead of the finding's own the trial takes in: enough for the guard and the square of a norm."""
_MOST_NODES = 12
_LARGEST_WEIGHTS = 2**16
"""In bytes."""


class _NoVerifier(Verifier):
    """`lint` runs no model."""

    def verify(self, stages: Sequence[FixStage], result: Graph) -> Verification:
        return Verification(True)


def tried_hint(
    graph: Graph, inferred: InferredShapes, finding: Finding, hint: FixHint, doubt: Doubt, profile: Profile
) -> FixHint | None:
    """What is left of a hint once it has been tried. It stands where the trial cannot tell."""
    part = _surroundings(graph, inferred, graph.producers[finding.output or ""], doubt)
    if part is None:
        return hint
    # The part's inputs may hold anything. Where the whole graph knows better, its doubts about exactness are void.
    is_sensitive = finding.output in sensitivity(graph).magnifiers or finding.output in sensitivity(graph).steps
    knows_better = not is_sensitive and all(value_ranges(graph)[name].is_activation for name in part.inputs)
    attempt, is_cured = _attempt(part, finding, profile, is_trusting=knows_better)
    doubts = [skip for skip in _skips_at(attempt, finding) if skip.needs == "unsafe" and not skip.was_made]
    if not is_cured and not knows_better and any(skip.name == hint.name for skip in doubts):
        # In the whole graph, this rewrite was found to be exact.
        attempt, is_cured = _attempt(part, finding, profile, is_trusting=True)
    if not is_cured:
        unsafe = (skip for skip in _skips_at(attempt, finding) if skip.needs == "unsafe")
        return next((FixHint(skip.name, "unsafe") for skip in unsafe), None)
    if doubt == "form" and _rounds_where_it_shows(graph, part, attempt, hint):
        return FixHint(hint.name, "unsafe")
    return hint


def _attempt(part: Graph, finding: Finding, profile: Profile, *, is_trusting: bool) -> tuple[Attempt, bool]:
    """What `fix` makes of the part, and whether that cures the finding."""
    analyses = AnalysisCache(profile)
    everything = choose(FixOptions(), part.format)
    exact = [entry for entry in everything.rewrites if entry.safety == "exact"]
    selection = PassSelection(everything.steps, exact, unsafe=is_trusting)
    part = backend_for(part.format).as_written(analyses.with_shapes(part))
    attempt = Search(part, part, analyses, selection, _NoVerifier(part, analyses, None)).run().attempt
    remaining = analyses.predict(attempt.graph).findings
    return attempt, not any((left.name, left.output) == (finding.name, finding.output) for left in remaining)


def _skips_at(attempt: Attempt, finding: Finding) -> list[Skip]:
    return [skip for skip in attempt.skipped if skip.output == finding.output]


def _rounds_where_it_shows(graph: Graph, part: Graph, attempt: Attempt, hint: FixHint) -> bool:
    """The rewrites that complete a cure did not see what lies behind the part, such as a Floor or a Log."""
    if all(fix.is_tidying or fix.name == hint.name for fix in attempt.fixes):
        return False
    is_magnified = any(name in sensitivity(graph).magnifiers for name in part.outputs)
    shows = is_magnified or doubt_of_rounding(graph, *part.outputs) is not None
    return shows and not rounds_alike(part, attempt.graph)


def _surroundings(graph: Graph, inferred: InferredShapes, node: Node, doubt: Doubt) -> Graph | None:
    """The node, and where they matter its nearest producers and its one consumer, short of large weights."""

    def is_light(candidate: Node) -> bool:
        values = (inferred.values[name] for name in candidate.reads if name in inferred.values)
        has_shapes = all(inferred.types.get(name, UNKNOWN).shape is not None for name in candidate.reads)
        return has_shapes and all(value.nbytes <= _LARGEST_WEIGHTS for value in values)

    def computed_inputs(consumer: Node) -> list[str]:
        return [name for name in consumer.reads if name not in inferred.values]

    if not is_light(node):
        return None
    members = {node}
    nearest = [node]
    for _ in range(_DEPTH if doubt == "context" else 0):
        tensors = (name for member in nearest for name in computed_inputs(member))
        producers = (graph.producers[name] for name in tensors if name in graph.producers)
        nearest = [producer for producer in dict.fromkeys(producers) if producer not in members and is_light(producer)]
        nearest = nearest[: _MOST_NODES - len(members)]
        members.update(nearest)
    outputs = [name for name in node.outputs if name in graph.output_set or (name and graph.readers(name))]
    for index, name in enumerate(outputs):
        consumer = graph.sole_reader(name)
        if doubt == "context" and consumer is not None and is_light(consumer):
            members.add(consumer)
            outputs[index] = consumer.output
    made = {name for member in members for name in member.outputs}
    inputs = sorted({name for member in members for name in computed_inputs(member)} - made)
    if any(name in graph.producers and inferred.types[name].dtype in ("int32", "int64") for name in inputs):
        # TIDL takes indices that are made in a subgraph, and not those that enter it.
        return None
    return region(graph, inputs, outputs, inferred.types)
