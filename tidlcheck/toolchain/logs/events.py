"""The recognisable things in a log, however it was saved or pasted."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from tidlcheck.toolchain.facts import LogMessage, log_facts

# A forum or a pager may have dropped the escape character, or spelt it out.
_COLOURS = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]|(?:\^\[|\\e|\\033|\\x1b|[\u241b\u2190\ufffd])?\[\d{1,2}(?:;\d{1,3}){0,4}m"
)
# What a reply or a CI job puts before each line.
_QUOTING = re.compile(r"^(?:[ \t]*>)+ ?|^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,Z]*\]? ", re.MULTILINE)
_MARKUP = re.compile(r"<br ?/?>|</?(?:p|pre|code|div)>|\\(?=[][_*|])")
_PREFIX = re.compile(
    r"^.*?\[TIDL Import\]\s*(?:\[\w+\])?\s*(?:[A-Z ]+:)?|^\W*(?:ERROR|UNSUPPORTED)\s*:|"
    r"--\s*(?:\[\S+, \d+\]|file info).*"
)
_NAMED = re.compile(r"Layer name - (\S+) :|TIDL_\w+Layer '(.+?)'|(?:Convolution layer|Resize layer -) (\S+?):? ")
# Where a line must have begun, for a paste that lost its line ends.
_RUN_TOGETHER = re.compile(
    r"(?P<prefix>(?:\]|\bFATAL|_OVX:) {0,3}(?:WARNING|ERROR) ?:)|\[TIDL Import\]|(?<= )(?:WARNING|ERROR) ?:|"
    r"(?<= )(?:TF|TFlite|ONNX) operator |Error Type:|Segmentation fault|(?<= )[*=]{2,200} +(?:\d|ALL|Subgraph)"
)
_LONGEST_LINE = 2000


@dataclass(frozen=True)
class Event:
    rule: LogMessage
    at: int
    line: str
    """The importer's words, without its prefix and its place in the source."""
    groups: Mapping[str, str] = field(default_factory=dict)


@cache
def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source.replace("\n", "").replace(" ", r"\s+"), re.IGNORECASE | re.MULTILINE)


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def cleaned(text: str) -> str:
    text = without_colours(html.unescape(text)).replace("\u2019", "'").replace("\u2013", "--").replace("\u2014", "--")
    text = _QUOTING.sub("", _MARKUP.sub(lambda found: "\n" if found[0].startswith("<") else "", text))
    text = _RUN_TOGETHER.sub(lambda found: found[0] if found["prefix"] else "\n" + found[0], text)
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(filter(None, lines)) + "\n"


def find_events(text: str, is_tidl: bool, is_run: bool) -> list[Event]:
    """In the order of the log. Each line means one thing, that of the first row which matches it."""
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    rows = list(_refusal_rows(text))
    taken = {bisect_right(starts, row.at) for row in rows}
    events: list[Event] = []
    for rule in log_facts().messages:
        lacks_context = rule.needs_context and not is_tidl and not events
        if lacks_context or (rule.in_run and not is_run):
            continue
        for found in pattern(rule.match).finditer(text):
            first, last = (bisect_right(starts, at) for at in (found.start(), found.end() - 1))
            if last not in taken:
                taken.update((first, last))
                events.append(_event(rule, found, text[starts[last - 1] : starts[last] - 1][:_LONGEST_LINE]))
    return sorted([*rows, *(event for event in events if event.rule.effect != "ignored")], key=lambda event: event.at)


def _event(rule: LogMessage, found: re.Match[str], line: str) -> Event:
    groups = {name: value.strip() for name, value in found.groupdict().items() if value}
    if "node" not in groups and (named := _NAMED.search(line)):
        groups["node"] = next(filter(None, named.groups()))
    return Event(rule, found.start(), _PREFIX.sub("", line).strip(" -*="), groups)


def _refusal_rows(text: str) -> Iterator[Event]:
    """The table of refused nodes. A reason is looked up like a line of its own."""
    refusals = [rule for rule in log_facts().messages if rule.effect == "refusal"]
    for header in pattern(log_facts().patterns.refusals).finditer(text):
        at = text.find("\n", header.end()) + 1
        while text.startswith(("|", "---"), at):
            end = text.index("\n", at)
            cells = [cell.strip() for cell in text[at:end].strip("|").split("|")]
            if len(cells) >= 3 and cells[0]:
                rule = next((rule for rule in refusals if pattern(rule.match).search(cells[-1])), refusals[-1])
                yield Event(rule, at, cells[-1], {"op": cells[0], "node": "|".join(cells[1:-1])})
            at = end + 1
