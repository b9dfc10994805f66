"""Reading the small text files of the toolchain, and telling which paths TI's programs can be given."""

import os
import re
from pathlib import Path

from tidlcheck.errors import SettingsError
from tidlcheck.keywords import File
from tidlcheck.toolchain.facts import config_facts

_SHELL_SAFE = re.compile(r"[\w./+@%:=~-]*")


def read_bytes(path: File) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"{os.fspath(path)}: cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def is_safe_path(path: File) -> bool:
    """Whether it survives a config, a list of names and an unquoted shell command."""
    text = os.fspath(path)
    return bool(_SHELL_SAFE.fullmatch(text)) and len(os.fsencode(text)) <= config_facts().shell_path_bytes


def is_safe_name(name: str) -> bool:
    """Whether a config and the importer's lists can hold it."""
    return name.isprintable() and not any(character in name for character in ' ,"#')


def split_names(text: str) -> list[str]:
    """As the importer splits a list."""
    return [name for name in re.split(r"[, \t]", text) if name]
