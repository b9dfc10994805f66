"""Running the user's command on a file, and telling whether it failed as it did on the whole model."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from tidlcheck.errors import Option, SettingsError

_COMPLAINT = re.compile(r"error|fatal|fail|abort|assert|exception|unsupported|not sup+orted", re.IGNORECASE)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+", re.IGNORECASE)
_MAX_LINE = 4096
_CANNOT_START = (126, 127)


class Failure(msgspec.Struct, frozen=True):
    """How the user's command fails."""

    status: int | None
    """The exit status, negative for a signal. None if the command ran out of time."""
    line: str = ""
    """The first line of its output that complains, or that matches the user's pattern."""

    def __str__(self) -> str:
        if self.status is None:
            ending = "ran out of time"
        elif self.status >= 0:
            ending = f"exit status {self.status}"
        else:
            ending = f"signal {-self.status}"
        return f"{ending}, {self.line!r}" if self.line else ending


@dataclass(frozen=True)
class Command:
    text: str
    """For the shell, with `{}` in place of the file."""
    timeout: float
    pattern: str | None = None

    def __post_init__(self) -> None:
        if "{}" not in self.text:
            raise SettingsError(Option("check"), " must hold {}, which stands for the model's file")
        if not 0 < self.timeout <= 1e6:
            raise SettingsError(Option("timeout"), " must be a number of seconds above 0, and at most a million")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise SettingsError(Option("match"), f" is not a regular expression: {error}") from error

    def failure_on(self, path: Path) -> Failure:
        """How it fails on the whole model. It is an error if it does not."""
        with self._run(path) as (status, lines):
            search = _COMPLAINT.search if self.pattern is None else re.compile(self.pattern).search
            # Indented lines are the frames of a traceback.
            usable = (line for line in lines if self.pattern is not None or not line[:1].isspace())
            line = next(filter(search, usable), "").strip() if self.pattern != "" else ""
        if status in _CANNOT_START:
            raise SettingsError(Option("check"), f": the shell cannot start the command (exit status {status})")
        if self.pattern and not line:
            raise SettingsError(f"on the whole model the command prints nothing that matches {self.pattern!r}")
        if status == 0 and not self.pattern:
            raise SettingsError(
                "the command passes on a copy of the whole model; if its failure shows only in its text, use ",
                Option("match"),
            )
        return Failure(status, line)

    def fails_alike(self, path: Path, failure: Failure) -> bool:
        """With the same status, and the same complaint but for its numbers, or else a line that matches."""
        with self._run(path) as (status, lines):
            if status != failure.status or not failure.line:
                return status == failure.status
            if self.pattern:
                return any(map(re.compile(self.pattern).search, lines))
            return _NUMBER.sub("0", failure.line) in (_NUMBER.sub("0", line.strip()) for line in lines)

    @contextlib.contextmanager
    def _run(self, path: Path) -> Iterator[tuple[int | None, Iterator[str]]]:
        """The output goes to a file: it may be huge, and a pipe would stay open in what the command leaves running."""
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                re.sub(r"\"\{\}\"|'\{\}'|\{\}", lambda found: _filled(found[0], path), self.text),
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                _end(process)
            output.seek(0)
            yield status, _lines(output, path)


def _filled(placeholder: str, path: Path) -> str:
    """Quotes that the user wrote stay where they can, since they may belong to a script within the command."""
    quoted = shlex.quote(str(path))
    return placeholder.replace("{}", quoted) if quoted == str(path) else quoted


def _end(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.wait()


def _lines(output: IO[bytes], path: Path) -> Iterator[str]:
    while line := output.readline(_MAX_LINE):
        yield _COLOURS.sub("", line.decode(errors="replace")).rstrip().replace(str(path), "{}")
