"""Reading TOML into typed tables, with errors that name the key and the nearest valid one."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tidlcheck.errors import SettingsError, unknown_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: is not UTF-8 text, as TOML must be; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path}: is not valid TOML: {error}") from error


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
            message = str(unknown_name("key", unknown[1], _vocabulary(kind)[0]))
        elif invalid := re.search(r"Invalid enum value '(.*?)'", message):
            message = str(unknown_name("value", invalid[1], _vocabulary(kind)[1]))
        raise SettingsError(f"{origin}: {message.replace('`$.', '`')}") from error


def _vocabulary(kind: Any) -> tuple[set[str], set[str]]:
    """Every key and every listed value that a type takes, at any depth."""
    keys: set[str] = set()
    values: set[str] = set()
    pending: list[Any] = [msgspec.json.schema(kind)]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            keys.update(part.get("properties", ()))
            values.update(map(str, part.get("enum", ())))
            pending.extend(part.values())
        elif isinstance(part, list):
            pending.extend(part)
    return keys, values
