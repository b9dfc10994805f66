"""A confirmed hypothesis."""

from dataclasses import dataclass
from typing import Literal

from tidlcheck.compare import Measure


@dataclass(frozen=True)
class Explanation:
    name: str
    claim: str
    """What follows the tensor's name in the message."""
    help: str
    left: Measure | None = None
    """The error that remains once the hypothesis is allowed for."""
    kind: Literal["cause", "dead", "place"] = "cause"
    """A `cause` gives the right values back. A `dead` tensor holds none. A `place` says only where the error lies."""


def remainder(left: Measure | None) -> str:
    if left is None or left.matches:
        return ""
    figure = f"{left.snr:.0f} dB" if left.snr is not None else f"{left.equal or 0:.1%} equal"
    return f"; a smaller error remains ({figure})"
