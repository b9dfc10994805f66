"""The finding codes. A code keeps its number and name for good, and is never reused."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from tidlcheck.errors import unknown_name
from tidlcheck.targets.documents import read_toml


class Code(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    code: str
    name: str
    rule: str
    example: str
    cure: str


@cache
def codes() -> Mapping[str, Code]:
    """By name, in the order of their numbers."""
    entries = read_toml(Path(__file__).with_name("codes.toml"))
    return {name: Code(name=name, **entry) for name, entry in entries.items()}


def code_named(text: str) -> Code:
    """Look up a code by number or name, in any letter case."""
    spellings = {spelling: code for code in codes().values() for spelling in (code.code, code.name)}
    wanted = text.strip()
    if (code := spellings.get(wanted.upper()) or spellings.get(wanted.lower())) is None:
        raise unknown_name("finding code", text, spellings)
    return code
