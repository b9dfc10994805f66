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
        raise SettingsError(f"{origin}: {_with_nearest_name(str(error), kind)}") from error


def _with_nearest_name(message: str, kind: Any) -> str:
    """msgspec's complaint, reworded where it is about a misspelt key or value."""
    if unknown := re.search(r"unknown field `(.*?)`", message):
        return str(unknown_name("key", unknown[1], _choices(kind)))
    # The path ends in the key, or in an item of its list.
    if invalid := re.search(r"Invalid enum value (.*) - at .*?(\w+)(\[\d+\])?`$", message):
        value = invalid[1].strip("'")
        key = invalid[2]
        return str(unknown_name(key, value, _choices(kind).get(key, ())))
    return message.replace("`$.", "`")


def _choices(kind: Any) -> dict[str, set[str]]:
    """Every key that a type takes, at any depth, with the names that it may hold where those are listed."""
    from msgspec import inspect

    choices: dict[str, set[str]] = {}
    pending: list[tuple[str, inspect.Type]] = [("", inspect.type_info(kind))]
    while pending:
        key, part = pending.pop()
        names = choices.setdefault(key, set())
        if isinstance(part, inspect.LiteralType):
            names.update(str(value) for value in part.values)
        elif isinstance(part, inspect.EnumType):
            names.update(str(member.value) for member in part.cls)
        elif isinstance(part, inspect.StructType | inspect.DataclassType | inspect.TypedDictType):
            pending += [(field.encode_name, field.type) for field in part.fields]
        elif isinstance(part, inspect.UnionType):
            pending += [(key, member) for member in part.types]
        elif isinstance(part, inspect.DictType):
            pending += [(key, part.key_type), (key, part.value_type)]
        elif isinstance(part, inspect.CollectionType):
            pending.append((key, part.item_type))
        elif isinstance(part, inspect.Metadata):
            pending.append((key, part.type))
    del choices[""]
    return choices
