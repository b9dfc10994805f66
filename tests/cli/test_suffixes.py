"""No command writes a file whose suffix promises other content."""

import shutil

import pytest

from support.reports import CLEAN, SAMPLES
from tidlcheck.cli import main

FROZEN = str(SAMPLES / "converted_from_onnx.pb")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()

    def running(command):
        status = main([{"MODEL": CLEAN, "FROZEN": FROZEN}.get(word, word) for word in command.split()])
        return status, capsys.readouterr().err

    return running


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fix MODEL -o r.html", "name the file *.onnx, and use --report for a report"),
        ("fix MODEL -o R.JSON --force", "-o writes an ONNX model"),
        ("fix MODEL -o r.html --dry-run", "use --report"),
        ("fix MODEL -o out.tflite", "name the file *.onnx"),
        ("fix FROZEN -o out.onnx", "writes a frozen graph here; name the file *.pb"),
        ("fix MODEL -o out.onnx --report r.csv", "no .csv report"),
        ("fix MODEL -o out.onnx --report r.html --format json", "name the file *.json"),
        ("fix MODEL --dry-run --report r.pt", "the name of a model"),
        ("lint MODEL -o r.pdf", "it writes .txt, .json, .html, .sarif, .xml, .md"),
        ("lint MODEL -o r.txt --format html", "name the file *.html"),
        ("lint MODEL -o r.sarif --format json", "name the file *.json"),
        ("lint MODEL -o r.json --format text", "name the file *.txt"),
        ("lint MODEL --annotate r.html", "use -o for a report"),
        ("lint MODEL --write-baseline b.html", "a baseline is JSON"),
        ("lint MODEL --write-baseline b.onnx", "a baseline is JSON"),
        ("profile MODEL -o p.xlsx", "it writes .txt, .csv, .json, .html"),
        ("profile MODEL -o p.md", "no .md report"),
        ("simulate MODEL --calibration absent.npy -o out.npz", "no .npz report"),
        ("verify MODEL MODEL -o chart.png", "no .png report"),
        ("verify MODEL MODEL -o r.xml", "no .xml report"),
        ("verify MODEL MODEL --save-inputs inputs.json", "writes .npz, .npy or a bare .bin"),
        ("extract MODEL -o part.json", "name the file *.onnx"),
        ("bisect MODEL --check false -o part.txt", "name the file *.onnx"),
        ("config MODEL -o config.txt", "names a folder"),
        ("import MODEL -o out.onnx", "names a folder"),
    ],
)
def test_a_suffix_that_belies_the_content_is_refused_and_nothing_is_written(command, words, run, tmp_path):
    status, error = run(command)
    assert status == 2 and words in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == [".git"]


@pytest.mark.parametrize(
    ("command", "file", "start"),
    [
        ("lint MODEL -o", "r.htm", b"<!doctype html>"),
        ("lint MODEL --format sarif -o", "r.sarif.json", b'{"$schema'),
        ("lint MODEL --format json -o", "r.txt", b'{"schema'),
        ("lint MODEL --format html -o", "report", b"<!doctype html>"),
        ("lint MODEL --write-baseline", "accepted", b"{"),
        ("profile MODEL -o", "p.html", b"<!doctype html>"),
        ("profile MODEL -o", "p.csv", b"kind,name"),
        ("extract MODEL -o", "part.v2", b"\x08"),
        ("extract MODEL -o", "PART.ONNX", b"\x08"),
    ],
)
def test_a_suffix_that_is_true_or_promises_nothing_is_taken(command, file, start, run, tmp_path):
    assert run(f"{command} {file}")[0] == 0
    assert (tmp_path / file).read_bytes().startswith(start)


def test_a_model_may_keep_its_inputs_suffix(run, tmp_path):
    shutil.copy(CLEAN, "old_onnx.pb")
    assert run("extract old_onnx.pb -o part.pb")[0] == 0 and (tmp_path / "part.pb").is_file()


def test_a_last_slash_names_a_folder(run, tmp_path):
    assert run("config MODEL -o clean.onnx/")[0] == 0 and (tmp_path / "clean.onnx").is_dir()
