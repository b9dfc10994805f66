"""A config as TI's parser reads it, with all that it would drop or stop on.

That parser works on a stream of tokens and knows little of lines. A line's end is a token only after a bare word or
a space, and a key's numbers run up to that token. So a comment after a number hides the end of its line.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.toolchain.facts import KeyKind, config_facts

_BOM = "\ufeff"
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)", re.ASCII | re.IGNORECASE)
_PIECES = re.compile(r'"(?P<quoted>[^"]*)(?P<closed>")?|(?P<word>[^ \t"]+)')


@dataclass(frozen=True)
class Token:
    line: int
    text: str | None
    """None for the end of a line."""


@dataclass
class Config:
    values: dict[str, Any] = field(default_factory=dict)
    """Text, a number, or a list of numbers, as the key takes."""
    lines: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    is_readable: bool = True

    def report(self, name: str, effect: Effect, line: int | None, message: str, help: str | None = None) -> None:
        where = "" if line is None else f"line {line}: "
        self.findings.append(finding(name, effect, None, where + message, "measured", help=help))

    def stop(self, line: int | None, message: str) -> None:
        self.report("config-syntax", "fails", line, message)


@cache
def kinds() -> dict[str, KeyKind]:
    return {key: kind for kind, keys in config_facts().keys.items() for key in keys}


def parse(data: bytes) -> Config:
    config = Config()
    if b"\0" in data:
        config.stop(None, "the file is not plain text (UTF-16?), and TI's parser finds no key in it")
        config.is_readable = False
        return config
    tokens = list(_tokens(data.decode(errors="surrogateescape"), config))
    if len(tokens) > (most := config_facts().max_tokens):
        config.stop(None, f"the file has {len(tokens)} words and line ends; TI's parser holds {most}")
    at = 0
    while at < len(tokens):
        at = _entry(tokens, at, config) if tokens[at].text in kinds() else _stray(tokens, at, config)
    return config


def _tokens(text: str, config: Config) -> Iterator[Token]:
    number = 0
    for physical in text.split("\n"):
        live, hash_sign, comment = physical.partition("#")
        if "\r" in comment.rstrip("\r"):
            message = "a comment runs to the next line feed, and this file ends its lines with carriage returns alone"
            config.report("ignored-entry", "wrong", number + 1, message, "Save the file with LF or CRLF line ends.")
        lines = live.removesuffix("\r").split("\r") if not hash_sign else live.split("\r")
        for index, line in enumerate(lines, 1):
            number += 1
            pieces = list(_PIECES.finditer(line))
            yield from (Token(number, piece["word"] or piece["quoted"]) for piece in pieces)
            is_open = bool(pieces) and pieces[-1].end() == len(line) and not pieces[-1]["closed"]
            is_commented = bool(hash_sign) and index == len(lines)
            if is_commented and is_open and pieces[-1]["word"] is None:
                config.report("ignored-entry", "wrong", number, "'#' starts a comment even inside quotes")
            if is_open or (line.endswith((" ", "\t")) and not is_commented):
                yield Token(number, None)


def _entry(tokens: Sequence[Token], at: int, config: Config) -> int:
    """Answers where the parser goes on."""
    key, line = tokens[at].text or "", tokens[at].line
    same_line = _rest_of_line(tokens, at)
    if len(same_line) < 2 or same_line[1].text != "=":
        config.stop(line, f"{key} must be followed by '=' with a space on each side")
        return at + len(same_line)
    if len(same_line) < 3:
        config.stop(line, f"{key} has no value")
        return at + 2
    if key in config.lines:
        config.report("ignored-entry", "warning", config.lines[key], f"{key} is set again on line {line}, which wins")
    config.lines[key] = line
    kind = kinds()[key]
    if kind == "text":
        config.values[key] = same_line[2].text
        if len(same_line) > 3 and same_line[3].text not in kinds():
            message = f"{key} takes only '{same_line[2].text}', and the rest of the line is dropped"
            config.report("ignored-entry", "wrong", line, message, "Put the whole value inside one pair of quotes.")
            return at + len(same_line)
        return at + 3
    end = next((index for index in range(at, len(tokens)) if tokens[index].text is None), len(tokens))
    _numbers(key, kind, same_line[2:], config)
    swallowed = tokens[at + len(same_line) : end]
    cause = f"the comment or quote after the value of {key} hides the end of the line"
    help = "Put comments on lines of their own, and no quotes around numbers."
    if end == len(tokens):
        config.report("config-syntax", "fails", line, f"{cause}, so the parser reads past the end of the file", help)
    elif swallowed and kind.endswith("s"):
        config.report("config-syntax", "fails", line, f"{cause}, so '{swallowed[0].text}' is taken for a number", help)
    elif swallowed:
        lost = [token.text or "" for token in swallowed if token.text in kinds()]
        effect: Effect = "wrong" if lost else "warning"
        config.report(
            "ignored-entry", effect, line, f"{cause}, so the parser drops {', '.join(lost) or 'the next line'}", help
        )
    return end + 1


def _rest_of_line(tokens: Sequence[Token], at: int) -> Sequence[Token]:
    end = at + 1
    while end < len(tokens) and tokens[end].text is not None and tokens[end].line == tokens[at].line:
        end += 1
    return tokens[at:end]


def _numbers(key: str, kind: KeyKind, tokens: Sequence[Token], config: Config) -> None:
    is_list, is_whole = kind.endswith("s"), kind.startswith("integer")
    words, line = config_facts().words.get(key, {}), tokens[0].line
    values: list[float] = []
    for text in (token.text or "" for token in (tokens if is_list else tokens[:1])):
        if text.lower() in words:
            values.append(words[text.lower()])
        elif (_INTEGER if is_whole else _NUMBER).fullmatch(text.lstrip(" \t")) and len(text) < 100:
            values.append(int(text) if is_whole else float(text))
        else:
            hint = "; numbers take a point, and spaces between them" if "," in text or ";" in text else ""
            config.stop(line, f"{key} takes {'whole numbers' if is_whole else 'numbers'}, not {text!r}{hint}")
            return
    config.values[key] = values if is_list else values[0]
    if not is_list and len(tokens) > 1:
        effect: Effect = "wrong" if any(token.text in kinds() for token in tokens) else "warning"
        config.report("ignored-entry", effect, line, f"{key} takes one value, and the rest of the line is dropped")


def _stray(tokens: Sequence[Token], at: int, config: Config) -> int:
    """Text that is no key. The parser skips it word by word, so a key later on its line still counts."""
    if tokens[at].text is None:
        return at + 1
    same_line = _rest_of_line(tokens, at)
    count = next((index for index, token in enumerate(same_line) if token.text in kinds()), len(same_line))
    text, line = " ".join(token.text or "" for token in same_line[:count]), tokens[at].line
    word = re.split(r"[\s=:]", text.strip(_BOM).strip(), maxsplit=1)[0]
    by_lower_case = {key.lower(): key for key in kinds()}
    near = difflib.get_close_matches(word.lower(), by_lower_case, 1, 0.8)
    is_entry = "=" in text or word in kinds()
    if text.startswith(_BOM) and word in kinds():
        message = f"the file's byte order mark is read as part of {word}, which is then dropped"
        config.report("ignored-entry", "wrong", line, message, "Save the file as UTF-8 without a byte order mark.")
    elif word in kinds():
        config.report("ignored-entry", "wrong", line, f"{text!r} is dropped: '=' needs a plain space on each side")
    elif is_entry and near:
        config.report(
            "ignored-entry", "wrong", line, f"{word} is no key, and is dropped; did you mean {by_lower_case[near[0]]}?"
        )
    elif is_entry and re.search("float|fp32", word, re.IGNORECASE):
        help = "For an import in float, set numParamBits = 32 and numFeatureBits = 32. The result runs only on a PC."
        config.report("ignored-entry", "wrong", line, f"{word} is no key of TI's importer, and is dropped", help)
    elif is_entry and word:
        message = f"{word} is no key that we know of, and the importer drops those that it does not know"
        config.report("ignored-entry", "warning", line, message, "Check the key's spelling, or take the line out.")
    elif text.strip(_BOM):
        config.report("ignored-entry", "note", line, "this text is no entry, and is skipped")
    return at + count
