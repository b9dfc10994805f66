"""`tidlcheck simulate`, as a user runs it."""

import json

import numpy as np
import onnx
import pytest

from support.simulating import frames, healthy, joined_head
from tidlcheck.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", frames())

    def run(model, *flags):
        onnx.save(model, "model.onnx")
        quick = ["--calibration", "frames.npy", "--calibration-iterations", "1", "--isolated"]
        status = main(["simulate", "model.onnx", *quick, *flags])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_it_is_a_gate(run):
    status, text = run(healthy(), "-v")
    assert status == 0 and text.startswith("model.onnx: usable (at 8 bits") and "own SNR" in text
    assert run(healthy(), "--min-snr", "60")[0] == 1
    assert run(healthy(), "--min-snr", "45", "--bits", "16", "--accuracy-level", "2")[0] == 0


def test_an_unmeasured_release_does_not_pass(run):
    status, text = run(healthy(), "--release", "10.1")
    assert status == 1 and text.startswith("model.onnx: unknown") and "release 10.1 is not known" in text


def test_the_text_leads_to_the_cause_and_keeps_names_harmless(run):
    status, text = run(joined_head("join\x1b[2J\nerror"))
    assert status == 1 and "the output loses channels 4 to 6 of axis 1" in text
    assert "1. concat 'join" in text and "separate outputs" in text
    assert "\x1b" not in text and "\nerror" not in text


def test_json_goes_to_the_file_and_text_to_the_terminal(run, tmp_path):
    status, text = run(joined_head(), "-o", "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert status == 1 and text.startswith("model.onnx: unusable")
    assert (report["outcome"], report["passes"], report["frames"]) == ("unusable", False, 20)
    assert report["outputs"][0]["parts"][1]["channels"] == {"axis": 1, "indices": [4, 5, 6]}
    assert report["culprits"][0]["nodes"] == ["join"] and report["culprits"][0]["reasons"][0]["help"]
    assert {layer["bits"] for layer in report["layers"]} == {8}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--min-snr", "nan"), "finite"),
        (("--data", "absent.npy"), "absent.npy"),
        (("--release", "all"), "one release"),
        (("-o", "frames.npy", "--force"), "frames.npy"),
        (("-o", "model.onnx", "--force"), "model.onnx"),
    ],
)
def test_mistakes_get_one_line_and_harm_nothing(run, flags, words):
    status, text = run(healthy(), *flags)
    assert status == 2 and words in text and text.count("\n") == 1
    assert np.array_equal(np.load("frames.npy"), frames()) and onnx.load("model.onnx") == healthy()
