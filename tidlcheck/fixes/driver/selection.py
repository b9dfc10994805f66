"""Which steps and rewrites a run may use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.errors import Option, SettingsError, unknown_name
from tidlcheck.findings import Safety
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.base import FormatBackend
from tidlcheck.fixes.onnx.simplify import simplifier
from tidlcheck.fixes.onnx.tidy.steps import ALWAYS, CLOSING_STEPS
from tidlcheck.fixes.rewrite import Rewrite
from tidlcheck.fixes.step import Step
from tidlcheck.graph import Format

_ADMITTED_BY = {"unsafe": Option("unsafe"), "retrain": Option("prelu_to_relu")}


@dataclass(frozen=True)
class FixOptions:
    """What the user asked for. Which names it may hold depends on the model's format."""

    select: Iterable[str] = ()
    skip: Iterable[str] = ()
    unsafe: bool = False
    prelu_to_relu: bool = False
    simplify: bool = False
    cut_postprocessing: bool = False


@dataclass(frozen=True)
class PassSelection:
    """The steps and rewrites that the user chose."""

    steps: Sequence[Step]
    rewrites: Sequence[Rewrite]
    unsafe: bool = False
    closing_steps: Sequence[Step] = ()
    """Steps that wait until no rewrite is left to make."""
    forced: frozenset[str] = frozenset()
    """The rewrites to apply even where they lose accuracy in fixed point."""


def choose(options: FixOptions, format: Format) -> PassSelection:
    """Raises SettingsError for an unknown name, or for one that the options do not allow."""
    backend = backend_for(format)
    safeties = _safeties(backend)
    selected = _names(options.select, safeties)
    skipped = _names(options.skip, safeties)
    if options.simplify and format != "onnx":
        raise SettingsError(Option("simplify"), " works on ONNX models only")
    if fixed := sorted(skipped & ALWAYS.keys()):
        raise SettingsError(f"{fixed[0]!r} cannot be skipped: it is part of writing any model")
    is_admitted = {"exact": True, "unsafe": options.unsafe, "retrain": options.prelu_to_relu}
    for name, safety in safeties.items():
        if name in selected and not is_admitted[safety]:
            raise SettingsError(f"{name!r} changes the results, so selecting it needs ", _ADMITTED_BY[safety], " too")

    def is_chosen(name: str, safety: Safety) -> bool:
        if name in skipped:
            return False
        # What needs retraining has an option of its own, and giving that selects it.
        return not selected or name in selected or safety == "retrain"

    steps = [step for step in backend.steps if is_admitted[step.safety] and is_chosen(step.name, step.safety)]
    tidying = [step for step in steps if step not in CLOSING_STEPS]
    closing = [step for step in steps if step in CLOSING_STEPS]
    if options.simplify:
        tidying.insert(0, simplifier())
    # An unsafe rewrite is kept even where it is not admitted, so that the report can offer it.
    rewrites = [entry for entry in backend.rewrites() if is_chosen(entry.name, entry.safety)]
    forced = frozenset(safeties if options.unsafe else selected)
    return PassSelection(tidying, rewrites, options.unsafe, closing, forced)


def _safeties(backend: FormatBackend) -> dict[str, Safety]:
    return {
        **dict.fromkeys(ALWAYS, "exact"),
        **{step.name: step.safety for step in backend.steps},
        **{entry.name: entry.safety for entry in backend.rewrites()},
    }


def _names(given: Iterable[str], safeties: Mapping[str, Safety]) -> set[str]:
    """Each item may be a list with commas, as on the command line."""
    items = [given] if isinstance(given, str) else given
    names = [name.strip() for item in items for name in str(item).split(",") if name.strip()]
    for name in names:
        if name not in safeties:
            raise unknown_name("fix", name, safeties)
    return set(names)
