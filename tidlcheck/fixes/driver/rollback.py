"""Rewrites aim at forms that work on 11.2. On another release, one whose result is refused too must be taken back."""

from collections.abc import Iterable
from typing import get_args

from tidlcheck.findings import Effect, Finding
from tidlcheck.findings.order import is_knock_on
from tidlcheck.fixes.driver.record import AppliedFix, Key, Skip
from tidlcheck.graph import Node

_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_REPEATS = 2
_HEAVY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


class Lineage:
    """For each tensor, the rewrites from which its node stems, first to last."""

    def __init__(self) -> None:
        self._chains: dict[str, tuple[AppliedFix, ...]] = {}

    def record(self, uses: Iterable[AppliedFix]) -> None:
        for use in uses:
            if use.edit is not None and use.answers is not None:
                chain = (*self._chains.get(use.edit.anchor.output, ()), use)
                new = {name for node in use.edit.added for name in node.outputs}
                taken_over = (old for old, source in use.edit.aliases.items() if source in new)
                self._chains.update(dict.fromkeys((*new, *taken_over), chain))

    def goes_in_circles(self, name: str, node: Node) -> bool:
        return sum(use.name == name for use in self._chains.get(node.output, ())) >= _REPEATS

    def futile(self, remaining: Iterable[Finding]) -> dict[Key, Skip]:
        """Behind each remaining finding, the earliest of the uses that gained the least."""
        found: dict[Key, Skip] = {}
        for left in remaining:
            chain = () if is_knock_on(left) else self._chains.get(left.output or "", ())
            if uses := [use for use in chain if _gained_nothing(use, left)]:
                use = max(uses, key=lambda use: _EFFECTS.index(use.answers or "note"))
                reason = f"this release does not take its result either ({left.op}: {left.message})"
                found.setdefault(use.key, use.skipped("declined", reason))
        return found


def _gained_nothing(use: AppliedFix, left: Finding) -> bool:
    # Arithmetic that moves to the accelerator is worth a Slice on the CPU.
    is_traded = (
        left.effect == "partial" and use.edit is not None and use.edit.anchor.op in _HEAVY and left.op not in _HEAVY
    )
    return not is_traded and _EFFECTS.index(left.effect) <= _EFFECTS.index(use.answers or "note")
