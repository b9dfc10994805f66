"""What a bisection has learned so far. The search is deterministic, so its answers are all that resuming needs."""

from pathlib import Path

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.formats.output import write_bytes
from tidlcheck.parts.command import Failure


class Journal(msgspec.Struct):
    job: str
    """A digest of the model, the command and all else on which the answers depend."""
    failure: Failure
    answers: dict[str, bool] = {}
    """By the digest of a part's file."""

    def save(self, path: Path) -> None:
        """The search has checked at its start that the path is free, or holds this journal."""
        write_bytes(path, msgspec.json.encode(self), force=True)


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.bisect.json")


def load_journal(path: Path, job: str) -> Journal:
    try:
        journal = msgspec.json.decode(path.read_bytes(), type=Journal)
    except OSError as error:
        raise SettingsError(f"cannot resume from {path}: {error.strerror or error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"cannot resume from {path}: it is damaged; delete it and start again") from error
    if journal.job != job:
        raise SettingsError(f"cannot resume from {path}: the model, the command or its options have changed")
    return journal
