"""Where the stages of a prediction put what they find."""

from collections.abc import Iterable

from tidlcheck.checks import BoundRule
from tidlcheck.findings import Edge, Effect, Finding, finding
from tidlcheck.graph import Node
from tidlcheck.importer.faults import Fault
from tidlcheck.target import Evidence, Profile


class FindingCollector:
    """The findings of one run of the stages, in order. Stages only add to it; whoever made it takes the result."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._findings: list[Finding] = []

    def add(self, *findings: Finding) -> None:
        self._findings += findings

    def report(
        self,
        name: str,
        effect: Effect,
        node: Node | None,
        message: str,
        evidence: Evidence,
        *,
        help: str | None = None,
        cause: str | None = None,
    ) -> None:
        """Report a finding that no table switches on or off."""
        self.add(finding(name, effect, node, message, evidence, help=help, cause=cause))

    def report_rules(self, node: Node, broken: Iterable[tuple[BoundRule, str]], effect: Effect) -> None:
        """Report the rules that a node breaks, as `ImportContext.broken_rules` gives them."""
        for rule, message in broken:
            self.add(rule.report(effect, node, message))

    def report_fault(
        self,
        fault: Fault,
        node: Node | None,
        message: str,
        edge: Edge | None = None,
        *,
        effect: Effect | None = None,
        evidence: Evidence | None = None,
        help: str | None = None,
        cause: str | None = None,
    ) -> None:
        """Report a fault, if this target has it. The effect defaults to the fault's, the evidence to the table's."""
        row = self._profile.fault(fault.name)
        if row is None:
            return
        effect = effect or fault.effect
        evidence = evidence or row.evidence
        self.add(finding(fault.name, effect, node, message, evidence, help=help, cause=cause, edge=edge))

    def result(self) -> tuple[Finding, ...]:
        return tuple(self._findings)
