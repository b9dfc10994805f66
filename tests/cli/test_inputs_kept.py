"""Not even --force replaces the settings or the frames of the commands that simulate."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.simulating import frames, healthy
from tidlcheck.cli import main

SIMULATE = ("simulate", "model.onnx")
VERIFY = ("verify", "model.onnx", "model.onnx", "--data", "data.npy")


@pytest.mark.parametrize(
    "words",
    [
        (*SIMULATE, "-o", "tidlcheck.toml"),
        (*SIMULATE, "-o", "rules.toml"),
        (*VERIFY, "-o", "tidlcheck.toml"),
        (*VERIFY, "--save-inputs", "frames.npy"),
    ],
)
def test_an_input_is_never_replaced(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(healthy(), "model.onnx")
    np.save("frames.npy", frames())
    np.save("data.npy", frames()[:1])
    Path("tidlcheck.toml").write_text('calibration_iterations = 1\nrules = "rules.toml"\n')
    Path("rules.toml").write_text("format = 1\n")
    before = Path(words[-1]).read_bytes()
    assert main([*words, "--calibration", "frames.npy", "--force"]) == 2
    assert "another input of this command" in capsys.readouterr().err
    assert Path(words[-1]).read_bytes() == before
