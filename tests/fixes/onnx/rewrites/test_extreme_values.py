"""A rewrite is applied only where it keeps the results."""

import numpy as np
import onnx
import pytest

import tidlcheck
from support.extremes import assert_cured, assert_exact, rewritten
from support.models import Net, ops, run

IMAGE = (1, 4, 6, 6)
F = np.float32


def written_out_layer_norm(n, x):
    centred = n("Sub", x, n("ReduceMean", x, axes=[1]))
    variance = n("ReduceMean", n("Pow", centred, 2.0), axes=[1])
    return n("Div", centred, n("Sqrt", n("Add", variance, 1e-5)))


def with_empty_axes(n, x):
    y = n("ReduceMax", x)
    n.nodes[-1].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    return y


def terms(n, count):
    return [n("Exp", n("Tanh", n.input(4))) for _ in range(count)]


# The rewrites that the tests of their families reach without naming them.
CURES = {
    "clip-as-max-min": lambda n, x: n("Clip", x, 0.5, 2.0),
    "prelu-on-channels": lambda n, x: n("PRelu", n("Reshape", x, [1, 1, 24, 6]), n.random(24, 1)),
    "expand-prelu": lambda n, x: n("PRelu", x, n.input(*IMAGE)),
    "two-at-a-time": lambda n, x: n("Max", x, n.input(*IMAGE), n.input(*IMAGE)),
    "expand-variable": lambda n, x: n("Add", n("Neg", n.input(1, 1, 6, 6)), n.random(1, 3, 1, 1)),
    "expand-hardmax": lambda n, x: n("Hardmax", x, axis=1),
    "arg-on-channels": lambda n, x: n("ArgMax", x, axis=3),
    "plain-expand": lambda n, x: n("Add", x, n("Expand", n("Abs", n.input(1, 4, 1, 6)), IMAGE)),
    "plain-gather": lambda n, x: n("Gather", x, [[0, 2], [1, 1]], axis=2),
    "constant-scatter": lambda n, x: n("ScatterND", x, [[0, 2], [0, 0]], n("Neg", n.input(2, 6, 6))),
    "layer-norm-on-rows": lambda n, x: n("LayerNormalization", x, n.random(6, 6), n.random(6, 6), axis=2),
    "standardize-then-scale": lambda n, x: n("InstanceNormalization", x, *terms(n, 2)),
    "expand-batch-norm": lambda n, x: n("BatchNormalization", x, *terms(n, 4)),
    "fuse-layer-norm": written_out_layer_norm,
    "drop-pool-indices": lambda n, x: n("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)[0],
    "plain-gemm": lambda n, x: n("Gemm", n("Flatten", x), n.random(144, 3), n.random(3), alpha=2.0),
    "plain-matmul": lambda n, x: n("MatMul", x, n.random(6)),
    "blocks-as-transpose": lambda n, x: n("DepthToSpace", n.conv(n.input(2, 4, 3, 3), 4, 4), blocksize=2),
    "lower-neighbour": lambda n, x: n("Reshape", n("Abs", n("Reshape", x, [1, 2, 2, 2, 3, 2, 3])), IMAGE),
    "plain-slices": lambda n, x: n("Slice", x, [0], [6], [3], [2]),
    "plain-splits": lambda n, x: n("Concat", *n("Split", n("Reshape", x, [1, 144]), axis=1, outputs=36)[:2], axis=1),
    "drop-empty-attributes": with_empty_axes,
    "drop-empty-operands": lambda n, x: n("Conv", x, n.random(4, 4, 1, 1), "", kernel_shape=[1, 1]),
    "pad-as-conv": lambda n, x: n("Relu", n("Pad", x, [0, 1, 1, 0, 0, 0, 0, 1])),
    "reshape-as-flatten": lambda n, x: n("Reshape", x, [1, 144]),
    "apply-optimizer": lambda n, x: n("Relu", n("Mul", n.conv(x, 4, 4), n.random(4, 1, 1))),
    "block-optimizer": lambda n, x: n(
        "Transpose", n("Softmax", n("Transpose", x, perm=[0, 1, 3, 2]), axis=-1), perm=[0, 1, 3, 2]
    ),
}
OLD_RELEASES = {"plain-expand": "10.0", "pad-as-conv": "1.0", "reshape-as-flatten": "1.0"}


def built(body):
    net = Net()
    return net.model(body(net, net("Neg", net.input(*IMAGE))))


@pytest.mark.parametrize("name", CURES)
def test_exact_at_extreme_values(name):
    model, applied = built(CURES[name]), set()
    for flow in ["standalone"] if name in OLD_RELEASES else ["osrt", "standalone"]:
        settings = {"flow": flow, "release": OLD_RELEASES.get(name, "11.2")}
        applied |= assert_exact(model, run, **settings)
    assert name in applied


def test_a_new_operator_is_expanded_exactly():
    if not onnx.defs.has("Attention"):
        pytest.skip("this onnx has no Attention")
    net = Net(23, 11)
    net("Attention", *(net.input(1, 2, 4, 4) for _ in range(3)))
    assert "expand-new-operators" in {fix.name for fix in rewritten(net.model())[1].fixes}
    # ONNX Runtime's kernel and ONNX's definition treat scores that are not finite differently.
    assert_exact(net.model(), run, without=["inf", "-inf"])


def box_filter(n, x):
    return n("Conv", x, np.ones((4, 1, 3, 3), F), kernel_shape=[3, 3], group=4)


def bounded(n):
    return n("Mul", n("Cast", n.input(*IMAGE, dtype="uint8"), to=1), 1 / 255)


def mask(n, x):
    return n("Cast", n("Greater", x, 0.5), to=1)


DOUBTFUL = {
    "a guard": ("comparison-as-step", "11.2", lambda n, x: n("Where", n("Less", x, 10.0), x, 0.0)),
    "a guard behind a layer": ("comparison-as-step", "11.2", lambda n, x: mask(n, n.conv(x, 4, 4))),
    "an overflow": (
        "comparison-as-step",
        "11.2",
        lambda n, x: n("Where", n("Less", (y := bounded(n)), 0.1), n("Pow", n("Mul", y, 255.0), 20.0), 1.0),
    ),
    "a running sum": ("cumsum-as-matmul", "11.2", lambda n, x: n("CumSum", x, 3)),
    "a log of zeros": (
        "reduce-from-supported",
        "11.2",
        lambda n, x: n("ReduceLogSumExp", n("Log", bounded(n)), axes=[1]),
    ),
    "an erosion": (
        "average-from-supported",
        "11.2",
        lambda n, x: n("Equal", n("AveragePool", x, kernel_shape=[5, 5]), 1.0),
    ),
    "a cell's number": ("variable-first", "11.2", lambda n, x: n("Floor", n("Div", 41.0, x))),
    "a truncation": ("variable-first", "11.2", lambda n, x: n("Cast", n("Div", 41.0, x), to=6)),
    "a large loser": ("extreme-by-relu", "9.2", lambda n, x: n("Max", x, n.input(*IMAGE))),
    "a wide Clip": ("clip-as-relus", "1.0", lambda n, x: n("Clip", x, -1e9, 1e9)),
    "a magnified Tanh": ("activation-from-older", "8.2", lambda n, x: n("Mul", n("Tanh", n.input(*IMAGE)), 1e6)),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubtful_node_is_left_with_a_reason(case):
    name, release, body = DOUBTFUL[case]
    done = rewritten(built(body), release=release, flow="standalone" if release == "1.0" else "osrt")[1]
    assert name not in {fix.name for fix in done.fixes}
    assert any(skip.name == name and skip.needs == "unsafe" for skip in done.skipped), done.skipped


def test_unsafe_admits_it_and_says_so():
    model = built(DOUBTFUL["a guard"][2])
    hints = {found.fix.safety for found in tidlcheck.lint(model, config=False).findings if found.fix}
    assert hints == {"unsafe"}
    result = tidlcheck.fix(model, unsafe=True, config=False)
    assert result.report.verdict == "accelerated" and not result.exact
    assert ("comparison-as-step", "unsafe") in {(change.name, change.safety) for change in result.applied}


PROVEN = {
    "comparison-as-step": lambda n, x: mask(n, n.conv(bounded(n), 4, 4)),
    "cumsum-as-matmul": lambda n, x: n("CumSum", n.conv(x, 4, 4), 3),
    "average-from-supported": lambda n, x: n("ArgMax", n("AveragePool", n.conv(x, 4, 4), kernel_shape=[5, 5]), axis=1),
    "variable-first": lambda n, x: n("Floor", n("Div", 41.0, n.conv(x, 4, 4))),
    "fold-batch-norm": lambda n, x: n("ArgMax", n.batch_norm(n.conv(x, 4, 4), 4), axis=1),
}


@pytest.mark.parametrize("name", PROVEN)
def test_the_graph_can_remove_a_doubt(name):
    assert name in {fix.name for fix in rewritten(built(PROVEN[name]))[1].fixes}


def test_a_designed_filter_keeps_its_batch_norm_ahead_of_a_step():
    model = built(lambda n, x: n("Floor", n.batch_norm(box_filter(n, x), 4)))
    assert "BatchNormalization" in ops(rewritten(model, ["fold-batch-norm"])[0])


def test_softplus_keeps_the_digits_of_small_results():
    model = built(lambda n, x: n("Softplus", x))
    feeds = {"x0": np.linspace(-80, 80, 144, dtype=F).reshape(IMAGE)}
    fixed = assert_cured(model, "expand-activation").model
    np.testing.assert_allclose(run(fixed, feeds)[0], np.logaddexp(0, -feeds["x0"].astype(float)), rtol=1e-5)


def test_a_resize_of_an_input_keeps_a_hole_where_it_is():
    model = built(lambda n, x: n("Resize", x, "", [1, 1, 1.5, 1.5], mode="linear"))
    fixed, _ = rewritten(model)
    assert tidlcheck.lint(fixed, config=False).verdict == "accelerated" and "MatMul" not in ops(fixed)
    assert_exact(model, run)
