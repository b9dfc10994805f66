"""The finding codes. A code keeps its number and name for good, and is never reused."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from tidlcheck.errors import unknown_name
from tidlcheck.target.documents import convert, read_toml

Group: TypeAlias = Literal[
    "model",
    "graph",
    "operator",
    "partition",
    "late-failure",
    "wrong-result",
    "import-config",
    "detector",
    "log",
    "installation",
    "quantization",
]
"""What a code is about. The letter that it starts with is only a reminder of this."""


class Code(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A kind of finding, with the text that `explain` shows."""

    code: str
    name: str
    group: Group
    rule: str
    example: str
    cure: str


@cache
def codes() -> Mapping[str, Code]:
    """By name, in the order of their numbers."""
    entries: list[Code] = []
    for path in Path(__file__).with_name("codes").glob("*.toml"):
        table = read_toml(path)
        file_group = table.pop("group", None)
        rows = [{"name": name, "group": file_group, **row} for name, row in table.items()]
        entries += convert(rows, list[Code], path.name)
    entries.sort(key=lambda entry: int(entry.code[1:]))
    return {entry.name: entry for entry in entries}


@cache
def _by_spelling() -> Mapping[str, Code]:
    return {spelling: code for code in codes().values() for spelling in (code.code, code.name)}


def code_named(text: str) -> Code:
    """Look up a code by number or name, in any letter case."""
    spellings = _by_spelling()
    wanted = text.strip()
    if (code := spellings.get(wanted.upper()) or spellings.get(wanted.lower())) is None:
        raise unknown_name("finding code", text, spellings)
    return code
