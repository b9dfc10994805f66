import gc
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_LAST_STANDARD_DESCRIPTOR = 2


def run() -> int:
    """The command line in a process of its own. Modules and graphs last to its end, so it seldom looks for garbage."""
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
    gc.freeze()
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
    sys.exit(run())
