"""What only a terminal gets: colour, and a line of progress."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from tidlcheck.errors import plain
from tidlcheck.render.colour import coloured

_QUIET_SECONDS = 1.0
_CLEAR_LINE = "\r\x1b[K"


def _takes_escapes(stream: TextIO) -> bool:
    is_old_console = os.name == "nt" and not {"WT_SESSION", "TERM", "TERM_PROGRAM"} & os.environ.keys()
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not is_old_console


def show(text: str) -> None:
    """Print a text report. If its reader has gone, as with `| head`, the files that remain are still written."""
    try:
        print(coloured(text) if _takes_escapes(sys.stdout) and not os.environ.get("NO_COLOR") else text, flush=True)
    except BrokenPipeError:
        drop_output()


def drop_output() -> None:
    """Python would report a broken pipe once more when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
            print(_CLEAR_LINE + line[:room], end="", file=sys.stderr, flush=True)
            done.wait(0.5)
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
