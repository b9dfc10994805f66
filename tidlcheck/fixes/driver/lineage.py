"""Which rewrites each node stems from, so that one whose result is refused too can be rolled back."""

from collections.abc import Iterable
from typing import get_args

from tidlcheck.findings import Effect, Finding
from tidlcheck.findings.order import is_knock_on
from tidlcheck.fixes.driver.record import AppliedFix, Key, Skip
from tidlcheck.graph import Node

_WORST_FIRST: tuple[Effect, ...] = get_args(Effect)
_MAX_REPEATS = 2
_HEAVY_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


class Lineage:
    """For each tensor, the rewrites from which its producer stems, first to last."""

    def __init__(self) -> None:
        self._ancestors: dict[str, tuple[AppliedFix, ...]] = {}

    def record(self, fixes: Iterable[AppliedFix]) -> None:
        for fix in fixes:
            if fix.edit is None or fix.is_tidying:
                continue
            ancestors = (*self._ancestors.get(fix.edit.anchor.output, ()), fix)
            new_tensors = {name for node in fix.edit.added for name in node.outputs}
            taken_over = {old for old, source in fix.edit.aliases.items() if source in new_tensors}
            for name in new_tensors | taken_over:
                self._ancestors[name] = ancestors

    def goes_in_circles(self, rewrite: str, node: Node) -> bool:
        """Whether the node is already what this rewrite made of its own result."""
        names = [fix.name for fix in self._ancestors.get(node.output, ())]
        return names.count(rewrite) >= _MAX_REPEATS

    def useless_fixes(self, remaining: Iterable[Finding]) -> dict[Key, Skip]:
        """Behind each remaining finding, the earliest of the fixes that gained the least."""
        useless: dict[Key, Skip] = {}
        for finding in remaining:
            if is_knock_on(finding):
                continue
            ancestors = self._ancestors.get(finding.output or "", ())
            candidates = [fix for fix in ancestors if _gained_nothing(fix, finding)]
            if candidates:
                fix = max(candidates, key=lambda candidate: _mildness(candidate.answers))
                reason = f"this release does not take its result either ({finding.op}: {finding.message})"
                useless.setdefault(fix.key, fix.skipped("declined", reason))
        return useless


def _mildness(effect: Effect | None) -> int:
    return _WORST_FIRST.index(effect or "note")


def _gained_nothing(fix: AppliedFix, remaining: Finding) -> bool:
    # Arithmetic that moves to the accelerator is worth a Slice on the CPU.
    was_heavy = fix.edit is not None and fix.edit.anchor.op in _HEAVY_OPERATORS
    if was_heavy and remaining.effect == "partial" and remaining.op not in _HEAVY_OPERATORS:
        return False
    return _mildness(remaining.effect) <= _mildness(fix.answers)
