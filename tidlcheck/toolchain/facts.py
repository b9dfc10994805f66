"""The tables in `rules/` that describe TI's files and programs."""

from functools import cache
from typing import Literal, TypeAlias

from tidlcheck.findings.registry import Group
from tidlcheck.target.documents import shipped_table
from tidlcheck.target.options import Introduction
from tidlcheck.target.schema import Fact, Table

KeyKind: TypeAlias = Literal["integer", "integers", "number", "numbers", "text"]
Intervals: TypeAlias = tuple[tuple[float, float], ...]
MessageRole: TypeAlias = Literal["cause", "consequence", "symptom", "echo"]
MessageEffect: TypeAlias = Literal[
    "fails", "wrong", "unknown", "partial", "warning", "note", "refusal", "error", "ignored"
]


class Companion(Table, frozen=True):
    file: str
    default: str


class ConfigFacts(Fact, frozen=True, kw_only=True):
    max_tokens: int
    path_bytes: int
    shell_path_bytes: int
    keys: dict[KeyKind, tuple[str, ...]]
    words: dict[str, dict[str, int]]
    enforced: dict[str, Intervals]
    meaningful: dict[str, Intervals]
    element_types: dict[str, int]
    companions: dict[str, Companion]
    cores: dict[str, int]
    failure_messages: tuple[str, ...]
    pc_only_messages: tuple[str, ...]
    signs: dict[Literal["unsigned", "signed", "as_input", "as_all_inputs"], tuple[str, ...]]


class MetaArchType(Table, frozen=True):
    block: str
    outputs: int | None = None


class MetaArchFacts(Fact, frozen=True, kw_only=True):
    max_heads: int
    max_anchors: int
    max_cells: int
    two_output_framework: str
    other_types: tuple[int, ...]
    types: dict[str, MetaArchType]
    codings: dict[str, str]
    enums: dict[str, dict[str, int]]
    messages: dict[str, str]
    releases: dict[str, Introduction]
    several_outputs: Introduction
    measured_codings: dict[str, Introduction]


class LogPatterns(Table, frozen=True):
    success: str
    float_checked: str
    release: str
    bits: str
    standalone: str
    osrt: str
    placement: tuple[str, ...]
    refusals: str
    started: str
    next_import: str
    run: str
    compilation: str
    float_pass: str
    shut_down: str


class LogMessage(Table, frozen=True):
    match: str
    effect: MessageEffect
    osrt: MessageEffect | None = None
    finding: str = ""
    role: MessageRole = "cause"
    says: str = ""
    help: str | None = None
    needs_context: bool = False
    in_run: bool = False


class LogFacts(Fact, frozen=True, kw_only=True):
    patterns: LogPatterns
    messages: tuple[LogMessage, ...]


class ToolFile(Table, frozen=True):
    role: str
    needed_by: tuple[Literal["standalone", "onnx", "tflite"], ...]


class InstallationFacts(Fact, frozen=True, kw_only=True):
    importer: str
    provider: str
    processor_flags: tuple[str, ...]
    files: dict[str, ToolFile]
    runtimes: dict[str, tuple[str, str]]
    device_numbers: dict[str, int]
    version_files: tuple[str, ...]
    stamps: dict[str, int]
    device_stamp: int


@cache
def config_facts() -> ConfigFacts:
    return shipped_table("import_config.toml", ConfigFacts)


@cache
def meta_arch_facts() -> MetaArchFacts:
    return shipped_table("meta_arch.toml", MetaArchFacts)


@cache
def log_facts() -> LogFacts:
    return shipped_table("logs.toml", LogFacts)


@cache
def installation_facts() -> InstallationFacts:
    return shipped_table("installation.toml", InstallationFacts)


def fact_behind(group: Group) -> Fact | None:
    """The table behind a group of findings about the toolchain."""
    table = {
        "import-config": config_facts,
        "detector": meta_arch_facts,
        "log": log_facts,
        "installation": installation_facts,
    }.get(group)
    return None if table is None else table()
