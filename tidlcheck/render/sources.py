"""A finding's place in the user's program, for a reader and for a CI system."""

import os
import re
from collections.abc import Sequence

from tidlcheck.findings import Finding, Source


def local_line(source: Source | None) -> tuple[str, int] | None:
    """The file's path from the working folder, and the line. None if the file is not there.

    The model holds the path on the machine that exported it, so this is the longest end of it that exists here.
    """
    if source is None or source.file is None or source.line is None:
        return None
    parts = re.split(r"[\\/]", source.file)
    below: list[str] = []
    found = None
    for part in reversed(parts):
        if part in ("", "..") or ":" in part:
            break
        if part != ".":
            below.insert(0, part)
            if os.path.isfile("/".join(below)):
                found = "/".join(below), source.line
    return found


def describe_source(source: Source) -> str:
    """Such as 'at nets/model.py:9, in module blocks.0.pool'."""
    words = []
    if source.file is not None:
        file, line = local_line(source) or (source.file, source.line)
        words.append(f"at {file}:{line}")
    if source.module is not None:
        words.append(f"in module {source.module}")
    return ", ".join(words)


def describe_sources(group: Sequence[Finding]) -> str:
    """The first place of a group of findings, with the number of others. Empty if none is known."""
    sources = list(dict.fromkeys(finding.source for finding in group if finding.source is not None))
    if not sources:
        return ""
    first, *others = sources
    if not others:
        return describe_source(first)
    if first.file is not None and all((other.file, other.line) == (first.file, first.line) for other in others):
        return f"{describe_source(first)} and {len(others):,} more"
    return f"{describe_source(first)}, and in {len(others):,} other place{'s' if len(others) > 1 else ''}"
