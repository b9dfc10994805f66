"""A quick sample of `benchmarks/wrong_edits.py`."""

import importlib
import shutil

from support.paths import ROOT


def test_no_wrong_edit_is_verified_and_every_honest_one_is(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = importlib.import_module("wrong_edits")
    for name in ("segmenter.onnx", "separate_pads.onnx"):
        shutil.copy(ROOT / "sample_models" / name, tmp_path)
    benchmark.main([str(tmp_path), "--edits", "16"])
    benchmark.main([str(tmp_path), "--honest"])
    printed = capsys.readouterr().out
    assert "wrong edits that were verified: 0 of 16" in printed
    assert "does not run" not in printed
    assert "with no edit dropped: 2 of 2" in printed
