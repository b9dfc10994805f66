"""verify, extract and bisect on frozen graphs."""

import numpy as np
import pytest

import tidlcheck
from support.graphdefs import Frozen, run


def written(path, activation="Relu"):
    net = Frozen()
    x = net(activation, net.conv(net.input(1, 6, 6, 3), 3, 4, name="secret/conv"), name="secret/act")
    net("Tanh", net.conv(net.batch_norm(x, 4), 4, 2), name="secret/end")
    path.write_bytes(net.data())
    return path


def test_the_guilty_node(tmp_path):
    pytest.importorskip("tensorflow")
    model = written(tmp_path / "a.pb")
    assert tidlcheck.verify(model, model).matches
    result = tidlcheck.verify(model, written(tmp_path / "b.pb", "Relu6"))
    assert [layer.node for layer in result.layers if layer.role == "makes"] == ["secret/act"]
    assert result.diagnoses[0].name == "saturation"


def test_a_scrubbed_part_computes_the_same(tmp_path):
    model, x = written(tmp_path / "a.pb"), np.random.default_rng(0).normal(size=(1, 6, 6, 3)).astype("float32")
    whole = run(model.read_bytes(), {"input_0": x}, ["secret/conv", "secret/end"])
    part = tidlcheck.extract(model, "secret/conv:0", scrub=True)
    assert b"secret" not in part.data
    np.testing.assert_array_equal(run(part.data, {"input0": whole["secret/conv"]})["output0"], whole["secret/end"])


def test_bisect(tmp_path):
    assert tidlcheck.bisect(written(tmp_path / "a.pb"), "! grep -q Relu {}").part.nodes == (("Relu", "secret/act"),)
