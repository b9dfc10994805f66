"""Loading the tables that ship in `rules/`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.graph import FORMATS
from tidlcheck.target.documents import RULES, convert, overlay, read_toml, shipped_table
from tidlcheck.target.inheritance import inherit
from tidlcheck.target.schema import Device, Release, Scoped
from tidlcheck.target.tags import Tag, dotted, full_tag, parse_tag

USER_TABLE_FORMAT = 1


@cache
def devices() -> Mapping[str, Device]:
    return shipped_table("devices.toml", dict[str, Device])


def releases() -> list[str]:
    """Oldest first."""
    return sorted((folder.name for folder in (RULES / "releases").iterdir() if folder.is_dir()), key=full_tag)


def device_key(name: str) -> str:
    families = {alias: key for key, device in devices().items() for alias in (key, *device.names)}
    if (key := families.get(name.strip().lower())) is None:
        raise unknown_name("device", name, families)
    return key


@dataclass(frozen=True)
class Edition:
    """A release that a user named."""

    name: str
    table: str
    """Its own, or else the one before it."""
    tools: Tag
    neighbours: tuple[str, ...]
    """The two tables that answer for it, if none does alone."""


def find_release(name: str) -> Edition:
    known, tag = releases(), parse_tag(name)
    if tag is not None and dotted(tag[:2]) not in known:
        tag = next((full_tag(release(key).tools) for key in known if tag in map(parse_tag, release(key).names)), tag)
    if tag is None or not full_tag(known[0])[:2] <= tag[:2] <= full_tag(known[-1])[:2]:
        raise SettingsError(
            f"unknown release {name!r}; there are tables from {known[0]} to {known[-1]}: {', '.join(known)}"
        )
    key = next(key for key in reversed(known) if full_tag(key)[:2] <= tag[:2])
    table, tools = release(key), full_tag(dotted(tag))
    if dotted(tag[:2]) != key:
        return Edition(dotted(tag[:2]), key, tools, (key, known[known.index(key) + 1]))
    if table.later_tools_differ and tools[:3] > full_tag(table.tools)[:3]:
        return Edition(dotted(tag[:3]), key, tools, (key, known[known.index(key) + 1]))
    return Edition(key, key, tools if len(tag) > 2 else full_tag(table.tools), table.basis.between)


@cache
def _document(key: str) -> dict[str, Any]:
    """A release's files as one document, over that of the neighbour which its `base` names."""
    own: dict[str, Any] = reduce(overlay, map(read_toml, sorted((RULES / "releases" / key).glob("*.toml"))), {})
    base = own.pop("base", None)
    return own if base is None else inherit(_document(base), base, own)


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

    for format in (name for name in FORMATS if isinstance(document.get(name), dict)):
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
    rules = (rule for op in operators for rule in op.rules.values())
    scoped: list[Scoped] = [*table.faults.values(), *table.fusions.values(), *rules]
    for tag in {tag for fact in scoped for tag in (fact.since, fact.before) if tag and parse_tag(tag) is None}:
        raise SettingsError(f"{origin}: {tag!r} is not a tools tag, such as 09_02_09_00")
    for name in {*table.devices.supported, *(name for fact in scoped for name in fact.devices)}:
        if name not in devices():
            raise SettingsError(f"{origin}: {unknown_name('device family', name, devices())}")
    return table
