"""Rewrites that would move a node from the CPU, where it is right, into a form that fixed point gets wrong."""

from collections.abc import Container

from tidlcheck.findings import Finding
from tidlcheck.fixes.driver.attempt import Attempt
from tidlcheck.fixes.driver.options import tuned
from tidlcheck.fixes.driver.record import AppliedFix, Key, Skip
from tidlcheck.importer import Prediction, faults

_LIKELY_RUINOUS = frozenset({faults.INFINITE_RESULT.name, faults.STRAIGHTENED_FLOOR.name, faults.CUT_BIAS.name})
"""Warnings that are reason enough not to bring their cause into a model."""


def lossy_fixes(attempt: Attempt, prediction: Prediction, forced: Container[str]) -> dict[Key, Skip]:
    """The fixes to roll back. `forced` names the rewrites that the user wants whatever they lose."""
    origins = _origins(attempt)
    if not origins:
        return {}
    rollbacks = {}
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
