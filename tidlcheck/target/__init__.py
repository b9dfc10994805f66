"""The rule tables, and the one profile (target, options, tables) that a run is judged under."""

from tidlcheck.target.profile import Flow, Options, Profile, Target, resolve
from tidlcheck.target.schema import Evidence

__all__ = ["Evidence", "Flow", "Options", "Profile", "Target", "resolve"]
