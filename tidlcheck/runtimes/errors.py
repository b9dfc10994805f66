"""Why a model does not run."""

LOOP_SECONDS = 15.0
"""The time limit of one run of a model that has a loop, which may never end on inputs that it was not made for."""


class CannotRun(Exception):
    """A model does not load or run here."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


class TimedOut(CannotRun):
    """A run was given up at the time limit, so trying more inputs would take long."""


def timed_out() -> TimedOut:
    reason = f"a loop in it did not end within {LOOP_SECONDS:g} s"
    return TimedOut(reason, "give inputs on which it ends with --data")
