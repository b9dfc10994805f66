"""Colour for a finished text report. No name can start a line in one, so the start of a line says what it is."""

import re

_RED, _YELLOW, _MAGENTA, _GREEN, _CYAN, _DIM = "1;31", "1;33", "1;35", "1;32", "36", "2"
_STYLES = {
    **dict.fromkeys(("fails", "wrong", "unusable", "error", "RESULTS CHANGED:"), _RED),
    **dict.fromkeys(("partial", "fallback", "warning", "UNVERIFIED:"), _YELLOW),
    **dict.fromkeys(("accelerated", "usable", "Verified"), _GREEN),
    "unknown": _MAGENTA,
    "note": _DIM,
    "help:": _CYAN,
}
_WORDS = (
    r"(?m)^(?:error|fallback|warning|unknown|note)(?= [A-Z]\d{3} )"
    r"|^(?:RESULTS CHANGED:|UNVERIFIED:|Verified)"
    r"|(?<=^    )help:"
    r"|(?<=: )(?:fails|wrong|unknown|partial|accelerated|usable|unusable)(?= \([^()\n]*\)$)"
)


def coloured(text: str) -> str:
    return re.sub(_WORDS, lambda word: f"\x1b[{_STYLES[word[0]]}m{word[0]}\x1b[0m", text)
