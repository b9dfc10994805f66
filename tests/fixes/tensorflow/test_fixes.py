"""Every step and rewrite of frozen graphs, run by TensorFlow before and after."""

import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tidlcheck
from support.extremes import assert_exact, finite_inputs
from support.graphdefs import Frozen, assert_cured, assert_same_results, fix, lint, run
from support.paths import ROOT
from tidlcheck.cli import main
from tidlcheck.errors import ModelError
from tidlcheck.formats import read_model
from tidlcheck.formats.tensorflow.schema import GraphDef

SAMPLE = ROOT / "sample_models" / "converted_from_onnx.pb"
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def channels_first(body):
    return lambda n, x, c: n("Transpose", body(n, n("Transpose", x, TO_NCHW), c), TO_NHWC)


def dense(n, x, c, **attrs):
    weights = n.weights(5, c) if attrs.get("transpose_b") else n.weights(c, 5)
    return n("MatMul", n("Mean", x, [1, 2]), weights, **attrs)


def upsampled(n, x, c):
    sides = n("StridedSlice", n("Shape", x), [1], [3], [1], T="int32", Index="int32")
    return n("ResizeNearestNeighbor", x, n("AddV2", n("Mul", sides, [3, 3], T="int32"), sides, T="int32"))


def scaled_concat(n, x, c):
    return n.batch_norm(n("ConcatV2", *(n("BiasAdd", n.conv(x, c, 2), n.weights(2)) for _ in range(2)), 3, N=2), 4)


def identity_n(n, x, c):
    """As a custom gradient leaves it."""
    both = n("IdentityN", n("Relu", x), x, T=None)
    n.proto.node[-1].attr.add(key="T").value.list.type.extend([1, 1])
    return n("Sub", both, 1.0)


def padded(before, after, **layer):
    return lambda n, x, c: n.conv(n.pad(x, before, after), c, 4, **layer)


def arithmetic(op, first=False):
    def body(n, x, c):
        constant = n.rng.uniform(0.5, 2, [(), (c,), (1, 1, 1, c)][n.rng.integers(3)])
        return n(op, constant, x) if first else n(op, x, constant)

    return body


# Each body takes the net, a tensor of both signs that no convolution makes, and its channel count.
CASES = [
    ("plain-graph", lambda n, x, c: n("Identity", n.conv(x, c, 4), "^" + n("NoOp", f"^{x}", T=None))),
    (
        "fold-constants",
        lambda n, x, c: n("BiasAdd", x, n("Rsqrt", n("Squeeze", n.rng.uniform(1, 2, (1, c, 1)), squeeze_dims=[0, 2]))),
    ),
    ("fold-constants", upsampled),
    ("pack-constants", lambda n, x, c: n("BiasAdd", n.conv(x, c, 4), n.uniform(0.5, 4))),
    ("remove-no-ops", lambda n, x, c: n("Relu", n("Mul", n("StopGradient", x), 1.0))),
    ("merge-reshapes", lambda n, x, c: n("Reshape", n("ExpandDims", n("Mean", x, [1, 2]), 2), [1, -1])),
    (
        "merge-reshapes",
        lambda n, x, c: n("Reshape", n("Transpose", n("Mean", x, [1, 2], keep_dims=True), TO_NCHW), [1, c]),
    ),
    ("cancel-transposes", channels_first(lambda n, x, c: n("Add", n("Relu", x), n("Mul", x, n.weights(c, 1, 1))))),
    ("cancel-transposes", channels_first(lambda n, x, c: n("ConcatV2", x, n("Relu", x), -3, N=2))),
    ("cancel-transposes", channels_first(lambda n, x, c: n("Pad", x, [[0, 0], [0, 0], [1, 2], [0, 1]]))),
    ("cancel-transposes", channels_first(lambda n, x, c: n("BiasAdd", x, n.weights(c), data_format="NCHW"))),
    ("cancel-transposes", lambda n, x, c: n("Mean", n("Transpose", x, TO_NCHW), [2, 3])),
    (
        "fold-batch-norm",
        lambda n, x, c: n.batch_norm(n("BiasAdd", n.conv(x, c, 4), n.weights(4)), 4, "FusedBatchNormV3"),
    ),
    ("fold-batch-norm", lambda n, x, c: n("Sub", n.weights(c), n("Mul", n.depthwise(x, c), n.weights(c)))),
    ("fold-batch-norm", lambda n, x, c: n("AddV2", n("Mul", dense(n, x, c, transpose_b=True), n.weights(5)), 2.0)),
    ("fold-batch-norm", lambda n, x, c: n("RealDiv", n("Sub", x, n.weights(c)), 3.0)),
    ("fold-pad", padded(1, 1, padding="VALID")),
    ("barrier", padded(1, 1, padding="SAME")),
    ("fold-pad", lambda n, x, c: n.pool("MaxPool", n.pad(n("Relu", x), 1, 1), 3, 1)),
    ("older-name", lambda n, x, c: n("AddV2", x, n("Relu", x))),
    ("older-name", lambda n, x, c: n.batch_norm(x, c, "FusedBatchNormV3", epsilon=None)),
    *(("constant-arithmetic", arithmetic(op)) for op in ("Add", "AddV2", "Sub", "Mul", "RealDiv")),
    ("constant-arithmetic", arithmetic("Sub", first=True)),
    ("sub-to-add", lambda n, x, c: n("Sub", x, n("Sigmoid", x))),
    ("sub-to-add", lambda n, x, c: n("Sub", x, n("Abs", x))),
    ("two-relus", lambda n, x, c: n("LeakyRelu", x, alpha=0.1)),
    ("two-relus", lambda n, x, c: n("Abs", x)),
    ("square-kernel", lambda n, x, c: n.conv(x, c, 4, dilations=[1, 2, 3, 1])),
    ("square-kernel", lambda n, x, c: n.conv(x, c, 4, (1, 5), 2)),
    ("square-kernel", lambda n, x, c: n.depthwise(x, c, 2)),
    ("square-kernel", lambda n, x, c: n.conv(x, c, 4, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 0, 2, 1, 0, 0])),
    ("positive-axis", lambda n, x, c: n("ConcatV2", x, n("Relu", x), -1, N=2)),
    ("remove-no-ops", identity_n),
    ("fold-batch-norm", lambda n, x, c: n("ArgMax", n("Sub", n.conv(x, c, 4), n.weights(4)), 3)),
    ("pad-before-pool", lambda n, x, c: n.pool("MaxPool", n("Relu", n("ConcatV2", x, x, 1, N=2)), 3, 2, "SAME")),
    ("barrier", lambda n, x, c: n.conv(n("Sub", n("Tanh", n.conv(x, c, 1)), 0.5), 1, 4)),
    ("barrier", padded(2, 2, padding="VALID")),
    ("plain-matmul", lambda n, x, c: dense(n, x, c, transpose_b=True)),
    (
        "half-pixel-nearest",
        lambda n, x, c: n(
            "ResizeNearestNeighbor", x, [2 * side for side in n.shapes["input_0"][1:3]], half_pixel_centers=False
        ),
    ),
    ("flat-reshape", lambda n, x, c: n("Reshape", x, n.const([1, -1], "int64"), Tshape="int64")),
    ("barrier", lambda n, x, c: n.conv(n("Sub", x, n.weights(c)), c, 4)),
    ("barrier", lambda n, x, c: n.depthwise(n.batch_norm(x, c), c)),
    ("barrier", lambda n, x, c: n.pool("MaxPool", n.pad(x, 1, 1), 3, 2)),
    ("barrier", scaled_concat),
]


def built(body, seed=0, height=8, width=7, channels=3):
    net = Frozen(seed)
    body(net, net("Tanh", net.input(1, height, width, channels)), channels)
    return net


@pytest.mark.parametrize(("name", "body"), CASES, ids=[name for name, _ in CASES])
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 99), height=st.integers(5, 10), width=st.integers(5, 10), channels=st.integers(2, 5))
def test_a_cure_keeps_the_results(name, body, seed, height, width, channels):
    with finite_inputs():
        assert_cured(built(body, seed, height, width, channels), name)


@pytest.mark.parametrize(("name", "body"), CASES, ids=[name for name, _ in CASES])
def test_a_cure_is_exact_at_extreme_values(name, body, tmp_path):
    net, path = Frozen(0), tmp_path / "model.pb"
    body(net, net.input(1, 8, 7, 3), 3)
    path.write_bytes(net.data())
    outputs = list(read_model(path).outputs)
    assert_exact(path, lambda data, feeds: list(run(data, feeds, outputs).values()), original=net.data())


@settings(max_examples=20, phases=[Phase.generate])
@given(st.integers(0, 3), st.integers(0, 3), st.sampled_from([2, 3, 5]), st.integers(1, 2), st.integers(6, 9))
def test_any_pad_before_a_convolution_keeps_its_results(before, after, kernel, stride, side):
    net = built(padded(before, after, kernel=kernel, stride=stride, padding="VALID"), height=side, width=side)
    with finite_inputs():
        result = fix(net)
    assert result.report.verdict == "accelerated"
    assert not [skip for skip in result.skipped if skip.kind != "declined"]
    assert_same_results(net.data(), result.model, net.shapes)


@pytest.mark.parametrize(
    "body",
    [
        lambda n, x, c: n.batch_norm(x, c, "FusedBatchNormV3", is_training=True),
        lambda n, x, c: n("Mul", x, n("Sigmoid", x)),
        lambda n, x, c: n("AddV2", x, n.weights(8, 7, 1)),
        lambda n, x, c: n("RealDiv", 2.0, x),
        lambda n, x, c: n("Neg", n("Mean", x, [1, 2])),
        lambda n, x, c: n("Transpose", x, TO_NCHW),
    ],
)
def test_what_has_no_exact_cure_is_left_alone(body):
    net = built(body)
    result = fix(net)
    assert (result.report.verdict, result.applied) == ("fails", ())


def test_the_converted_sample_has_each_bypassed_node_named_and_is_cured(tmp_path, capfd):
    nodes = GraphDef.FromString(SAMPLE.read_bytes()).node
    named = {found.node for found in tidlcheck.lint(SAMPLE).findings if found.name == "bypassed-operator"}
    for op in ("Sub", "ExpandDims", "Transpose"):
        assert set() < {node.name for node in nodes if node.op == op} <= named
    assert main(["fix", str(SAMPLE), "--no-require-verified", "-o", str(tmp_path / "fixed.pb")]) == 0
    assert not capfd.readouterr().err
    assert tidlcheck.lint(tmp_path / "fixed.pb").verdict == "accelerated"
    assert_same_results(SAMPLE.read_bytes(), (tmp_path / "fixed.pb").read_bytes(), {"image": (1, 32, 32, 3)})


def test_without_tensorflow_the_result_is_unverified(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    result = tidlcheck.fix(SAMPLE)
    assert (result.report.verdict, result.verified) == ("accelerated", False)
    assert "pip install tensorflow, in another environment" in result.verification.remedy


def test_an_operator_that_touches_files_is_never_run(tmp_path):
    net = Frozen()
    x = net.input(1, 4, 4, 2)
    path = net.const(0.0)
    value = next(attr.value for attr in net.proto.node[-1].attr if attr.key == "value")
    value.tensor.ClearField("tensor_content")
    value.tensor.dtype = next(attr.value for attr in net.proto.node[-1].attr if attr.key == "dtype").type = 7
    value.tensor.string_val.append(bytes(tmp_path / "written"))
    net("Relu", x, "^" + net("WriteFile", path, path, T=None))
    result = fix(net)
    assert not result.verified
    assert "WriteFile" in result.verification.reason
    assert not (tmp_path / "written").exists()


def test_unknown_fields_survive():
    net = built(lambda n, x, c: n("AddV2", x, n("Relu", x)))
    on_node, on_graph = b"\xa2\x06\x04node", b"\xa2\x06\x05graph"
    net.proto.node[-1].MergeFromString(on_node)
    fixed = GraphDef.FromString(fix(net.data() + on_graph).model)
    assert fixed.node[-1].op == "Add"
    assert on_node in fixed.node[-1].SerializeToString()
    assert on_graph in fixed.SerializeToString()


def test_an_open_plane_needs_its_sizes():
    net = Frozen()
    net.conv(x := net.input(None, None, None, 3), 3, 4)
    with pytest.raises(ModelError, match="`input_shapes`"):
        fix(net)
    assert lint(fix(net, input_shapes={x: (1, 8, 8, 3)}).model).verdict == "accelerated"


def test_a_later_output_is_still_read_after_its_node_is_renamed():
    net = Frozen()
    split = net("Split", 3, net.input(1, 4, 4, 4), num_split=2)
    net("StopGradient", split, name="first")
    net("StopGradient", f"{split}:1", name="second")
    result = fix(net)
    assert "remove-no-ops" in {change.name for change in result.applied}
    assert np.all([skip.kind == "declined" for skip in result.skipped])
    assert_same_results(net.data(), result.model, net.shapes)
