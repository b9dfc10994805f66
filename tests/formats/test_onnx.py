"""Ordinary input of every spelling is read, and bad input is refused with its cause."""

import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import tidlcheck
from support.linting import PASS, lint, named, outcome, single
from support.models import Net
from tidlcheck.cli import main
from tidlcheck.formats import read_model
from tidlcheck.graph import Constant


def convolution(channels=2, opset=17):
    net = Net(opset)
    net("Relu", net.conv(net.input(1, channels, 8, 8), channels, channels, strides=[1, 1]))
    return net.model()


def edited(change):
    model = convolution()
    change(model.graph)
    return model.SerializeToString()


def set_item(items, index, value):
    items[index] = value


def with_external_weights(location):
    def change(graph):
        graph.initializer[0].ClearField("raw_data")
        graph.initializer[0].data_location = TensorProto.EXTERNAL
        graph.initializer[0].external_data.add(key="location", value=location)

    return edited(change)


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


def strides(graph):
    return next(attribute for attribute in graph.node[0].attribute if attribute.name == "strides")


BAD_FILES = {
    "is empty": b"",
    "truncated": convolution().SerializeToString()[:200],
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "PyTorch checkpoint": checkpoint(),
    "pickle": pickle.dumps({}, protocol=2),
    "web page": b"\n<!DOCTYPE html><html></html>",
    "cycle": edited(lambda graph: set_item(graph.node[0].input, 0, "t1")),
    "dangling input": edited(lambda graph: set_item(graph.node[0].input, 0, "nowhere")),
    "defined twice": edited(lambda graph: set_item(graph.node[1].output, 0, "t0")),
    "stride of 0": edited(lambda graph: set_item(strides(graph).ints, 0, 0)),
    "wrong type": edited(lambda graph: setattr(strides(graph), "type", onnx.AttributeProto.FLOAT)),
    "holds 144 bytes": edited(lambda graph: set_item(graph.initializer[0].dims, 0, 10**9)),
    "impossible shape": edited(lambda graph: set_item(graph.initializer[0].dims, 0, -2)),
    "is missing": with_external_weights("absent.data"),
    "outside the model's folder": with_external_weights("../secret.data"),
    "lies outside": with_external_weights("link.data"),
    "the file ends before the tensor does": with_external_weights("short.data"),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "secret.data").write_bytes(bytes(144))
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "short.data").write_bytes(bytes(4))
    (tmp_path / "models" / "link.data").symlink_to(tmp_path / "secret.data")
    return tmp_path / "models"


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_the_cause(cause, folder, capsys):
    path = folder / "model.onnx"
    path.write_bytes(BAD_FILES[cause])
    before = sorted(folder.iterdir())
    for command in (["lint", str(path)], ["fix", str(path), "-o", str(folder / "fixed.onnx")]):
        assert main(command) == 2
        printed = capsys.readouterr()
        assert printed.out == "" and printed.err.count("\n") == 1 and cause in printed.err
    assert sorted(folder.iterdir()) == before
    assert tidlcheck.lint(path).verdict == "unreadable"
    with pytest.raises(tidlcheck.ModelError, match=cause):
        tidlcheck.check(path)


def test_what_is_no_file_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in ((tmp_path, "folder"), (tmp_path / "absent", "No such file"), (tmp_path / "pipe", "regular")):
        assert cause in lint(path).findings[0].message


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_bytes_never_raise(tmp_path, damage):
    data = bytearray(convolution().SerializeToString())
    for position, byte in damage:
        data[position % len(data)] = byte
    (tmp_path / "model.onnx").write_bytes(data)
    report = lint(tmp_path / "model.onnx")
    assert report.verdict == "accelerated" or report.findings


def test_a_weight_of_the_wrong_rank_is_the_model_s_fault_and_names_its_node():
    model = convolution()
    model.graph.initializer[0].dims[:] = [2, 2, 3, 3, 1]
    (found,) = lint(model).findings
    assert (found.name, found.node, found.severity) == ("invalid-node", "Conv_0", "error")
    with pytest.raises(tidlcheck.ModelError, match="Conv_0"):
        tidlcheck.fix(model)


def test_a_constant_of_gigabytes_is_never_made():
    net = Net()
    net("Add", net.input(1), net("ConstantOfShape", [2**16, 2**16]))
    assert lint(net).verdict == "partial"
    with pytest.raises(tidlcheck.ModelError, match="ConstantOfShape_0"):
        tidlcheck.fix(net.model())


def test_a_custom_operator_that_only_shares_a_name_is_unknown():
    model = single("AveragePool", (1, 2, 4, 4), kernel_shape=[2, 2], strides=[2, 2]).model()
    model.graph.node[1].domain = "ours"
    model.opset_import.append(helper.make_opsetid("ours", 1))
    assert outcome(model) == ("unknown", {"shadowed-operator"})
    del model.graph.node[1].attribute[:]
    assert outcome(model) == ("unknown", {"not-judged"})


@pytest.mark.parametrize(("height", "is_offered"), [(2**24, True), (2**24 + 1, False)])
def test_no_rewrite_is_planned_for_an_absurd_size(height, is_offered):
    (found,) = named(lint(single("Softplus", (1, height))), "unsupported-operator")
    assert (found.fix is not None) == is_offered


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_opset_is_read(opset):
    assert outcome(convolution(opset=opset), flow="standalone") == PASS


def test_an_ir_version_from_the_future_is_no_broken_file():
    model = convolution()
    model.ir_version = 99
    assert outcome(model) == ("fails", {"version-too-new"})


def test_metadata_in_another_encoding_does_not_stop_a_fix(tmp_path):
    (tmp_path / "model.onnx").write_bytes(convolution().SerializeToString().replace(b"test", b"t\xe9st"))
    assert tidlcheck.fix(tmp_path / "model.onnx").model.graph.name == "t\ufffdst"


def test_the_file_s_suffix_does_not_matter(tmp_path):
    (tmp_path / "model.json").write_bytes(convolution().SerializeToString())
    assert outcome(tmp_path / "model.json") == PASS


def test_constant_nodes_listed_initializers_and_unnamed_nodes():
    model = convolution()
    graph = model.graph
    weights, bias = graph.initializer
    graph.node.insert(0, helper.make_node("Constant", [], [bias.name], value=bias))
    graph.input.append(helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims))
    del graph.initializer[1]
    for node in graph.node:
        node.name = ""
    report = lint(model)
    assert report.verdict == "accelerated"
    assert [(node.output, node.placement) for node in report.nodes] == [
        ("c1", "constant"),
        ("t0", "accelerator"),
        ("t1", "accelerator"),
    ]


def test_a_nested_graph_keeps_alive_what_it_reads():
    net = Net()
    inner = net("Tanh", net.input(1, 4))
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, [1, 4])
    branch = helper.make_graph([helper.make_node("Neg", [inner], ["result"])], "branch", [], [result])
    net("Tanh", net("If", net.input(dtype="bool"), then_branch=branch, else_branch=branch))
    assert outcome(net) == ("partial", {"unsupported-operator"})
    assert [node.placement for node in lint(net).nodes] == ["accelerator", "cpu", "accelerator"]


def with_function(body):
    model = single("Relu", (1, 4)).model()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Block", "local"
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.append(helper.make_function("local", "Block", ["a"], ["b"], [body], model.opset_import))
    return model


def test_a_local_function_is_not_opened_and_may_not_call_itself():
    report = lint(with_function(helper.make_node("Relu", ["a"], ["b"])))
    assert "local function" in named(report, "unsupported-operator")[0].message
    assert "cycle" in lint(with_function(helper.make_node("Block", ["a"], ["b"], domain="local"))).findings[0].message


def test_external_data_is_not_read_and_never_passes(tmp_path, monkeypatch):
    onnx.save(convolution(16), str(tmp_path / "model.onnx"), save_as_external_data=True, location="model.data")
    monkeypatch.setattr(np, "fromfile", lambda *_, **__: pytest.fail("read the weights"))
    assert outcome(tmp_path / "model.onnx") == ("wrong", {"external-data"})
    assert outcome(tmp_path / "model.onnx", flow="standalone") == ("wrong", {"external-data"})


def test_external_values_are_read_on_demand(tmp_path):
    model = convolution(16)
    expected = numpy_helper.to_array(model.graph.initializer[0])
    onnx.save(model, str(tmp_path / "model.onnx"), save_as_external_data=True, location="model.data", size_threshold=0)
    np.testing.assert_array_equal(read_model(tmp_path / "model.onnx").constants["c0"].value(), expected)
    unloaded = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    assert "pass the model's path" in lint(unloaded).findings[0].message


def test_large_weights_are_not_decoded(monkeypatch):
    sizes, value = [], Constant.value
    monkeypatch.setattr(Constant, "value", lambda self: sizes.append(self.size) or value(self))
    assert outcome(convolution(128)) == PASS
    assert max(sizes) == 128


def test_lint_leaves_a_model_in_memory_as_it_was():
    model = single("Softplus", (1, 4)).model(shapes=False)
    before = model.SerializeToString()
    lint(model)
    assert model.SerializeToString() == before
