"""Against Apache TVM itself. Skipped without the `tvm` extra."""

import runpy

import pytest

import tidlcheck
from support.models import Net
from support.paths import ROOT
from support.verifying import classifier, names, with_weights_changed

pytest.importorskip("tvm")


def test_a_clean_pair_and_a_fault(capfd):
    model = classifier(1, side=4)
    clean = tidlcheck.verify(model, model, candidate_backend="tvm")
    assert (clean.matches, len(clean.layers), clean.candidate.backend) == (True, 5, "tvm")
    assert 0 < clean.outputs[0].measure.error < 1e-5
    result = tidlcheck.verify(model, with_weights_changed(model, "conv0"), candidate_backend="tvm")
    assert result.first_divergence.node == "conv0"
    assert capfd.readouterr() == ("", "")


def test_results_of_a_script_that_scales_the_image_wrongly(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "verify_cases.py"))["main"](tmp_path, use_tvm=True)
    sides = tmp_path / "ssd.onnx", tmp_path / "ssd_from_script.npz"
    assert names(tidlcheck.verify(*sides, images=tmp_path / "street.png", mean=127.5, scale=1 / 127.5)) == [
        "input-scale"
    ]


def test_an_operator_that_it_lacks(capfd):
    net = Net()
    model = net.model(net("Det", net.input(1, 3, 3)))
    with pytest.raises(tidlcheck.ModelError, match=r"TVM .* cannot compile it: .*Det"):
        tidlcheck.verify(model, model, candidate_backend="tvm")
    assert capfd.readouterr() == ("", "")
