"""Running TI's importer: on a terminal of its own, so that a crash loses no line, and with a time limit."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tidlcheck.errors import SettingsError
from tidlcheck.formats.marks import growing
from tidlcheck.formats.output import writing

_MAX_LOG_BYTES = 2**26
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Ending:
    status: int
    """Negative for a signal."""
    stopped: str | None
    """Why we stopped it, if we did."""
    seconds: float


def environment_for(tools: Path) -> dict[str, str]:
    """Ours, with what TI's programs need to find each other."""
    libraries = os.pathsep.join(filter(None, [str(tools), os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": libraries, "TIDL_TOOLS_PATH": str(tools), "ORT_DISABLE_TELEMETRY": "1"}


def run_importer(
    command: Sequence[str], folder: Path, tools: Path, log: Path, seconds: float, on_line: Callable[[str], None] | None
) -> Ending:
    """All its output goes to `log`, which must exist, as it comes. Whatever it started ends with it."""
    started = time.monotonic()
    with writing(log), growing(log), contextlib.ExitStack() as stack:
        file = stack.enter_context(log.open("wb"))
        try:
            ours, theirs = os.openpty()
            stack.callback(os.close, ours)
            with os.fdopen(theirs, "wb") as terminal:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment_for(tools),
                    stdin=subprocess.DEVNULL,
                    stdout=terminal,
                    stderr=terminal,
                    start_new_session=True,
                )
        except OSError as error:
            raise SettingsError(f"cannot run {command[0]}: {error.strerror}; try 'tidlcheck doctor'") from error
        try:
            stopped = _follow(process, ours, file, started + seconds, on_line)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
        if status < 0 and stopped is None:
            # As a shell would say it, so that the log tells the whole story by itself.
            file.write(f"\n{signal.strsignal(-status)} (killed by signal {-status})\n".encode())
    return Ending(status, stopped, time.monotonic() - started)


def _follow(
    process: subprocess.Popen[bytes],
    terminal: int,
    file: BinaryIO,
    deadline: float,
    on_line: Callable[[str], None] | None,
) -> str | None:
    pending, is_open = b"", True
    while time.monotonic() < deadline:
        has_ended = process.poll() is not None
        if is_open:
            has_output = bool(select.select([terminal], [], [], 0 if has_ended else _POLL_SECONDS)[0])
        else:
            has_output = False
            time.sleep(0.01)
        if not has_output:
            if has_ended:
                return None
            continue
        try:
            chunk = os.read(terminal, 65536)
        except OSError:  # Linux's way of saying that the last writer has gone.
            chunk = b""
        is_open = bool(chunk)
        file.write(chunk.replace(b"\r\n", b"\n"))
        file.flush()
        if file.tell() > _MAX_LOG_BYTES:
            return f"its log grew beyond {_MAX_LOG_BYTES >> 20} MB"
        ending = b"\n" if pending else b""  # At the end of the output, an unfinished line counts too.
        *lines, pending = (pending + (chunk or ending)).split(b"\n")
        if on_line is not None:
            for line in lines:
                on_line(line.decode(errors="replace").rstrip())
    return "its time ran out"
