"""The finding codes. A code keeps its number and name for good, and is never reused."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from tidlcheck.errors import unknown_name
from tidlcheck.target.documents import read_toml


class Code(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    code: str
    name: str
    rule: str
    example: str
    cure: str


@cache
def codes() -> Mapping[str, Code]:
    """By name, in the order of their numbers."""
    tables = [read_toml(path) for path in Path(__file__).with_name("codes").glob("*.toml")]
    entries = [Code(name=name, **entry) for table in tables for name, entry in table.items()]
    entries.sort(key=lambda entry: int(entry.code[1:]))
    return {entry.name: entry for entry in entries}


def code_named(text: str) -> Code:
    """Look up a code by number or name, in any letter case."""
    spellings = {spelling: code for code in codes().values() for spelling in (code.code, code.name)}
    wanted = text.strip()
    if (code := spellings.get(wanted.upper()) or spellings.get(wanted.lower())) is None:
        raise unknown_name("finding code", text, spellings)
    return code
