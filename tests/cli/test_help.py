import re

import pytest

from tidlcheck.cli import main
from tidlcheck.cli.commands import COMMANDS, TASKS


def help_of(capsys, *command):
    with pytest.raises(SystemExit) as stop:
        main([*command, "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_the_commands_are_listed_once_under_their_tasks(capsys):
    text = help_of(capsys)
    groups = dict(re.findall(r"(?m)^([a-z ]+):\n((?:  [a-z].*\n)+)", text))
    listed = {task: re.findall(r"(?m)^  (\w+)", lines) for task, lines in groups.items()}
    assert listed == {task: [command.name for command in commands] for task, commands in TASKS.items()}
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_help_opens_with_a_short_usage_and_ends_with_an_example(capsys, name):
    paragraphs = help_of(capsys, name).strip().split("\n\n")
    assert re.fullmatch(rf"usage: tidlcheck {name} \[options\].*", paragraphs[0])
    assert re.match(rf"examples?:\n  tidlcheck {name}\b", paragraphs[-1])


def test_the_usage_keeps_what_must_be_given(capsys):
    assert help_of(capsys, "simulate").startswith("usage: tidlcheck simulate [options] --calibration PATH MODEL\n")
