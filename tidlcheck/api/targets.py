"""`tidlcheck.targets`."""

from tidlcheck.manual.results import Targets
from tidlcheck.manual.targets import known_targets


def targets() -> Targets:
    """The devices and releases that tidlcheck knows, and what each release takes."""
    return known_targets()
