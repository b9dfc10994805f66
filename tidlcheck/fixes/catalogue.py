"""The rewrites of one model format, which register themselves."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from tidlcheck.errors import unknown_name
from tidlcheck.findings import Finding, Safety, codes
from tidlcheck.fixes.rewrite import Loss, Plan, Rewrite
from tidlcheck.importer import faults


class Catalogue:
    """Every rewrite that the modules of one package declare with `@rewrite`.

    A declaration is checked when its module is imported. One that is wrong is a bug of ours, and raises ValueError.
    """

    def __init__(self, package: str, operators: Collection[str]) -> None:
        """`operators` are the names that a rewrite of this format may give as its `ops`."""
        self._package = package
        self._operators = operators
        self._registered: list[Rewrite] = []

    @cached_property
    def rewrites(self) -> tuple[Rewrite, ...]:
        """In the order of trial: exact ones first, and then by priority."""
        package = importlib.import_module(self._package)
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return tuple(sorted(self._registered, key=lambda entry: (entry.safety != "exact", entry.priority, entry.name)))

    def answering(self, finding: Finding) -> list[Rewrite]:
        """The rewrites for one finding, in the order of trial."""
        return [entry for entry in self._by_cure.get(finding.name, ()) if entry.answers(finding)]

    @cached_property
    def _by_cure(self) -> dict[str, list[Rewrite]]:
        by_cure: dict[str, list[Rewrite]] = {}
        for entry in self.rewrites:
            for name in entry.cures:
                by_cure.setdefault(name, []).append(entry)
        return by_cure

    def rewrite(
        self,
        name: str,
        *,
        priority: int,
        cures: Iterable[str] = (),
        ops: Iterable[str] = (),
        safety: Safety = "exact",
        loss: Loss | None = None,
    ) -> Callable[[Plan], Rewrite]:
        """Declare a rewrite. The first line of the function's docstring is its summary in reports and in the docs.

        It answers the faults that name it in `importer/faults.py`, and the other findings that `cures` names. Of the
        rewrites that answer one finding, that with the lowest `priority` is tried first. Start at 10 for one that
        names its operators, at 100 for one that takes any, and at 200 for one that is not exact. `loss`
        says where its form is too inaccurate in fixed point to take a node off the CPU.
        """
        findings = _checked_names(name, "finding", cures, codes())
        findings |= faults.cured_by(name)
        if not findings:
            raise ValueError(f"rewrite {name!r} cures nothing: give it `cures`, or name it in a fault's")
        if "unsupported-operator" in findings:
            # What does without an operator also settles a doubt about it.
            findings |= {"unknown-support"}
        operators = _checked_names(name, "operator", ops, self._operators)

        def register(plan: Plan) -> Rewrite:
            summary = (plan.__doc__ or name).strip().splitlines()[0]
            entry = Rewrite(name, summary, findings, operators, safety, priority, plan, loss)
            self._require_own_place(entry)
            self._registered.append(entry)
            return entry

        return register

    def _require_own_place(self, entry: Rewrite) -> None:
        for other in self._registered:
            if other.name == entry.name:
                raise ValueError(f"two rewrites are called {entry.name!r}")
            if other.priority == entry.priority and other.competes_with(entry):
                raise ValueError(
                    f"rewrites {other.name!r} and {entry.name!r} can answer the same finding, and both have "
                    f"priority {entry.priority}; give the one to try first a lower number"
                )


def _checked_names(rewrite: str, kind: str, names: Iterable[str], valid: Collection[str]) -> frozenset[str]:
    given = frozenset(names)
    for name in sorted(given):
        if name not in valid:
            raise ValueError(f"rewrite {rewrite!r}: {unknown_name(kind, name, valid)}")
    return given
