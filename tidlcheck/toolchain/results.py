"""What the toolchain's commands return. The fields are the keys of their JSON."""

import msgspec

from tidlcheck.findings import Finding, Report
from tidlcheck.target import Target
from tidlcheck.target.settings import FailOn


class ConfigResult(msgspec.Struct, frozen=True):
    files: tuple[str, ...]
    notes: tuple[str, ...]
    """What was changed or assumed, and what is still to be given."""
    command: str
    """For a shell: what compiles the model."""
    report: Report
    """What `lint` says of the model under these files."""


class ImportResult(msgspec.Struct, frozen=True):
    applied: tuple[str, ...]
    """The steps and rewrites of `fix`."""
    config: ConfigResult
    log: str | None
    """The path of the importer's output. None if it was not run."""
    status: int | None
    """The importer's exit status, which proves nothing. Negative for a signal."""
    artifacts: tuple[str, ...]
    report: Report
    """What the log shows, or, if the importer was not run, why not."""


class Diagnosis(msgspec.Struct, frozen=True):
    passed: tuple[str, ...]
    findings: tuple[Finding, ...]

    def passes(self, fail_on: FailOn = "fallback") -> bool:
        return Report(path=None, target=Target(), verdict="unknown", findings=self.findings).passes(fail_on)
