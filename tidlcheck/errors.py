"""The errors that bad input raises. Each has a one-line message that names the cause."""

from collections.abc import Iterable


class TidlcheckError(Exception):
    """Base of every error that tidlcheck raises on purpose."""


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
