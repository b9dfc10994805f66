"""Reading TOML into typed tables, with errors that name the key and the nearest valid one."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import rtoml  # Eight times as fast as tomllib, and the tables are read at every start.

from tidlcheck.errors import SettingsError, unknown_name

T = TypeVar("T")
RULES = Path(import_module("tidlcheck.rules").__path__[0])
"""The tables that ship. `importlib.resources` would slow every start."""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return rtoml.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: is not UTF-8 text, as TOML must be; save it as UTF-8") from error
    except rtoml.TomlParsingError as error:
        raise SettingsError(f"{path}: is not valid TOML: {error}") from error


def shipped_table(name: str, kind: type[T]) -> T:
    return convert(read_toml(RULES / name), kind, name)


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it: tables merge key by key, and any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = overlay(base[key], value) if both_tables else value
    return merged


def convert(data: Any, kind: type[T], origin: str) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        message = str(error)
        if unknown := re.search(r"unknown field `(.*?)`", message):
            message = str(unknown_name("key", unknown[1], _keys(kind)))
        elif invalid := re.search(r"Invalid enum value (.*) - at `.*?(\w+)(\[\d+\])?`", message):
            message = str(unknown_name(invalid[2], invalid[1].strip("'"), _keys(kind).get(invalid[2], ())))
        raise SettingsError(f"{origin}: {message.replace('`$.', '`')}") from error


def _keys(kind: Any) -> dict[str, set[str]]:
    """Every key that a type takes, at any depth, with its values where those are listed."""
    keys: dict[str, set[str]] = {}
    pending: list[tuple[str, Any]] = [("", msgspec.json.schema(kind))]
    while pending:
        key, part = pending.pop()
        if isinstance(part, list):
            pending += [(key, item) for item in part]
        elif isinstance(part, dict):
            if key:
                keys.setdefault(key, set()).update(map(str, part.get("enum", ())))
            pending += part.get("properties", {}).items()
            pending += [(key, inner) for name, inner in part.items() if name != "properties"]
    return keys
