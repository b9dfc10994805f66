"""Flags made from the declarations in `tidlcheck.keywords`."""

import argparse
import re
from typing import Any

from tidlcheck.keywords import Anchors, Keyword, Names, Numbers, keywords_of


def add_flags(parser: argparse._ActionsContainer, group: type, *names: str) -> None:
    """A flag for each keyword of the group, or for those named. Its default is None, so the settings file decides."""
    keywords = keywords_of(group)
    for name in names or keywords:
        keyword = keywords[name]
        parser.add_argument(f"--{name.replace('_', '-')}", help=keyword.help.text, **_parsing_of(keyword))


def _parsing_of(keyword: Keyword) -> dict[str, Any]:
    if keyword.is_a(bool):
        return {"action": argparse.BooleanOptionalAction}
    if keyword.choices:
        return {"choices": keyword.choices, "type": int if isinstance(keyword.choices[0], int) else str.lower}
    if keyword.is_a(Names):
        return {"metavar": keyword.help.metavar, "type": _names, "action": "extend"}
    for kind, parse in ((int, int), (float, float), (Numbers, _numbers), (Anchors, _anchors)):
        if keyword.is_a(kind):
            return {"metavar": keyword.help.metavar, "type": parse}
    return {"metavar": keyword.help.metavar}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> tuple[float, ...]:
    mistake = argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 1/255 or 123.7,116.3,103.5")
    numbers = []
    for word in re.findall(r"[^\s,\[\]()]+", text):
        numerator, slash, denominator = word.partition("/")
        try:
            numbers.append(float(numerator) / float(denominator) if slash else float(word))
        except (ValueError, ZeroDivisionError):
            raise mistake from None
    if not numbers:
        raise mistake
    return tuple(numbers)


def _anchors(text: str) -> list[list[tuple[float, float]]]:
    levels = [_numbers(level) for level in text.split(";") if level.strip()]
    if any(len(level) % 2 for level in levels):
        raise argparse.ArgumentTypeError(f"{text!r} does not give a width and a height for each anchor")
    return [list(zip(level[::2], level[1::2], strict=True)) for level in levels]
