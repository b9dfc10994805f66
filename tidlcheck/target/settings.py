"""Settings from `tidlcheck.toml` or `[tool.tidlcheck]`, under the keywords or flags of one call."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.keywords import (
    CodesByNode,
    FailOn,
    File,
    GateKeywords,
    Keyword,
    Names,
    Releases,
    SettingKeywords,
    keywords_of,
    pick,
)
from tidlcheck.target import tables
from tidlcheck.target.documents import convert, read_toml
from tidlcheck.target.profile import Options, Profile, Target, resolve
from tidlcheck.target.tags import full_tag

__all__ = ["FailOn", "Settings", "load_settings"]

T = TypeVar("T", bound=msgspec.Struct)
_REPOSITORY_MARKS = (".git", ".hg", ".svn", ".jj")
_KEYS = {name: keyword for name, keyword in keywords_of(SettingKeywords).items() if name != "config"}
"""The keys of a settings file."""
_TIDY_TYPES = ((Names, tuple[str, ...]), (File, str), (Releases, str), (CodesByNode, dict[str, tuple[str, ...]]))
"""For the types that have several spellings, the one that `_tidied` leaves."""


def _tidy_type(keyword: Keyword) -> Any:
    for declared, tidy in _TIDY_TYPES:
        if keyword.is_a(declared):
            return tidy
    return get_args(keyword.type)[0]


_SCHEMA = msgspec.defstruct(
    "Keys", [(name, _tidy_type(keyword), None) for name, keyword in _KEYS.items()], forbid_unknown_fields=True
)


@dataclass(frozen=True)
class Settings:
    """The settings in force for one call, resolved: the profiles to judge under, and what lets a model pass."""

    profile: Profile
    fail_on: FailOn = "fallback"
    ignore: tuple[str, ...] = ()
    """Codes or names of findings."""
    ignore_nodes: Mapping[str, tuple[str, ...]] | None = None
    """By node name or glob, the findings to set aside there; none listed means all."""
    user_rules: Path | None = None
    further: tuple[Profile, ...] = ()
    """Where several releases are named, those after the oldest, which is `profile`."""
    require_verified: bool = True
    """Whether a model that `fix` changed passes only once it has been run against the original."""
    file: str | None = None
    """The settings file in force."""
    sources: tuple[str, ...] = ()
    """The files that these settings were read from, which no output may replace: `file` and the user's rules."""
    given: frozenset[str] = frozenset()
    """The keys that the user gave, in the file or as keywords, as opposed to those left at their defaults."""

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return (self.profile, *self.further)

    def by_release(self) -> list["Settings"]:
        return [replace(self, profile=profile, further=()) for profile in self.profiles]


def load_settings(config: File | Literal[False] | None = None, **keywords: Any) -> Settings:
    """`config` is a settings file, False for none, or None for the nearest one in this repository."""
    path, stored = (None, {}) if config is False else _stored_settings(config)
    # The file is checked alone, so that a mistake in it is named as such, even where a keyword overrides it.
    values = _validated(stored, str(path))
    if path is not None and "rules" in values:
        values["rules"] = str(path.parent / values["rules"])
    values |= _validated(keywords, "settings")
    target = _filled(Target, values)
    if "release" not in values:
        target = msgspec.structs.replace(target, release=_release_for_device(target))
    options = _filled(Options, values)
    rules = Path(values["rules"]) if "rules" in values else None
    profiles = [
        resolve(msgspec.structs.replace(target, release=name), options, rules, flow_is_chosen)
        for name, flow_is_chosen in _releases(target, "flow" in values)
    ]
    given_options = frozenset(values).intersection(Options.__struct_fields__)
    profile, *further = (_with_given_options(one, given_options) for one in profiles)
    return Settings(
        profile,
        further=tuple(further),
        user_rules=rules,
        file=None if path is None else str(path),
        sources=tuple(os.path.realpath(source) for source in (path, rules) if source is not None),
        given=frozenset(values),
        **pick(GateKeywords, values),
    )


@lru_cache(maxsize=64)
def _with_given_options(profile: Profile, given_options: frozenset[str]) -> Profile:
    return replace(profile, given_options=given_options)


def _validated(given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """The values that are given, each of its declared type. Raises SettingsError."""
    tidy = _tidied(given)
    converted = convert(tidy, _SCHEMA, origin)
    return {name: getattr(converted, name) for name in tidy}


def _filled(kind: type[T], values: Mapping[str, Any]) -> T:
    return kind(**{name: values[name] for name in kind.__struct_fields__ if name in values})


def _release_for_device(target: Target) -> str:
    """The default release, or for a device that it does not support, the newest release that does.

    Releases after the default's own line are left out: what devices they have is only carried over from it.
    """
    device = tables.device_key(target.device)
    line = full_tag(target.release)[:2]
    known = [name for name in tables.releases() if full_tag(name)[:2] <= line]
    for name in (target.release, *reversed(known)):
        if device in tables.release(name).devices.supported:
            return name
    return target.release


def _releases(target: Target, flow_is_chosen: bool) -> list[tuple[str, bool]]:
    """Oldest first, each with whether the flow binds it. Among all, a release without that flow takes its own."""
    if target.release.strip().lower() == "all":
        flows = {key: tables.release(key).readers["onnx"].flows for key in tables.releases()}
        return [(key, flow_is_chosen and target.flow in flows[key]) for key in flows]
    names = [name for name in target.release.split(",") if name.strip()] or [target.release]
    by_tools = {tables.find_release(name).tools: name for name in names}
    return [(by_tools[tools], flow_is_chosen) for tools in sorted(by_tools)]


def _stored_settings(config: str | os.PathLike[str] | None) -> tuple[Path | None, dict[str, Any]]:
    if config is not None:
        return Path(config), _table(Path(config)) or {}
    for folder in _searched_folders():
        for path in (folder / "tidlcheck.toml", folder / "pyproject.toml"):
            if _may_hold_settings(path) and (table := _table(path)) is not None:
                return path, table
    return None, {}


def _searched_folders() -> Iterator[Path]:
    """The working folder and those above it, up to the root of its repository."""
    try:
        start = Path.cwd()
    except OSError as error:
        raise SettingsError(f"the working folder cannot be read: {error.strerror}; change to another") from error
    for folder in (start, *start.parents):
        yield folder
        if any(os.path.lexists(folder / name) for name in _REPOSITORY_MARKS):
            return


def _may_hold_settings(path: Path) -> bool:
    """A pyproject.toml that never names us is not ours to judge: it may be a template, or broken."""
    if path.name != "pyproject.toml":
        return os.path.lexists(path)
    if not os.path.isfile(path):
        return False
    try:
        # Without the zero bytes, the name is found in UTF-16 too, and the reader then says what is wrong.
        return b"tidlcheck" in path.read_bytes().replace(b"\0", b"").lower()
    except OSError:
        return True


def _table(path: Path) -> dict[str, Any] | None:
    """A file of our own may hold the keys at its top, or under the heading that pyproject.toml uses."""
    document = _lower_keys(read_toml(path))
    tools = document.get("tool")
    table = _lower_keys(tools).get("tidlcheck") if isinstance(tools, dict) else None
    if path.name != "pyproject.toml":
        if table is not None and len(document) > 1:
            raise SettingsError(f"{path}: has keys both at its top and under [tool.tidlcheck]; keep them in one place")
        table = document if table is None else table
    if table is not None and not isinstance(table, dict):
        raise SettingsError(f"{path}: tool.tidlcheck must be a table")
    return table


def _lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}


def _tidied(given: Mapping[str, Any]) -> dict[str, Any]:
    """The spellings that people type: hyphens or capitals in keys, lists as TI's comma-separated text."""
    tidy: dict[str, Any] = {}
    for spelling, value in given.items():
        key = spelling.lower().replace("-", "_")
        if key in tidy:
            raise SettingsError(f"the setting {key!r} is given twice, once as {spelling!r}")
        if value is not None:
            tidy[key] = _tidy_value(_KEYS[key], value) if key in _KEYS else value
    return tidy


def _tidy_value(keyword: Keyword, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if keyword.is_a(Names) and isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if keyword.is_a(Names) and isinstance(value, Iterable) and not isinstance(value, Mapping):
        return list(value)
    if keyword.choices and isinstance(value, str):
        return value.strip().lower()
    if keyword.is_a(Releases) and isinstance(value, float | int):
        return str(value)
    if keyword.is_a(Releases) and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if keyword.is_a(CodesByNode) and isinstance(value, list | tuple):
        return dict.fromkeys(map(str, value), ())
    return value
