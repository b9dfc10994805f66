"""The errors that bad input raises. Each has a one-line message that names the cause."""

from collections.abc import Iterable
from typing import NamedTuple


class Option(NamedTuple):
    """A part of an error's message that names an option: Python users read the keyword, and others the flag."""

    keyword: str
    flag: str | None = None
    """Where it is not the keyword with hyphens."""

    def as_flag(self) -> str:
        return self.flag or f"--{self.keyword.replace('_', '-')}"


class TidlcheckError(Exception):
    """Base of every error that tidlcheck raises on purpose. Its arguments, texts and options, make up its message."""

    def __str__(self) -> str:
        return "".join(f"`{part.keyword}`" if isinstance(part, Option) else str(part) for part in self.args)

    def for_command_line(self) -> str:
        """The message, with flags in place of keywords."""
        return "".join(part.as_flag() if isinstance(part, Option) else str(part) for part in self.args)


class ModelError(TidlcheckError):
    """The model cannot be read, is invalid, or cannot be fixed or saved as asked."""


class SettingsError(TidlcheckError, ValueError):
    """A target, option, settings file or rule table is wrong."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> SettingsError:
    """The error for a mistyped name, with the nearest valid one."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return SettingsError(f"unknown {kind} {name!r}{hint}")


def plain(text: str) -> str:
    """Text from a model, with whatever could steer a terminal written as an escape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
