"""The forms in which TensorFlow models come, and files that are damaged or are something else."""

import io
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from google.protobuf import text_format

import tidlcheck
from support.graphdefs import Frozen, fix, lint, run
from support.paths import ROOT
from tidlcheck.errors import ModelError
from tidlcheck.formats.tensorflow.nodes import make_node
from tidlcheck.formats.tensorflow.schema import SavedModel
from tidlcheck.formats.tensorflow.tensors import tensor_of


def plain():
    net = Frozen()
    net("Relu", net.conv(net.input(1, 6, 6, 3), 3, 4), name="out")
    return net


def calling(body_op="Relu", port="activations"):
    net = Frozen()
    net("PartitionedCall", net.input(1, 6, 6, 3), name="call", T=None)
    net.proto.node[-1].attr.add(key="f").value.func.name = "body"
    function = net.proto.library.function.add()
    function.signature.name = "body"
    function.signature.input_arg.add(name="x", type=1)
    function.signature.output_arg.add(name="y", type=1)
    function.node_def.append(make_node(body_op, ["x"], "inner", T="float32").native)
    function.ret.add(key="y", value=f"inner:{port}:0")
    return net


def saved(net, folder, *signatures):
    model = SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add(graph_def=net.proto)
    for key in signatures:
        meta.signature_def.add(key=key).value.outputs.add(key="y").value.name = "call:0"
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def names(report):
    return [found.name for found in report.findings]


def test_a_plain_graph_passes_in_the_one_flow_that_reads_it():
    report = lint(plain())
    assert (report.verdict, report.target.flow, report.findings) == ("accelerated", "standalone", ())
    assert "--flow standalone" in lint(plain(), flow="osrt").findings[0].message


def test_text_is_read_and_fixed_to_binary():
    text = b"# a comment\n" + text_format.MessageToString(plain().proto).encode() + b"debug_info { files: 'a' }"
    assert names(lint(text)) == ["graph-form"]
    assert lint(fix(text).model).verdict == "accelerated"


def test_a_saved_model_has_its_functions_inlined(tmp_path):
    net = calling()
    net("SaveV2", "input_0", name="saver")
    report = tidlcheck.lint(saved(net, tmp_path, "other", "serving_default"))
    assert [(node.name, node.op) for node in report.nodes] == [("call/inner", "Relu"), ("call", "Identity")]
    assert names(report) == ["graph-form"]
    result = tidlcheck.fix(tmp_path, require_verified=False)
    assert lint(result.model).verdict == "accelerated"
    with pytest.raises(ModelError, match="inside a folder that is an input"):
        result.save(tmp_path / "saved_model.pb")
    assert "'a', 'b'" in tidlcheck.lint(saved(net, tmp_path, "a", "b")).findings[0].message


def test_variables_get_the_command_that_freezes_them(tmp_path, monkeypatch):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.weights = tf.Variable(np.random.default_rng(0).normal(size=(3, 3, 3, 4)), dtype="float32")
    call = tf.function(lambda x: tf.nn.relu(tf.nn.conv2d(x, module.weights, 1, "SAME") - 1.0))
    folder = tmp_path / "my model"
    tf.saved_model.save(module, folder, call.get_concrete_function(tf.TensorSpec([1, 6, 6, 3])))
    report = tidlcheck.lint(folder)
    assert "Sub" in {found.op for found in report.findings if found.name == "bypassed-operator"}
    with pytest.raises(ModelError, match="freeze it first") as refusal:
        tidlcheck.fix(folder)
    _, _, code, *arguments = shlex.split(str(refusal.value).partition("first: ")[2])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    exec(code, {})
    result = tidlcheck.fix("frozen.pb")
    assert (result.report.verdict, result.verified) == ("accelerated", True)
    x = np.ones((1, 6, 6, 3), "float32")
    np.testing.assert_allclose(run(result.model, {"x": x})["Identity"], call(x), atol=1e-5)


def looping(closing):
    net = Frozen()
    net("Merge", net("Enter", net.input(1, 4)), "next", name="merge")
    net(closing, net("Switch", "merge", "merge", name="switch") + ":1", name="next")
    net("Exit", "switch")
    return net


def test_a_while_loop_is_a_legal_cycle():
    report = lint(looping("NextIteration"))
    assert {found.op for found in report.findings} == {"Enter", "Merge", "Switch", "NextIteration", "Exit"}
    assert not any(found.fix for found in report.findings)
    with pytest.raises(ModelError, match="a loop or a branch"):
        fix(looping("NextIteration"))


def edited(change):
    net = plain()
    change(net, *net.proto.node)
    return net.data()


def archive(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, "{}")
    return buffer.getvalue()


BAD_FILES = {
    "truncated or corrupt": plain().data()[:200],
    "does not parse": b"node { name: " + b"a {" * 5000,
    "a cycle": looping("Identity").data(),
    "defined twice": edited(lambda net, x, w, conv, out: setattr(out, "name", conv.name)),
    "no node makes it": edited(lambda net, x, w, conv, out: out.input.append("absent")),
    "has one output": edited(lambda net, x, w, conv, out: out.input.append(f"{x.name}:1")),
    "too many outputs": edited(lambda net, x, w, conv, out: out.input.append(f"{conv.name}:9999")),
    "does not fit its shape": edited(lambda net, x, w, conv, out: setattr(tensor_of(w), "tensor_content", b"1234")),
    "impossible shape": edited(lambda net, x, w, conv, out: tensor_of(w).tensor_shape.dim.add(size=2**40)),
    "not UTF-8|does not parse": plain().data().replace(b"out", b"\xff\xfe\xfd"),
    "calls itself": calling("body", "y").data(),
    "cannot tell which output": calling("Unheard", "of").data(),
    "Keras model; convert it with: python -c .*from_keras_model": archive("metadata.json"),
    "HDF5.*python -c .*from_keras_model": b"\x89HDF\r\n",
    "PyTorch.*python -c .*torch.onnx.export": archive("archive/data.pkl"),
    "checkpoint.*python -c .*convert_variables_to_constants": b'model_checkpoint_path: "model.ckpt"',
    "Caffe model.*does not cover": b'name: "net"\nlayer {\n  name: "data"\n  top: "data"\n}',
    "Caffe model": b"\n\x05LeNet\xa2\x06\x06\n\x04data",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_the_cause(cause):
    assert lint(BAD_FILES[cause]).verdict == "unreadable"
    with pytest.raises(ModelError, match=cause) as refusal:
        fix(BAD_FILES[cause])
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "body",
    [
        lambda n, x: n.conv(x, 3, 4, stride=0),
        lambda n, x: n.conv(x, 2, 4),
        lambda n, x: n.conv(x, 3, 4, 9, padding="VALID"),
        lambda n, x: n("MaxPool", x, ksize="two", strides=[1] * 4, padding="SAME"),
        lambda n, x: n("BiasAdd", x),
        lambda n, x: n("Reshape", x, [5, -1]),
        lambda n, x: n("ConcatV2", x, x, 7),
    ],
)
def test_a_node_that_makes_no_sense_is_invalid(body):
    net = Frozen()
    body(net, net.input(1, 6, 6, 3))
    assert names(lint(net)) == ["invalid-node"]
    with pytest.raises(ModelError, match="is invalid"):
        fix(net)


def test_a_deep_graph_does_not_recurse():
    net = Frozen()
    x = net.input(1, 2, 2, 2)
    for _ in range(3000):
        x = net("Identity", x)
    net("Relu", x)
    assert lint(net).verdict == "accelerated"


@pytest.mark.parametrize(
    ("sample", "unwanted"), [("converted_from_onnx.pb", "tensorflow"), ("clean.onnx", "tidlcheck.formats.tensorflow")]
)
def test_lint_imports_no_more_than_it_needs(sample, unwanted):
    code = "import sys, tidlcheck; tidlcheck.lint(sys.argv[1]); sys.exit(sys.argv[2] in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, ROOT / "sample_models" / sample, unwanted]).returncode == 0
