"""The standard streams, and what only a terminal gets: colour, and a line of progress."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from tidlcheck.errors import TidlcheckError, plain
from tidlcheck.render.colour import coloured

_QUIET_SECONDS = 1.0
_CLEAR_LINE = "\r\x1b[K"


def _takes_escapes(stream: TextIO) -> bool:
    is_old_console = os.name == "nt" and not {"WT_SESSION", "TERM", "TERM_PROGRAM"} & os.environ.keys()
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not is_old_console


def show(text: str) -> None:
    """Print a text report. If its reader has gone, as with `| head`, the files that remain are still written."""
    if _takes_escapes(sys.stdout) and not os.environ.get("NO_COLOR"):
        text = coloured(text)
    with suppress(BrokenPipeError):
        emit(text)


def emit(document: str) -> None:
    """Print a document as it is."""
    with _writing_output():
        print(document, flush=True)


def flush_output() -> None:
    with _writing_output():
        sys.stdout.flush()


@contextmanager
def _writing_output() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        drop_output(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise TidlcheckError(f"cannot write to the standard output: {error.strerror or error}") from error


def tell(text: str, end: str = "\n") -> None:
    """Print to the standard error. If no one can be told, the work goes on and the exit status stands."""
    try:
        print(text, end=end, file=sys.stderr, flush=True)
    except OSError:
        drop_output(sys.stderr)


def drop_output(stream: TextIO) -> None:
    """Python would report the failure once more when it flushes at exit."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def progress(work: str, since: float | None = None) -> Iterator[None]:
    """Name the work and count its seconds once it has taken one, and clear the line afterwards.

    `since` is the `time.monotonic()` at which a longer job, of which this is a part, began.
    """
    if not _takes_escapes(sys.stderr):
        yield
        return
    start, done = time.monotonic() if since is None else since, threading.Event()

    def tick() -> None:
        if done.wait(max(start + _QUIET_SECONDS - time.monotonic(), 0)):
            return
        while not done.is_set():
            # A line that wraps cannot be cleared, and a character may be two cells wide.
            line = f"{time.monotonic() - start:.0f} s: {plain(work)}"
            room = shutil.get_terminal_size().columns // (1 if line.isascii() else 2) - 1
            tell(_CLEAR_LINE + line[:room], end="")
            done.wait(0.5)
        tell(_CLEAR_LINE, end="")

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
