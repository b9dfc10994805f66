"""The manual against the product: its links lead somewhere, and its commands, flags and codes exist."""

import re
import shlex
from functools import cache

import pytest
from markdown_it import MarkdownIt

from support.paths import ROOT
from tidlcheck.cli import _parser
from tidlcheck.cli.commands import COMMANDS
from tidlcheck.findings import codes

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
WRITTEN = [page for page in PAGES if not page.read_text("utf-8").startswith("<!-- Generated")]
# A command of one of these has flags that are not tidlcheck's.
OTHER_PROGRAMS = re.compile(r"\b(pip|git|pytest|python3?|infer\.py|benchmarks/\w+\.py)\b")
FLAGS_OF_SCRIPTS = {"--prepared", "--split", "--repeat", "--tvm"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
every_written_page = pytest.mark.parametrize("page", WRITTEN, ids=lambda page: page.name)


@cache
def tokens_of(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors_of(page):
    tokens = tokens_of(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page)]
    return [link for link in links if link and "://" not in link]


def code_lines_of(page):
    blocks = [token.content for token in tokens_of(page) if token.type in ("fence", "code_block")]
    return "".join(blocks).replace("\\\n", " ").splitlines()


@cache
def parser():
    return _parser(list(COMMANDS))


@every_page
def test_every_link_leads_somewhere(page):
    broken = []
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def commands_shown():
    lines = [part for page in WRITTEN for line in code_lines_of(page) for part in re.split("; (?=tidlcheck)", line)]
    lines += [f"tidlcheck {text}" for command in COMMANDS.values() for text in command.examples]
    matches = [re.match(r"(?s)\s*(?:\$ )?tidlcheck (\w.*)", line) for line in lines]
    # One with brackets is a synopsis. The test of flags covers it.
    return sorted({match[1].replace("\\\n", " ") for match in matches if match and "[" not in match[1]})


@pytest.mark.parametrize("command", commands_shown())
def test_the_command_line_takes_every_command_shown(command):
    words = shlex.split(command, comments=True)
    assert _parser(words).parse_args(words).run.__module__ == f"tidlcheck.cli.{words[0]}"


@cache
def known_flags():
    parsers = [_parser([])]
    for name in COMMANDS:
        (commands,) = (action.choices for action in _parser([name])._actions if action.choices)
        parsers.append(commands[name])
    return {flag for one in parsers for action in one._actions for flag in action.option_strings}


@every_written_page
def test_every_flag_and_code_exists(page):
    spans = [token.content for token in tokens_of(page) if token.type == "code_inline"]
    ours = [text for text in spans + code_lines_of(page) if not OTHER_PROGRAMS.search(text)]
    flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", "\n".join(ours)))
    assert flags - known_flags() - FLAGS_OF_SCRIPTS == set()
    named = set(re.findall(r"\b[MGOPFWCDLIQ][1-8]\d\d\b", page.read_text("utf-8")))
    assert named - {code.code for code in codes().values()} == set()
