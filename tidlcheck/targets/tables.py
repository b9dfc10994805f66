"""Loading the tables that ship in `rules/`."""

from collections.abc import Mapping
from functools import cache, reduce
from importlib import resources
from pathlib import Path
from typing import Any

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.graph import FORMATS
from tidlcheck.targets.documents import convert, overlay, read_toml
from tidlcheck.targets.schema import Device, Release, Scoped

USER_TABLE_FORMAT = 1


@cache
def _folder() -> Path:
    return Path(str(resources.files("tidlcheck.rules")))


@cache
def devices() -> Mapping[str, Device]:
    return convert(read_toml(_folder() / "devices.toml"), dict[str, Device], "devices.toml")


def releases() -> list[str]:
    return sorted(folder.name for folder in (_folder() / "releases").iterdir() if folder.is_dir())


def device_key(name: str) -> str:
    families = {alias: key for key, device in devices().items() for alias in (key, *device.names)}
    if (key := families.get(name.strip().lower())) is None:
        raise unknown_name("device", name, families)
    return key


def release_key(name: str) -> str:
    known = releases()
    if name in known:
        return name
    for key in known:
        if name.strip() in (key, *release(key).names):
            return key
    raise SettingsError(f"unknown release {name!r}; there are tables for {', '.join(known)}")


@cache
def _document(key: str) -> dict[str, Any]:
    """A release's files as one document, over that of the neighbour which its `base` names."""
    own: dict[str, Any] = reduce(overlay, map(read_toml, sorted((_folder() / "releases" / key).glob("*.toml"))), {})
    return overlay(_document(own.pop("base")), own) if "base" in own else own


@cache
def release(key: str) -> Release:
    return _checked(_document(key), f"release {key}")


def release_with_user_table(key: str, path: Path) -> Release:
    changes = read_toml(path)
    if (version := changes.pop("format", USER_TABLE_FORMAT)) != USER_TABLE_FORMAT:
        raise SettingsError(f"{path}: has format {version!r}; this tidlcheck reads format {USER_TABLE_FORMAT}")
    for name in changes.get("faults", ()) if isinstance(changes.get("faults"), dict) else ():
        if name not in release(key).faults:
            raise SettingsError(f"{path}: {unknown_name('fault', name, release(key).faults)}")
    return _checked(overlay(_document(key), changes), str(path))


def _with_shared_rules(document: Mapping[str, Any], origin: str) -> Mapping[str, Any]:
    """Each row with `like` laid over the ONNX row that it names."""

    def rules_of(table: Any, op: str) -> Mapping[str, Any]:
        for key in (op, "rules"):
            table = table.get(key) if isinstance(table, dict) else None
        return table if isinstance(table, dict) else {}

    for format in (name for name in FORMATS if name != "onnx" and isinstance(document.get(name), dict)):
        shared: dict[str, Any] = {}
        for op in document[format]:
            for name, row in rules_of(document[format], op).items():
                if isinstance(row, dict) and isinstance(like := row.get("like"), str):
                    source, _, rule = like.partition(".")
                    if not isinstance(base := rules_of(document.get("onnx"), source).get(rule), dict):
                        raise SettingsError(f"{origin}: rule {format}.{op}.rules.{name} is like no rule: {like!r}")
                    shared.setdefault(op, {"rules": {}})["rules"][name] = overlay(base, row)
        document = overlay(document, {format: shared})
    return document


def _checked(document: Mapping[str, Any], origin: str) -> Release:
    table = convert(_with_shared_rules(document, origin), Release, origin)
    operators = [op for format in FORMATS for op in table.operators(format).values()]
    scoped: list[Scoped] = [*table.faults.values(), *(rule for op in operators for rule in op.rules.values())]
    for name in {*table.devices.supported, *(name for fact in scoped for name in fact.devices)}:
        if name not in devices():
            raise SettingsError(f"{origin}: {unknown_name('device family', name, devices())}")
    return table
