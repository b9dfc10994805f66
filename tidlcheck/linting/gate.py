"""The gate of `lint`: whether a run over several models and releases passes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tidlcheck.findings import Report, worst
from tidlcheck.keywords import FailOn

if TYPE_CHECKING:  # A run without a baseline does not load it.
    from tidlcheck.linting.baseline import Baseline


class Gate:
    """Collects the reports of a run, sets aside what a baseline accepts, and says how the run ends.

    With `accepts`, the findings of each report are added to the baseline first.
    """

    def __init__(self, fail_on: FailOn, baseline: "Baseline | None" = None, *, accepts: bool = False) -> None:
        self._fail_on = fail_on
        self._accepts = accepts
        self.baseline = baseline
        self.by_model: list[list[Report]] = []
        """For each model, its report for each release."""

    def add(self, reports: Sequence[Report]) -> list[Report]:
        """Take one model's reports, and return them as they count."""
        counted = []
        for report in reports:
            if self.baseline is not None:
                if self._accepts:
                    self.baseline.accept(report)
                report = self.baseline.apply(report)
            counted.append(report)
        self.by_model.append(counted)
        return counted

    @property
    def reports(self) -> list[Report]:
        return [report for reports in self.by_model for report in reports]

    @property
    def deciding(self) -> list[Report]:
        """For each model, the report of its worst release."""
        return [worst(reports, self._fail_on) for reports in self.by_model]

    @property
    def passing_models(self) -> int:
        return sum(report.passes(self._fail_on) for report in self.deciding)

    @property
    def has_unreadable_model(self) -> bool:
        return any(report.verdict == "unreadable" for report in self.deciding)

    @property
    def outdated_findings(self) -> int:
        """How many of the findings that the baseline accepts for these models do not occur."""
        if self.baseline is None:
            return 0
        return sum(self.baseline.outdated(report) for report in self.reports)

    def passes(self) -> bool:
        return self.passing_models == len(self.by_model)
