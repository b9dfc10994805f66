"""Folders, globs, the baseline, the hook, and what a terminal gets."""

import json
import re
import sys
import threading
from pathlib import Path

import pytest

import tidlcheck
from support.reports import CLEAN, SAMPLES, SEGMENTER, pooled, run, saved
from tidlcheck.cli import terminal

MODELS = ["m/a.onnx", "m/b[1].ONNX", "m/c.tflite", "m/deep/d.pb", "m/served"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tree():
    others = ["served/saved_model.pb", "served/fingerprint.pb", "a.onnx.data", "._a.onnx", ".git/e.onnx"]
    others += ["test_data_set_0/input_0.pb", "env/lib/site-packages/f.onnx"]
    for path in map(Path, [*MODELS[:-1], *(f"m/{name}" for name in others)]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("m/deep/loop").symlink_to("..")


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["m"], MODELS),
        (["m/c.tflite", "m", "./m/a.onnx"], [MODELS[2], *MODELS[:2], *MODELS[3:]]),
        (["m/a.*"], MODELS[:1]),
        (["m/[sd]*"], MODELS[3:]),
        (["m/b[1].ONNX"], MODELS[1:2]),
        (["m/a.onnx.data"], ["m/a.onnx.data"]),
    ],
)
def test_finding_models(tree, places, expected):
    assert tidlcheck.find_models(places) == expected


def test_a_recursive_glob_takes_a_saved_model_whole(tree):
    Path("m/deep/loop").unlink()
    assert [path for path in tidlcheck.find_models(["m/**"]) if "served" in path] == ["m/served"]


@pytest.mark.parametrize(("place", "cause"), [("nothing", "no model"), ("nothing/*.onnx", "No such file")])
def test_a_place_without_models_does_not_pass(place, cause, capsys):
    Path("nothing").mkdir()
    status, out, error = run(capsys, "lint", CLEAN, place)
    assert status == 2 and place in error and cause in error
    assert out.endswith("1 of 2 models passed: 1 unreadable, 1 accelerated\n")


@pytest.fixture
def accepted(tmp_path, capsys):
    saved(pooled("old"), tmp_path / "models" / "a.onnx")
    assert run(capsys, "lint", "models", "--write-baseline", "accepted.json")[0] == 0
    return tmp_path / "accepted.json"


def test_a_baseline_holds_from_any_folder_and_leaves_the_verdict(accepted, monkeypatch, capsys):
    monkeypatch.chdir("models")
    status, out, error = run(capsys, "lint", "a.onnx", "--baseline", accepted, "--format=json")
    (report,) = json.loads(out)["models"]
    assert (status, error, report["verdict"], report["findings"], len(report["ignored"])) == (0, "", "partial", [], 1)


def test_a_baseline_accepts_nothing_new(accepted, tmp_path, capsys):
    def status(*arguments):
        return run(capsys, "lint", *arguments, "--baseline", accepted)[0]

    assert status("models", "--flow=standalone") == status(saved(pooled("old"), tmp_path / "b.onnx")) == 1
    saved(pooled("old", "new"), tmp_path / "models" / "a.onnx")
    left = tidlcheck.Baseline(accepted).apply(tidlcheck.lint("models/a.onnx", config=False)).findings
    assert status("models") == 1 and [found.node for found in left] == ["new"]


def test_a_cured_finding_is_pointed_out(accepted, tmp_path, capsys):
    saved(pooled("old", kernel=3), tmp_path / "models" / "a.onnx")
    status, _, error = run(capsys, "lint", "models", "--baseline", accepted)
    assert status == 0 and "1 of its findings no longer occur" in error


def test_writing_keeps_other_models_and_never_accepts_an_unreadable_one(accepted, tmp_path, capsys):
    saved(pooled("old"), tmp_path / "b.onnx")
    Path("models/a.onnx").write_bytes(b"")
    assert run(capsys, "lint", "b.onnx", "models", "--write-baseline", accepted)[0] == 2
    entries = [(entry["model"], entry["code"]) for entry in json.loads(accepted.read_text())["accepted"]]
    assert entries == [("b.onnx", "O307"), ("models/a.onnx", "O307")]


def test_a_baseline_as_windows_saves_it(accepted, capsys):
    accepted.write_bytes(b"\xef\xbb\xbf" + accepted.read_bytes().replace(b"\n", b"\r\n"))
    assert run(capsys, "lint", "models", "--baseline", accepted)[0] == 0


@pytest.mark.parametrize("flag", ["--baseline", "--write-baseline"])
@pytest.mark.parametrize("content", [b"", b"\xff\xfe{", b"<<<<<<< HEAD", b'{"schema": 2, "accepted": []}', b"[]"])
def test_what_is_no_baseline_is_named_and_kept(flag, content, capsys):
    Path("file").write_bytes(content)
    status, out, error = run(capsys, "lint", CLEAN, flag, "file")
    if not content and flag == "--write-baseline":  # As mktemp leaves it.
        assert status == 0 and json.loads(Path("file").read_text())["schema"] == 1
        return
    assert (status, out, Path("file").read_bytes()) == (2, "", content) and error.startswith("tidlcheck: error: file: ")


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"\n\x07\n\x03cat\x10\x01", 0),  # A label map.
        (b"\n\x0e\n\x07a.proto\x12\x03pkg", 0),  # A descriptor set.
        (b"\x08\x01\x08\x03\x10\x01", 0),  # A tensor.
        (b"item {\n  id: 1\n}\n", 0),
        (b"\n\x40\n\x05input\x12\x0bPlaceholder", 2),  # A frozen graph, cut short.
        (b"\x08\x08\x12\x07pytorch", 2),
        (b"version https://git-lfs.github.com/spec/v1", 2),
        (b"", 2),
    ],
)
def test_the_hook_passes_over_a_pb_that_is_no_model_but_not_a_broken_one(content, status, capsys):
    entry = re.findall(r"entry: tidlcheck (.*)", (SAMPLES.parent / ".pre-commit-hooks.yaml").read_text())[0].split()
    Path("data.pb").write_bytes(content)
    assert run(capsys, *entry, "data.pb")[0] == run(capsys, *entry, "data.pb", CLEAN)[0] == status
    assert run(capsys, "lint", "data.pb")[0] != 0


def test_the_hook_takes_the_files_that_a_folder_would_give(tree):
    hook = dict(re.findall(r"(\w+): (.*)", (SAMPLES.parent / ".pre-commit-hooks.yaml").read_text()))
    files = [*MODELS[:-1], "m/a.onnx.data", "m/served/fingerprint.pb", "m/test_data_set_0/input_0.pb"]
    assert [f for f in files if re.search(hook["files"], f) and not re.search(hook["exclude"], f)] == MODELS[:-1]


@pytest.mark.parametrize(
    ("is_terminal", "variables", "has_colour"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": ""}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
    ],
)
def test_colour(is_terminal, variables, has_colour, monkeypatch, capsys):
    usual = run(capsys, "lint", SEGMENTER)[1]
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    out = run(capsys, "lint", SEGMENTER, "-o", "report.txt")[1]
    assert ("\x1b[1;31mfails\x1b[0m" in out) == ("\x1b[1;31merror\x1b[0m" in out) == has_colour
    assert re.sub(r"\x1b\[[\d;]*m", "", out) == usual == Path("report.txt").read_text()


class Screen:
    def __init__(self, is_terminal):
        self.text, self.written, self.isatty = "", threading.Event(), lambda: is_terminal

    def write(self, text):
        self.text += text

    def flush(self):
        self.written.set()


@pytest.mark.parametrize(("is_terminal", "quiet", "shows"), [(True, 0, True), (True, 600, False), (False, 0, False)])
def test_progress_shows_on_a_terminal_once_the_work_is_long(is_terminal, quiet, shows, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", quiet)
    with terminal.progress("linting \x1b[2J"):
        screen.written.wait(60 if shows else 0.05)
    assert re.fullmatch(r"(\r\x1b\[K\d+ s: linting \\x1b\[2J)+\r\x1b\[K" if shows else "", screen.text)
