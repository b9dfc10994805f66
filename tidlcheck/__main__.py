import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_LAST_STANDARD_DESCRIPTOR = 2


def run() -> NoReturn:
    """The command line in a process of its own, which this ends."""
    status = _run_command()
    # Python would now free every module and graph one by one, which is a noticeable part of a lint's time.
    atexit._run_exitfuncs()  # These remove every TemporaryDirectory.
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # `main` has reported any failure to write.
            stream.flush()
    os._exit(status)


def _run_command() -> int:
    # Modules and graphs last to the end, so there is seldom any garbage to find.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _fill_closed_streams()
    try:
        from tidlcheck.cli import main
        from tidlcheck.cli.signals import StopSignals
    except KeyboardInterrupt:
        return 130
    signals = StopSignals()
    try:
        signals.install()
        status = main()
        signals.uninstall()
    except KeyboardInterrupt:
        status = 130
    return signals.status or status


def _fill_closed_streams() -> None:
    """Else the next file opened would take a closed stream's number, and get what native libraries print."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _LAST_STANDARD_DESCRIPTOR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115


if __name__ == "__main__":
    run()
