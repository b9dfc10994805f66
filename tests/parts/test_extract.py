import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import tidlcheck
from support.models import Net, ops, random_feeds, run
from support.verifying import classifier, every_tensor
from tidlcheck.cli import main

MODEL = classifier()
TENSORS = {**random_feeds(MODEL), **every_tensor(MODEL, random_feeds(MODEL))}


def loaded(part):
    model = onnx.load_model_from_string(part.data)
    onnx.checker.check_model(model, full_check=True)
    return model


@given(st.lists(st.integers(0, 10), min_size=2, max_size=2, unique=True).map(sorted), st.booleans())
def test_a_part_computes_what_the_model_does_there(ends, scrub):
    start, end = (f"t{at}" for at in ends)
    part = tidlcheck.extract(MODEL, start, end, scrub=scrub)
    old_names = {new: old for old, new in part.renamed.items()}
    (result,) = run(loaded(part), {name: TENSORS[old_names.get(name, name)] for name in part.inputs})
    np.testing.assert_array_equal(result, TENSORS[end])
    assert len(part.nodes) == ends[1] - ends[0]


def test_nodes_may_be_named_and_a_skip_connection_becomes_an_input():
    part = tidlcheck.extract(MODEL, "act1", "conv2")
    assert [name for _, name in part.nodes] == ["act1", "add1", "conv2"]
    assert (list(part.inputs), part.notes) == (["t4", "t3"], ("the part also reads 't3', which became inputs too",))
    assert len(loaded(part).graph.initializer) == 2


def test_shapes_from_outside_become_constants_and_constant_nodes_stay():
    net = Net()
    x = net("Relu", net.input("batch", 2, 6))
    y = net("Reshape", net("Neg", x, name="start"), net("Shape", net.inputs[0].name))
    net("Mul", y, net("Identity", net("Constant", value=numpy_helper.from_array(net.random(6)))))
    part = tidlcheck.extract(net.model(), "start")
    assert ops(loaded(part)) == ["Neg", "Reshape", "Constant", "Identity", "Mul"]
    assert run(loaded(part))[0].shape == (1, 2, 6)


def secretive():
    net = Net(seed=9)
    x = net.batch_norm(net.conv(net.input(1, 3, "secret_h", 8, name="secret_in"), 3, 8, name="secret_conv"), 8)
    x = net("Mul", x, net("Constant", value=numpy_helper.from_array(net.random(8, 1, 1), "secret_gain")))
    x = net("Resize", net("Clip", x, 0.0, 6.0), "", [1.0, 1.0, 2.0, 2.0])
    q = net(
        "DequantizeLinear",
        net.rng.integers(-99, 99, (8, 8, 1, 1)).astype("int8"),
        net.random(8) + 2,
        np.zeros(8, "int8"),
        axis=0,
    )
    model = net.model(net("Conv", x, q))
    model.producer_name = model.doc_string = model.domain = model.graph.name = model.graph.doc_string = "secret"
    helper.set_model_props(model, {"secret": "secret"})
    model.opset_import.append(helper.make_opsetid("secret.domain", 1))
    for entry in (*model.graph.node, *model.graph.initializer, *model.graph.input, *model.graph.node[0].attribute):
        entry.doc_string = "secret"
    return model


def test_scrubbing_leaves_no_text_of_the_model():
    assert b"secret" in tidlcheck.extract(secretive()).data
    part = tidlcheck.extract(secretive(), scrub=True)
    assert b"secret" not in part.data
    x = np.ones((1, 3, 5, 8), "float32")
    np.testing.assert_array_equal(run(loaded(part), {"input0": x})[0], run(secretive(), {"secret_in": x})[0])


def test_random_weights_leave_none_of_the_old_and_keep_the_settings():
    model = secretive()
    part = tidlcheck.extract(model, random_weights=True, input_shapes={"secret_in": (1, 3, 5, 8)})
    stored = [*model.graph.initializer, model.graph.node[2].attribute[0].t]
    survivors = [numpy_helper.to_array(t).tolist() for t in stored if t.raw_data[:8] in part.data]
    assert survivors == [0, 6, [1, 1, 2, 2], [0] * 8]
    (result,) = run(loaded(part))
    assert result.shape == (1, 8, 10, 16) and np.isfinite(result).all() and result.std() > 0
    assert tidlcheck.extract(model, random_weights=True).data == tidlcheck.extract(model, random_weights=True).data
    assert (
        tidlcheck.extract(model, random_weights=True).data != tidlcheck.extract(model, random_weights=True, seed=1).data
    )


@pytest.mark.parametrize("option", ["scrub", "random_weights"])
def test_a_nested_graph_is_refused_rather_than_given_away(option):
    value = helper.make_node("Constant", [], ["inner"], value=numpy_helper.from_array(np.ones(4, "float32")))
    branch = helper.make_graph([value], "branch", [], [helper.make_tensor_value_info("inner", 1, [4])])
    net = Net()
    model = net.model(net("If", net.input(dtype="bool"), then_branch=branch, else_branch=branch))
    assert ops(loaded(tidlcheck.extract(model))) == ["If"]
    with pytest.raises(tidlcheck.ModelError, match="would stay"):
        tidlcheck.extract(model, **{option: True})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")


def test_the_command(folder, capsys):
    assert main(["extract", "m.onnx", "--from", "t3", "--to", "t5", "--scrub", "--format", "json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["path"], document["renamed"]["t3"]) == ("m.part.onnx", "input0")
    assert ops(onnx.load("m.part.onnx")) == ["Conv", "Tanh"]
    assert main(["extract", "m.onnx"]) == 0
    assert "It is not disguised" in capsys.readouterr().out
    assert main(["extract", "m.onnx", "-o", "m.part.onnx", "--random-weights"]) == 0
    assert "11 nodes, with random weights and its names" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--from conv9", "did you mean 'conv.'"),
        ("--from t5 --to t2", "does not lead to"),
        ("--from t5 --to t5", "no node"),
        ("--from t5 --to t7 --to t1", "does not depend on"),
        ("--from c0", "constant"),
        ("-o m.onnx", "will not overwrite"),
        ("-o absent/m.onnx", "does not exist"),
    ],
)
def test_bad_input(folder, capsys, arguments, words):
    assert main(["extract", "m.onnx", *arguments.split()]) == 2
    assert re.search(words, capsys.readouterr().err)
    assert ([path.name for path in Path().iterdir()], onnx.load("m.onnx")) == (["m.onnx"], MODEL)
