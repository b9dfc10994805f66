"""Loading the tables that ship in `rules/`."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

import msgspec

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.graph import FORMATS
from tidlcheck.target.documents import RULES, convert, overlay, read_toml, shipped_table
from tidlcheck.target.inheritance import inherit
from tidlcheck.target.kinds import LayerKind
from tidlcheck.target.schema import Device, Release, Scoped
from tidlcheck.target.tags import Tag, dotted, full_tag, parse_tag

USER_TABLE_FORMAT = 1
_LIKE_A_KIND = 0.75
"""How similar to a kind of layer a name must be to count as a slip: two letters swapped in four."""


@cache
def devices() -> Mapping[str, Device]:
    return shipped_table("devices.toml", dict[str, Device])


@cache
def releases() -> Sequence[str]:
    """Oldest first."""
    return sorted((folder.name for folder in (RULES / "releases").iterdir() if folder.is_dir()), key=full_tag)


def device_key(name: str) -> str:
    families = {alias: key for key, device in devices().items() for alias in (key, *device.names)}
    if (key := families.get(name.strip().lower())) is None:
        raise unknown_name("device", name, families)
    return key


class Edition(msgspec.Struct, frozen=True):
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
    tools = full_tag(dotted(tag))
    key = next(key for key in reversed(known) if full_tag(key) <= tools)
    table = release(key)
    if full_tag(key)[:2] != tag[:2]:
        return Edition(dotted(tag[:2]), key, tools, (key, known[known.index(key) + 1]))
    if any(tools[:3] == full_tag(backport)[:3] for backport in table.backports):
        return Edition(dotted(tag[:3]), key, tools, ())
    if table.later_tools_differ and tools[:3] > full_tag(table.tools)[:3]:
        return Edition(dotted(tag[:3]), key, tools, (key, known[known.index(key) + 1]))
    if len(tag) == 2:
        tools = full_tag(table.tools)
    return Edition(key, key, tools, table.basis.between)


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
    for name in _table_at(changes, "faults"):
        if name not in release(key).faults:
            raise SettingsError(f"{path}: {unknown_name('fault', name, release(key).faults)}")
    for format in FORMATS:
        for op in _table_at(changes, format):
            row = _table_at(changes, format, op)
            if op not in release(key).operators(format) and _is_custom_kind(row.get("layer"), op):
                row["layer"] = LayerKind.OTHER.value
    return _checked(overlay(_document(key), changes), str(path))


def _table_at(document: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """A table inside a document that is not yet validated. Empty if there is none, or something else is there."""
    part: Any = document
    for key in keys:
        if not isinstance(part, dict):
            return {}
        part = part.get(key)
    return part if isinstance(part, dict) else {}


def _is_custom_kind(name: object, op: str) -> bool:
    """Whether the `layer` of an operator that a user adds is a name for their own layer, and no slip for a kind."""
    import difflib

    kinds = [kind.value.lower() for kind in LayerKind]
    if not isinstance(name, str) or name.lower() in kinds:
        return False
    if name == op:
        return True
    is_cut_short = any(kind.startswith(name.lower()) for kind in kinds)
    return not is_cut_short and not difflib.get_close_matches(name.lower(), kinds, cutoff=_LIKE_A_KIND)


def _with_shared_rules(document: Mapping[str, Any], origin: str) -> Mapping[str, Any]:
    """Each row with `like` laid over the ONNX row that it names."""
    for format in FORMATS:
        shared: dict[str, Any] = {}
        for op in _table_at(document, format):
            for name, row in _table_at(document, format, op, "rules").items():
                if not isinstance(row, dict) or not isinstance(row.get("like"), str):
                    continue
                onnx_op, _, onnx_rule = row["like"].partition(".")
                base = _table_at(document, "onnx", onnx_op, "rules", onnx_rule)
                if not base:
                    raise SettingsError(f"{origin}: rule {format}.{op}.rules.{name} is like no rule: {row['like']!r}")
                shared.setdefault(op, {"rules": {}})["rules"][name] = overlay(base, row)
        if shared:
            document = overlay(document, {format: shared})
    return document


def _checked(document: Mapping[str, Any], origin: str) -> Release:
    table = convert(_with_shared_rules(document, origin), Release, origin)
    scoped: list[Scoped] = [*table.faults.values(), *table.fusions.values()]
    for format in FORMATS:
        for operator in table.operators(format).values():
            scoped += operator.rules.values()
    families = {*table.devices.supported, *table.partition.no_pixel_shuffle_on}
    families.update(*table.devices.by_tools.values())
    families.update(table.tflite_runtime.requantizing_devices)
    for fact in scoped:
        families.update(fact.devices)
        for tag in (fact.since, fact.before):
            if tag and parse_tag(tag) is None:
                raise SettingsError(f"{origin}: {tag!r} is not a tools tag, such as 09_02_09_00")
    for name in families:
        if name not in devices():
            raise SettingsError(f"{origin}: {unknown_name('device family', name, devices())}")
    return table
