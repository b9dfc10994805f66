"""Settings from `tidlcheck.toml` or `[tool.tidlcheck]`, under the keywords or flags of one call."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.target import tables
from tidlcheck.target.documents import convert, read_toml
from tidlcheck.target.profile import Flow, Options, Profile, Target, resolve

FailOn: TypeAlias = Literal["error", "fallback", "warning"]
_LISTS = ("deny_types", "deny_nodes", "allow_nodes", "outputs_16bit", "params_16bit", "ignore")
_WORDS = ("flow", "fail_on", "ort_optimizer")
_REPOSITORY_MARKS = (".git", ".hg", ".svn", ".jj")


class _Keys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    device: str = Target().device
    release: str = Target().release
    flow: Flow = Target().flow
    bits: Literal[8, 16] = Target().bits
    deny_types: tuple[str, ...] = ()
    deny_nodes: tuple[str, ...] = ()
    allow_nodes: tuple[str, ...] = ()
    max_num_subgraphs: int | None = None
    max_num_subgraph_nodes: int | None = None
    pre_batchnorm_fold: Literal[0, 1, 2] = Options().pre_batchnorm_fold
    prequantized: bool | None = None
    shape_inference: bool = False
    ort_optimizer: Literal["on", "off"] | None = None
    accuracy_level: Literal[0, 1, 2, 9] | None = None
    calibration_iterations: int | None = None
    quantization_scale_type: Literal[0, 1, 3, 4] | None = None
    outputs_16bit: tuple[str, ...] = ()
    params_16bit: tuple[str, ...] = ()
    activation_clipping: bool | None = None
    weight_clipping: bool | None = None
    bias_calibration: bool | None = None
    channel_wise_quantization: bool | None = None
    require_verified: bool = True
    fail_on: FailOn = "fallback"
    ignore: tuple[str, ...] = ()
    ignore_nodes: dict[str, tuple[str, ...]] = {}
    rules: str | None = None


@dataclass(frozen=True)
class Settings:
    profile: Profile
    fail_on: FailOn = "fallback"
    ignore: tuple[str, ...] = ()
    """Codes or names of findings."""
    ignore_nodes: Mapping[str, tuple[str, ...]] | None = None
    """By node name or glob, the findings to set aside there; none listed means all."""
    has_user_rules: bool = False
    further: tuple[Profile, ...] = ()
    """Where several releases are named, those after the oldest, which is `profile`."""
    require_verified: bool = True
    """Whether a model that `fix` changed passes only once it has been run against the original."""
    file: str | None = None
    """The settings file in force."""
    sources: tuple[str, ...] = ()
    """The files that these settings were read from, which no output may replace: `file` and the user's rules."""

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return (self.profile, *self.further)

    def by_release(self) -> list["Settings"]:
        return [replace(self, profile=profile, further=()) for profile in self.profiles]


def load_settings(config: str | os.PathLike[str] | Literal[False] | None = None, **keywords: Any) -> Settings:
    """`config` is a settings file, False for none, or None for the nearest one in this repository."""
    path, stored = (None, {}) if config is False else _stored_settings(config)
    stored = _tidied(stored)
    if path is not None:
        # Alone first, so that a mistake in the file is named as such, even where a keyword overrides it.
        convert(stored, _Keys, str(path))
        if "rules" in stored:
            stored["rules"] = str(path.parent / stored["rules"])
    given = {**stored, **_tidied(keywords)}
    keys = convert(given, _Keys, "settings")
    options = Options(*(getattr(keys, name) for name in Options.__struct_fields__))
    rules = None if keys.rules is None else Path(keys.rules)
    profile, *further = (
        resolve(Target(keys.device, name, keys.flow, keys.bits), options, rules, flow_is_chosen)
        for name, flow_is_chosen in _releases(keys, "flow" in given)
    )
    return Settings(
        profile,
        fail_on=keys.fail_on,
        ignore=keys.ignore,
        ignore_nodes=keys.ignore_nodes,
        has_user_rules=rules is not None,
        further=tuple(further),
        require_verified=keys.require_verified,
        file=None if path is None else str(path),
        sources=tuple(os.path.realpath(source) for source in (path, rules) if source is not None),
    )


def _releases(keys: _Keys, flow_is_chosen: bool) -> list[tuple[str, bool]]:
    """Oldest first, each with whether the flow binds it. Among all, a release without that flow takes its own."""
    if keys.release.strip().lower() == "all":
        flows = {key: tables.release(key).readers["onnx"].flows for key in tables.releases()}
        return [(key, flow_is_chosen and keys.flow in flows[key]) for key in flows]
    names = [name for name in keys.release.split(",") if name.strip()] or [keys.release]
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
        if key in _LISTS and isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        elif key in _WORDS and isinstance(value, str):
            value = value.strip().lower()
        elif key == "release" and isinstance(value, float | int | list | tuple):
            value = ",".join(map(str, value if isinstance(value, list | tuple) else [value]))
        elif key == "ignore_nodes" and isinstance(value, list | tuple):
            value = dict.fromkeys(map(str, value), ())
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value is not None:
            tidy[key] = value
    return tidy
