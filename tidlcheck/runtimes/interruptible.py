"""Waiting for a native call in such a way that Ctrl-C and a time limit still work."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")
_SECONDS_TO_STOP = 2.0


def call_interruptibly(call: Callable[[], _T], stop: Callable[[], None] | None, seconds: float | None) -> _T:
    """Python handles signals only between its own instructions, so the call gets a thread while this one waits.

    Raises TimeoutError. `stop` asks the call to end; without it, the call is left to run until the process exits.
    """
    result: Future[_T] = Future()
    has_ended = threading.Event()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)
        finally:
            has_ended.set()

    # Not an executor's thread, which the interpreter would wait for when it exits.
    threading.Thread(target=work, daemon=True).start()
    try:
        if not has_ended.wait(seconds):
            raise TimeoutError
    finally:
        if stop is not None and not has_ended.is_set():
            stop()
            has_ended.wait(_SECONDS_TO_STOP)
    return result.result()
