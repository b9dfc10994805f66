"""The last word on an attempt: it may not be worse than the model given, nor hide a fault that was plain to see."""

from collections.abc import Callable, Iterable, Mapping

from tidlcheck.findings import VERDICTS, Finding
from tidlcheck.fixes.driver.record import AppliedFix, Key, Skip
from tidlcheck.fixes.driver.rounds import Attempt
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction

_MAX_TRIALS = 48
_NEIGHBOURHOOD = 3


def objections(given: Prediction, result: Prediction) -> list[Finding]:
    """The findings for which the result must not be written."""
    if result.parts:
        return [found for pair in zip(given.parts, result.parts, strict=True) for found in objections(*pair)]
    decisive = [found for found in result.findings if found.effect == result.verdict]
    if result.verdict == "wrong":
        # A node keeps its name or its output's name through an edit, but not always both.
        old = [found for found in given.findings if found.effect == given.verdict == "wrong"]
        known = {(found.name, place) for found in old for place in (found.node, found.output)}
        return [found for found in decisive if known.isdisjoint({(found.name, found.node), (found.name, found.output)})]
    return decisive if VERDICTS.index(result.verdict) < VERDICTS.index(given.verdict) else []


def acceptable(
    retry: Callable[[Mapping[Key, Skip]], Attempt], baseline: Callable[[], tuple[Prediction, Attempt]]
) -> Attempt:
    """The full attempt, or else the one with the fewest uses left out that a bounded search finds.

    `baseline` gives the prediction to judge against, and the attempt that does nothing.
    """
    full = retry({})
    if full.prediction.verdict == "accelerated":
        return full
    given, untouched = baseline()
    faults = objections(given, full.prediction)
    if not faults:
        return full
    verdict = faults[0].effect
    outcome = {"wrong": "compute wrong results silently", "fails": "fail to import"}.get(verdict, f"be {verdict}")
    where = f" at {faults[0].node!r}" if faults[0].node else ""
    reason = f"with it the model would {outcome}: {faults[0].name}{where}, which nothing cures"
    if all(found.name == "runtime-optimizer" for found in faults):
        reason += " but compiling and running with --ort-optimizer off"
    # The cures of faults like these are the last to be suspected, and tidying comes before them.
    rewrites = [use for use in full.uses if use.answers not in (None, verdict)]
    tidying = [use for use in full.uses if use.answers is None and use.safety == "exact"]
    near = _neighbourhood(full.graph, faults)
    for uses in (rewrites, tidying + rewrites, [use for use in full.uses if use.safety != "retrain"]):
        banned = {use.key: use.skipped("worse", reason) for use in uses}
        if banned and not objections(given, (best := retry(banned)).prediction):
            suspects = {use.key for use in uses if _touches(use, near)}
            groups = [[key for key in banned if (key in suspects) == side] for side in (True, False)]
            return _readmitted(given, retry, best, banned, groups)
    skipped = dict.fromkeys(use.skipped("worse", reason) for use in full.uses)
    return Attempt(untouched.graph, untouched.prediction, (), tuple(skipped))


def _readmitted(
    given: Prediction,
    retry: Callable[[Mapping[Key, Skip]], Attempt],
    best: Attempt,
    banned: dict[Key, Skip],
    groups: list[list[Key]],
) -> Attempt:
    """Lift the bans group by group, last first, halving each group that brings an objection back."""
    for _ in range(_MAX_TRIALS):
        if not (groups := [group for group in groups if group]):
            break
        group = groups.pop()
        lifted = set(group)
        rest = {key: skip for key, skip in banned.items() if key not in lifted}
        if rest and not objections(given, (trial := retry(rest)).prediction):
            best, banned = trial, rest
        elif len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return best


def _neighbourhood(graph: Graph, faults: Iterable[Finding]) -> set[str]:
    """The tensors within a few nodes of the faults."""
    near = {found.output for found in faults if found.output}
    for _ in range(_NEIGHBOURHOOD):
        nodes = [node for node in graph.nodes if not near.isdisjoint(node.inputs + node.outputs)]
        near.update(name for node in nodes for name in node.inputs + node.outputs if name not in graph.constants)
    return near - {""}


def _touches(use: AppliedFix, tensors: set[str]) -> bool:
    if use.edit is None:
        return True
    nodes = use.edit.removed + use.edit.added
    return any(not tensors.isdisjoint(node.inputs + node.outputs) for node in nodes)
