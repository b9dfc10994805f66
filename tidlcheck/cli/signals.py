"""Ending in good order on Ctrl-C, SIGTERM and SIGHUP: with no child process and no temporary file left."""

import atexit
import os
import signal
import threading
import time
from contextlib import suppress
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_NATIVE_CALL_SECONDS = 2
_CLEANUP_SECONDS = 20
_SIGNAL_STATUS = 128


class StopSignals:
    """Turns the first of these signals into KeyboardInterrupt, so that every `finally` runs.

    Python handles a signal only when a native call returns, and a model may run for hours. So a thread watches too,
    and ends the process if the main thread does not.
    """

    def __init__(self) -> None:
        self.status: int | None = None
        """The exit status that a shell gives for the signal, once one has come."""
        numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
        # One that is ignored, as under nohup, stays so.
        self._numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]

    def install(self) -> None:
        for number in self._numbers:
            signal.signal(number, self._interrupt)
        if os.name != "posix":
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        os.register_at_fork(after_in_child=self.uninstall)
        with suppress(RuntimeError):  # There may be no memory for a thread.
            threading.Thread(target=self._watch, args=(reader,), daemon=True).start()

    def uninstall(self) -> None:
        signal.set_wakeup_fd(-1)
        for number in self._numbers:
            signal.signal(number, signal.SIG_DFL)

    def _interrupt(self, number: int, _frame: FrameType | None) -> None:
        if self.status is None:  # A second signal must not cut the cleaning up short.
            self.status = _SIGNAL_STATUS + number
            raise KeyboardInterrupt

    def _watch(self, reader: int) -> None:
        number = 0
        while number not in self._numbers:
            number = os.read(reader, 1)[0]
        time.sleep(_NATIVE_CALL_SECONDS)
        if self.status is not None:
            time.sleep(_CLEANUP_SECONDS)
        atexit._run_exitfuncs()  # These remove every TemporaryDirectory.
        os._exit(_SIGNAL_STATUS + number)
