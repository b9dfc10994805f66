"""Setting aside the findings that the settings ignore."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec

from tidlcheck.findings import Finding, Report, code_named
from tidlcheck.target.settings import Settings


def with_findings(report: Report, findings: Iterable[Finding], settings: Settings) -> Report:
    """The report with these findings, of which those that the settings ignore go to `ignored`."""
    kept, ignored = [], []
    for finding in findings:
        if _is_ignored(finding, settings):
            ignored.append(finding)
        else:
            kept.append(finding)
    work = report.work
    if work is not None:
        reported = {(finding.name, op) for finding in kept for op in (finding.op, None)}
        cures = tuple(cure for cure in work.cures if (cure.name, cure.op) in reported)
        work = msgspec.structs.replace(work, cures=cures)
    return msgspec.structs.replace(
        report,
        findings=tuple(kept),
        ignored=tuple(ignored),
        work=work,
        settings_file=settings.file,
        fail_on=settings.fail_on,
    )


def _is_ignored(finding: Finding, settings: Settings) -> bool:
    if _has_code(finding, settings.ignore):
        return True
    for pattern, codes in (settings.ignore_nodes or {}).items():
        if _is_at(finding, pattern) and (not codes or _has_code(finding, codes)):
            return True
    return False


def _has_code(finding: Finding, codes: Iterable[str]) -> bool:
    return any(code_named(code).name == finding.name for code in codes)


def _is_at(finding: Finding, pattern: str) -> bool:
    """A name with brackets does not match itself as a glob, so it is compared as it is too."""
    names = [name for name in (finding.node, finding.output) if name]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
