"""Findings, reports, and the registry of codes."""

from tidlcheck.findings.finding import Edge, Effect, Finding, FixHint, Safety, Severity, Source, finding
from tidlcheck.findings.registry import Code, code_named, codes
from tidlcheck.findings.report import (
    VERDICTS,
    Basis,
    Cure,
    Cut,
    NodeReport,
    Placement,
    Postprocessing,
    Report,
    Tensor,
    Verdict,
    Work,
    verdict_of,
    worst,
)

__all__ = [
    "VERDICTS",
    "Basis",
    "Code",
    "Cure",
    "Cut",
    "Edge",
    "Effect",
    "Finding",
    "FixHint",
    "NodeReport",
    "Placement",
    "Postprocessing",
    "Report",
    "Safety",
    "Severity",
    "Source",
    "Tensor",
    "Verdict",
    "Work",
    "code_named",
    "codes",
    "finding",
    "verdict_of",
    "worst",
]
