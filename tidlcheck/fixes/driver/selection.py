"""Which steps and rewrites a run may use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.fixes.backend import FormatBackend, backend_for
from tidlcheck.fixes.driver.rounds import PassSelection
from tidlcheck.fixes.onnx.simplify import simplifier
from tidlcheck.fixes.onnx.tidy.steps import ALWAYS, CLOSING_STEPS
from tidlcheck.graph import Format


@dataclass(frozen=True)
class FixOptions:
    """What the user asked for. Which names it may hold depends on the model's format."""

    select: Iterable[str] = ()
    skip: Iterable[str] = ()
    unsafe: bool = False
    prelu_to_relu: bool = False
    simplify: bool = False
    cut_postprocessing: bool = False


def choose(choice: FixOptions, format: Format) -> PassSelection:
    backend, unsafe, prelu_to_relu = backend_for(format), choice.unsafe, choice.prelu_to_relu
    safeties = _safeties(backend)
    selected, skipped = _names(choice.select, safeties), _names(choice.skip, safeties)
    if choice.simplify and format != "onnx":
        raise SettingsError("--simplify works on ONNX models only")
    if fixed := sorted(skipped & ALWAYS.keys()):
        raise SettingsError(f"{fixed[0]!r} cannot be skipped: it is part of writing any model")
    flags = {"exact": "", "unsafe": "" if unsafe else "--unsafe", "retrain": "" if prelu_to_relu else "--prelu-to-relu"}
    for name, safety in safeties.items():
        if name in selected and flags[safety]:
            raise SettingsError(f"{name!r} changes the results, so selecting it needs {flags[safety]} too")

    def is_chosen(name: str) -> bool:
        return name not in skipped and (not selected or name in selected)

    steps = [
        step
        for step in backend.steps
        if not flags[step.safety] and (is_chosen(step.name) or (step.safety == "retrain" and step.name not in skipped))
    ]
    rewrites = [entry for entry in backend.rewrites() if is_chosen(entry.name)]
    closing = [step for step in steps if step in CLOSING_STEPS]
    tidying = [step for step in steps if step not in CLOSING_STEPS]
    return PassSelection([simplifier(), *tidying] if choice.simplify else tidying, rewrites, unsafe, closing)


def _safeties(backend: FormatBackend) -> dict[str, str]:
    return {
        **dict.fromkeys(ALWAYS, "exact"),
        **{step.name: step.safety for step in backend.steps},
        **{entry.name: entry.safety for entry in backend.rewrites()},
    }


def _names(given: Iterable[str], safeties: Mapping[str, str]) -> set[str]:
    """Each item may be a list with commas, as on the command line."""
    items = [given] if isinstance(given, str) else given
    names = [name.strip() for item in items for name in str(item).split(",") if name.strip()]
    for name in names:
        if name not in safeties:
            raise unknown_name("fix", name, safeties)
    return set(names)
