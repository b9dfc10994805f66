"""The last word on an attempt: it may not be worse than the model given, nor hide a fault that was plain to see."""

from collections.abc import Iterable, Sequence

from tidlcheck.findings import VERDICTS, Finding
from tidlcheck.fixes.driver.record import AppliedFix, Skip
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction

_NEIGHBOURHOOD = 3
"""How many nodes away from a fault a fix counts as near it."""
_CONSEQUENCES = {"wrong": "compute wrong results silently", "fails": "fail to import"}


def objections(given: Prediction, result: Prediction) -> list[Finding]:
    """The findings for which the result must not be written."""
    if result.parts:
        releases = zip(given.parts, result.parts, strict=True)
        return [finding for before, after in releases for finding in objections(before, after)]
    decisive = [finding for finding in result.findings if finding.effect == result.verdict]
    if result.verdict == "wrong":
        return _new_faults(given, decisive)
    if VERDICTS.index(result.verdict) < VERDICTS.index(given.verdict):
        return decisive
    return []


def _new_faults(given: Prediction, faults: list[Finding]) -> list[Finding]:
    """The silent faults that the model given did not show."""
    if given.verdict != "wrong":
        return faults
    known = {place for finding in given.findings if finding.effect == "wrong" for place in _places(finding)}
    return [fault for fault in faults if known.isdisjoint(_places(fault))]


def _places(finding: Finding) -> set[tuple[str, str | None]]:
    """A node keeps its name or its output's name through an edit, but not always both."""
    return {(finding.name, finding.node), (finding.name, finding.output)}


def skipped_as_worse(fix: AppliedFix, faults: Sequence[Finding]) -> Skip:
    """What the user is told of a fix that is rolled back because of these objections."""
    fault = faults[0]
    consequence = _CONSEQUENCES.get(fault.effect, f"be {fault.effect}")
    where = f" at {fault.node!r}" if fault.node else ""
    reason = f"with it the model would {consequence}: {fault.name}{where}, which nothing cures"
    if all(finding.name == "runtime-optimizer" for finding in faults):
        return fix.skipped("worse", reason, needs="ort_optimizer_off")
    return fix.skipped("worse", reason)


def suspects(fixes: Sequence[AppliedFix], faults: Sequence[Finding]) -> list[list[AppliedFix]]:
    """Ever larger sets of fixes, without which the objections may go away."""
    # The cures of faults as bad as these are the last to be suspected.
    rewrites = [fix for fix in fixes if not fix.is_tidying and fix.answers != faults[0].effect]
    tidying = [fix for fix in fixes if fix.is_tidying and fix.safety == "exact"]
    everything = [fix for fix in fixes if fix.safety != "retrain"]
    return [group for group in (rewrites, tidying + rewrites, everything) if group]


def tensors_near(graph: Graph, faults: Iterable[Finding]) -> set[str]:
    """The tensors within a few nodes of the faults."""
    near = {fault.output for fault in faults if fault.output}
    for _ in range(_NEIGHBOURHOOD):
        nodes = [node for node in graph.nodes if not near.isdisjoint(node.inputs + node.outputs)]
        near.update(name for node in nodes for name in node.inputs + node.outputs if name not in graph.constants)
    return near - {""}
