"""A file of accepted findings, so that a model which is not yet clean can be kept from getting worse."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.findings import Finding, Report
from tidlcheck.formats.output import locked, update_text

_SCHEMA = 1


class _Entry(msgspec.Struct, frozen=True, order=True, forbid_unknown_fields=True):
    """Accepts one finding. The message is left out, since its wording may change; what it leads to is not."""

    model: str
    target: str
    output: str
    code: str
    effect: str


_Entries = dict[tuple[str, str], list[_Entry]]
"""By model and target."""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    schema: int
    accepted: list[_Entry]


class Baseline:
    """A file of accepted findings, for each model and target.

    Models go by their path from the file's folder. Raises SettingsError for a file that is missing or wrong.
    """

    def __init__(self, path: str | os.PathLike[str], *, missing_ok: bool = False) -> None:
        self.path = Path(path)
        self._entries = self._stored(missing_ok)
        self._accepted: _Entries = {}
        """What `accept` has changed, which is all that `save` changes in the file."""

    def _stored(self, missing_ok: bool) -> _Entries:
        entries: _Entries = {}
        if missing_ok and (not os.path.isfile(self.path) or self.path.stat().st_size == 0):
            return entries
        for entry in self._read():
            entries.setdefault((entry.model, entry.target), []).append(entry)
        return entries

    def _read(self) -> list[_Entry]:
        try:
            # msgspec's own decoder refuses the escapes in a path that is not UTF-8.
            file = msgspec.convert(json.loads(self.path.read_text(encoding="utf-8-sig")), _File)
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be read: {error.strerror}; --write-baseline makes one") from error
        except UnicodeDecodeError as error:
            raise SettingsError(f"{self.path}: is not a baseline: it is not UTF-8 text") from error
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise SettingsError(f"{self.path}: is not a baseline: {error}") from error
        if file.schema != _SCHEMA:
            raise SettingsError(f"{self.path}: has schema {file.schema}; this tidlcheck reads schema {_SCHEMA}")
        return file.accepted

    def _key(self, report: Report) -> tuple[str, str]:
        model = os.path.relpath(report.path, self.path.parent) if report.path else ""
        target = report.target
        return Path(model).as_posix(), f"{target.device}/{target.release}/{target.flow}/{target.bits}"

    def _entries_for(self, report: Report, findings: Iterable[Finding]) -> list[_Entry]:
        key = self._key(report)
        return [_Entry(*key, finding.output or "", finding.code, finding.effect) for finding in findings]

    def accept(self, report: Report) -> None:
        """Replace the entries of this model and target. A file that cannot be read is never accepted."""
        if report.verdict != "unreadable":
            serious = (finding for finding in report.findings if finding.severity != "note")
            key = self._key(report)
            self._entries[key] = self._accepted[key] = self._entries_for(report, serious)

    def apply(self, report: Report) -> Report:
        """The report with the accepted findings moved to `ignored`. Its verdict stays."""
        unused = Counter(self._entries.get(self._key(report), ()))
        new: list[Finding] = []
        accepted: list[Finding] = []
        for finding, entry in zip(report.findings, self._entries_for(report, report.findings), strict=True):
            if unused[entry] > 0 and finding.effect != "unreadable":
                accepted.append(finding)
                unused[entry] -= 1
            else:
                new.append(finding)
        return msgspec.structs.replace(report, findings=tuple(new), ignored=(*report.ignored, *accepted))

    def outdated(self, report: Report) -> int:
        """How many of the findings accepted for this model and target it no longer has."""
        if report.verdict == "unreadable":
            return 0
        accepted = Counter(self._entries.get(self._key(report), ()))
        gone = accepted - Counter(self._entries_for(report, report.findings + report.ignored))
        return gone.total()

    def save(self) -> None:
        """Sorted, with one entry a line, for a readable diff. What others have saved since we read the file stays."""
        with locked(Path(os.path.realpath(self.path)).parent):
            self._entries = {**self._stored(missing_ok=True), **self._accepted}
            entries = sorted(entry for entries in self._entries.values() for entry in entries)
            lines = ",\n".join(f"  {json.dumps(msgspec.to_builtins(entry))}" for entry in entries)
            update_text(self.path, f'{{"schema": {_SCHEMA}, "accepted": [\n{lines}\n]}}\n')
