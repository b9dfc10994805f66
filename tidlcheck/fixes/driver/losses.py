"""Rewrites that would move a node from the CPU, where it is right, into a form that fixed point gets wrong."""

from collections import Counter
from collections.abc import Container, Mapping

from tidlcheck.findings import Finding
from tidlcheck.fixes.driver.attempt import Attempt
from tidlcheck.fixes.driver.options import tuned
from tidlcheck.fixes.driver.record import EVERYWHERE, AppliedFix, Key, Skip
from tidlcheck.importer import Prediction, faults

_LIKELY_RUINOUS = frozenset({faults.INFINITE_RESULT.name, faults.STRAIGHTENED_FLOOR.name, faults.CUT_BIAS.name})
"""Warnings that are reason enough not to bring their cause into a model."""
_MOST_SINGLE_ROLLBACKS = 6


def lossy_fixes(attempt: Attempt, prediction: Prediction, forced: Container[str]) -> dict[Key, Skip]:
    """The fixes to roll back. `forced` names the rewrites that the user wants whatever they lose."""
    origins = _origins(attempt)
    if not origins:
        return {}
    rollbacks: dict[Key, Skip] = {}
    for part in prediction.parts or [prediction]:
        _, hazards = tuned(part)
        for hazard in hazards:
            fix = origins.get(hazard.node or "")
            if fix is not None and fix.name not in forced and _is_ruinous(hazard):
                reason = (
                    f"at {part.context.profile.target.bits} bits its result would be worse than on the CPU: "
                    f"{hazard.code} {hazard.name}, {hazard.message}"
                )
                rollbacks.setdefault(fix.key, fix.skipped("worse", reason, needs="unsafe"))
    return rollbacks


def widened(lossy: Mapping[Key, Skip], rolled_back: Mapping[Key, Skip]) -> dict[Key, Skip]:
    """A rewrite that comes back at the same node, or keeps turning up at new ones, is rolled back everywhere."""
    counts = Counter(name for name, _ in rolled_back)
    rollbacks = {}
    for (name, output), skip in lossy.items():
        comes_back = (name, output) in rolled_back or counts[name] >= _MOST_SINGLE_ROLLBACKS
        rollbacks[name, EVERYWHERE if comes_back else output] = skip
    return rollbacks


def _is_ruinous(hazard: Finding) -> bool:
    return hazard.effect == "wrong" or hazard.name in _LIKELY_RUINOUS


def _origins(attempt: Attempt) -> dict[str, AppliedFix]:
    """By the name of a node, the rewrite that took the node which it stems from off the CPU."""
    origins: dict[str, AppliedFix] = {}
    for fix in attempt.fixes:
        if fix.edit is None:
            continue
        origin = origins.get(fix.edit.anchor.label)
        if origin is None and fix.answers == "partial":
            origin = fix
        if origin is not None:
            origins.update((node.label, origin) for node in fix.edit.added)
    return origins
