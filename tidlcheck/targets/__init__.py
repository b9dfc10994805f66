"""The rule tables, and the one profile (target, options, tables) that a run is judged under."""

from tidlcheck.targets.profile import Flow, Options, Profile, Target, resolve
from tidlcheck.targets.schema import Evidence

__all__ = ["Evidence", "Flow", "Options", "Profile", "Target", "resolve"]
