"""The script that follows the tutorials. They need PyTorch, so here it follows the README and small pages."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from support.paths import ROOT

RUNNER = runpy.run_path(str(ROOT / "scripts" / "run_tutorial.py"))
steps_of, follow, is_as_shown = RUNNER["steps_of"], RUNNER["follow"], RUNNER["is_as_shown"]

needs_bash = pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")


@pytest.mark.parametrize(
    ("output", "shown", "expected"),
    [
        ("one\ntwo\nthree\n", "one\n...\nthree\n", True),
        ("one\ntwo\nthree\n", "one\nthree\n", False),
        ("one\ntwo\n", "one\n", False),
        ("error 1e-07 of the scale\n", "error ... of the scale\n", True),
        ("22.4 dB on 40 frames\n", "22.1 dB on 40 frames\n", True),
        ("23.4 dB on 40 frames\n", "22.1 dB on 40 frames\n", False),
        ("22.1 dB on 39 frames\n", "22.1 dB on 40 frames\n", False),
        ("a+b\n", "a.b\n", False),
    ],
)
def test_an_output_must_be_as_shown(output, shown, expected):
    assert is_as_shown(output, shown) is expected


@needs_bash
@pytest.mark.parametrize(
    ("page", "failures"),
    [
        ("```sh\nmkdir in\ncd in\n```\n```console\n$ basename \\\n  $PWD\nin\n$ true\n```\n", 0),
        ("```console\n$ echo one\ntwo\n$ echo three\nfour\n```\n", 2),
        ("```console\n$ echo one; false\none\n```\n", 1),
        ("```sh\nfalse\n```\n```console\n$ echo never\nrun\n```\n", 1),
        ("```console\n$ echo $TIDL_TOOLS_PATH\nnot run\n$ echo nor\nthis\n```\n", 0),
    ],
)
def test_the_failures_of_a_page_are_counted(page, failures, tmp_path, monkeypatch):
    monkeypatch.delenv("TIDL_TOOLS_PATH", raising=False)
    assert follow(steps_of(page), tmp_path) == failures


@needs_bash
def test_the_readme_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "sample_models", tmp_path / "sample_models")
    steps = [step for step in steps_of((ROOT / "README.md").read_text("utf-8")) if step.shown is not None]
    assert len(steps) >= 2
    assert follow(steps, tmp_path) == 0
