"""Release numbers, as people have them at hand: 9.2, 09_02_09_00, 01.00.00.00, tidl_j721e_08_02_00_11."""

import re
from functools import lru_cache
from typing import TypeAlias

Tag: TypeAlias = tuple[int, ...]
"""Two to four fields. The first two are the release line."""

_SPELLING = re.compile(r"(?:v|r|tidl(?:_j[0-9a-z]+)?[ _-]?)?([0-9]{1,2}(?:[._][0-9]{1,2}){0,3})")


@lru_cache(maxsize=256)
def parse_tag(text: str) -> Tag | None:
    match = _SPELLING.fullmatch(text.strip().lower())
    fields = () if match is None else tuple(map(int, re.split("[._]", match[1])))
    return (*fields, 0) if len(fields) == 1 else fields or None


def full_tag(text: str) -> Tag:
    """A tag from the tables, with all four fields."""
    return (*(parse_tag(text) or ()), 0, 0, 0, 0)[:4]


def dotted(tag: Tag) -> str:
    return ".".join(map(str, tag))
