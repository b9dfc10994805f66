"""Which of TIDL's options a release reads. It ignores the others without a word."""

from functools import cache
from typing import Literal, TypeAlias

from tidlcheck.target.documents import shipped_table
from tidlcheck.target.profile import Options, Profile
from tidlcheck.target.schema import Fact, Table
from tidlcheck.target.tags import Tag, full_tag, parse_tag

Presence: TypeAlias = Literal["present", "absent", "unknown"]


class Interval(Table, frozen=True, kw_only=True):
    """For a feature whose first release is not known: the first that is known to have it, and the last to lack it."""

    since: str
    absent_in: str = ""


Introduction: TypeAlias = str | Interval
"""The release that brought a feature. Empty if all have it."""


class OptionTable(Fact, frozen=True, kw_only=True):
    """The form of rules/options.toml."""

    decisive: frozenset[str]
    scale_types: dict[str, Introduction]
    accuracy_levels: dict[str, Introduction]
    runtime: dict[str, Introduction]
    standalone: dict[str, Introduction]


_RUNTIME_KEYS = {
    "deny_nodes": "deny_list:layer_name",
    "allow_nodes": "allow_list:layer_name",
    "prequantized": "advanced_options:prequantized_model",
    "max_num_subgraph_nodes": "advanced_options:max_num_subgraph_nodes",
}
"""TI's names for the fields of `Options` that some release lacks."""
_STANDALONE_KEYS = {"prequantized": "preQuantizedModel"}


@cache
def option_table() -> OptionTable:
    return shipped_table("options.toml", OptionTable)


def presence(introduction: Introduction, tools: Tag) -> Presence:
    if isinstance(introduction, str):
        return "present" if tools >= full_tag(introduction) else "absent"
    if tools >= full_tag(introduction.since):
        return "present"
    last_without = parse_tag(introduction.absent_in)
    if last_without is not None and tools[: len(last_without)] <= last_without:
        return "absent"
    return "unknown"


def arrival(introduction: Introduction) -> str:
    """A clause to follow the feature's name."""
    if isinstance(introduction, str):
        return f"which came with {introduction}"
    return f"which newer releases have, from {introduction.since} at the latest"


def has_runtime_option(key: str, profile: Profile) -> bool:
    return presence(option_table().runtime[key], profile.tools) == "present"


def can_set(field: str, profile: Profile) -> bool:
    """False where the target's flow has a key for this field of `Options` only in later releases."""
    key = _key_of(field, profile)
    return key is None or presence(_introduction(key, profile), profile.tools) == "present"


def has_scale_type(scale_type: int, profile: Profile) -> bool:
    return presence(option_table().scale_types.get(str(scale_type), ""), profile.tools) != "absent"


def has_true_extremes(profile: Profile) -> bool:
    """Whether the release is known to have accuracy level 2."""
    return presence(option_table().accuracy_levels["2"], profile.tools) == "present"


def lacking_options(profile: Profile) -> dict[str, str]:
    """The fields of the profile's options that are set and that its release lacks, each with a message."""
    options = profile.options
    release = f"release {profile.target.release}"
    lacking = {}
    for field in _RUNTIME_KEYS:
        key = _key_of(field, profile)
        if key is not None and getattr(options, field) and not can_set(field, profile):
            lacking[field] = f"{release} ignores {key}, {arrival(_introduction(key, profile))}"
    scale_type = options.quantization_scale_type
    if scale_type and not has_scale_type(scale_type, profile):
        came = arrival(option_table().scale_types[str(scale_type)])
        lacking["quantization_scale_type"] = f"{release} lacks quantization_scale_type {scale_type}, {came}"
    return lacking


def without_lacking_options(profile: Profile) -> Profile:
    """The profile with only those options that take effect."""
    defaults = Options(prequantized=False)
    return profile.with_options(**{field: getattr(defaults, field) for field in lacking_options(profile)})


def _key_of(field: str, profile: Profile) -> str | None:
    return (_RUNTIME_KEYS if profile.is_osrt else _STANDALONE_KEYS).get(field)


def _introduction(key: str, profile: Profile) -> Introduction:
    return (option_table().runtime if profile.is_osrt else option_table().standalone)[key]
