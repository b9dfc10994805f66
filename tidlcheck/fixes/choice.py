"""Which steps and rewrites a run may use."""

from collections.abc import Iterable

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.fixes.catalogue import catalogue
from tidlcheck.fixes.rounds import Toolkit
from tidlcheck.fixes.simplify import simplifier
from tidlcheck.fixes.tidy.steps import ALWAYS, STEPS


def choose(
    select: Iterable[str] | None, skip: Iterable[str], *, unsafe: bool, prelu_to_relu: bool, simplify: bool
) -> Toolkit:
    selected, skipped = _names(select or ()), _names(skip)
    if fixed := sorted(skipped & ALWAYS.keys()):
        raise SettingsError(f"{fixed[0]!r} cannot be skipped: it is part of writing any model")
    flags = {"exact": "", "unsafe": "" if unsafe else "--unsafe", "retrain": "" if prelu_to_relu else "--prelu-to-relu"}
    for name, safety in _safeties().items():
        if name in selected and flags[safety]:
            raise SettingsError(f"{name!r} changes the results, so selecting it needs {flags[safety]} too")

    def is_chosen(name: str) -> bool:
        return name not in skipped and (not selected or name in selected)

    steps = [
        step
        for step in STEPS
        if not flags[step.safety] and (is_chosen(step.name) or (step.safety == "retrain" and step.name not in skipped))
    ]
    rewrites = [entry for entry in catalogue() if is_chosen(entry.name)]
    return Toolkit([simplifier(), *steps] if simplify else steps, rewrites, unsafe)


def _safeties() -> dict[str, str]:
    return {
        **dict.fromkeys(ALWAYS, "exact"),
        **{step.name: step.safety for step in STEPS},
        **{entry.name: entry.safety for entry in catalogue()},
    }


def _names(given: Iterable[str]) -> set[str]:
    """Each item may be a list with commas, as on the command line."""
    items = [given] if isinstance(given, str) else given
    names = [name.strip() for item in items for name in str(item).split(",") if name.strip()]
    for name in names:
        if name not in _safeties():
            raise unknown_name("fix", name, _safeties())
    return set(names)
