"""`fix` for older releases: their opsets, their smaller operator sets, and several at once."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tidlcheck
from support.extremes import assert_cured
from support.fixing import float_target
from support.models import Net, assert_same_results, ops


@pytest.fixture(autouse=True)
def _in_float():
    """These tests are about the forms that a release takes, and not about their accuracy in fixed point."""
    with float_target():
        yield


F = np.float32
some = settings(max_examples=max(settings().max_examples // 5, 2))
images = st.tuples(st.just(1), st.integers(2, 5), st.integers(3, 9), st.integers(3, 9))


def cured(net, by, release):
    flows = ["standalone"] if release == "1.0" else ["osrt", "standalone"]
    return assert_cured(net.model(), by, flows=flows, release=release, config=False)


def second(net, shape):
    return net.conv(net.input(*shape), shape[1], shape[1], 1)


POINTWISE = {
    "PRelu": ("two-relus", "1.0", lambda n, x, s: n("PRelu", x, n.random(s[1], 1, 1))),
    "PRelu of one slope": ("two-relus", "9.2", lambda n, x, s: n("PRelu", x, n.random(1))),
    "LeakyRelu": ("two-relus", "1.0", lambda n, x, s: n("LeakyRelu", x, alpha=0.2)),
    "LeakyRelu of 0": ("two-relus", "1.0", lambda n, x, s: n("LeakyRelu", x, alpha=0.0)),
    "Abs": ("two-relus", "10.0", lambda n, x, s: n("Abs", x)),
    "Relu6": ("clip-as-relus", "1.0", lambda n, x, s: n("Clip", x, 0.0, 6.0)),
    "Clip": ("clip-as-relus", "1.0", lambda n, x, s: n("Clip", x, -1.5, 0.5)),
    "Clip below": ("clip-as-relus", "1.0", lambda n, x, s: n("Clip", x, -1.0)),
    "Clip above": ("clip-as-relus", "1.0", lambda n, x, s: n("Clip", x, "", 1.0)),
    "HardSwish": ("activation-from-older", "1.0", lambda n, x, s: n("HardSwish", x)),
    "HardSigmoid": ("activation-from-older", "9.2", lambda n, x, s: n("HardSigmoid", x, alpha=0.3, beta=0.4)),
    "Tanh": ("activation-from-older", "8.2", lambda n, x, s: n("Tanh", x)),
    "Neg": ("activation-from-older", "10.1", lambda n, x, s: n("Neg", x)),
    "normalising": (
        "arithmetic-as-batch-norm",
        "8.2",
        lambda n, x, s: n("Div", n("Sub", x, n.random(s[1], 1, 1)), 3.0),
    ),
    "a constant less x": (
        "arithmetic-as-batch-norm",
        "1.0",
        lambda n, x, s: n("Mul", n("Sub", 2.0, x), n.random(s[1], 1, 1)),
    ),
    "Sub": ("by-the-inverse", "11.0", lambda n, x, s: n("Sub", x, second(n, s))),
    "Sub of a plane": ("by-the-inverse", "10.0", lambda n, x, s: n("Sub", x, n.random(*s))),
    "Div": ("by-the-inverse", "10.1", lambda n, x, s: n("Div", x, n("Exp", second(n, s)))),
    "Max": ("extreme-by-relu", "8.2", lambda n, x, s: n("Max", x, second(n, s))),
    "Min": ("extreme-by-relu", "11.0", lambda n, x, s: n("Min", 0.5, x)),
    "ArgMin": ("arg-min-as-arg-max", "11.0", lambda n, x, s: n("ArgMin", x, axis=1)),
    "InstanceNormalization": (
        "write-out-norm",
        "10.1",
        lambda n, x, s: n("InstanceNormalization", x, n.random(s[1]), n.random(s[1])),
    ),
    "LayerNormalization": (
        "lower-opset",
        "9.2",
        lambda n, x, s: n("LayerNormalization", x, n.random(s[3]), n.random(s[3])),
    ),
    "attention": ("signed-operands", "9.2", lambda n, x, s: n("MatMul", n("Softmax", x), n.input(*s[:2], s[3], 3))),
    "gate": ("broadcast-by-resize", "8.6", lambda n, x, s: n("Mul", x, n("Sigmoid", n("GlobalAveragePool", x)))),
    "ceil_mode": (
        "ceil-mode-as-pads",
        "10.0",
        lambda n, x, s: n(
            "MaxPool",
            n("Resize", x, "", np.array([1, 1, 2, 2], F), mode="linear"),
            kernel_shape=[3, 3],
            strides=[2, 2],
            ceil_mode=1,
        ),
    ),
    "classifier": (
        "transposed-gemm",
        "1.0",
        lambda n, x, s: n("MatMul", n("Reshape", x, [1, -1]), n.random(int(np.prod(s)), 3)),
    ),
    "Gemm": ("transposed-gemm", "9.0", lambda n, x, s: n("Gemm", n("Flatten", x), n.random(int(np.prod(s)), 3))),
    "allowzero": ("one-reshape", "11.0", lambda n, x, s: n("Relu", n("Reshape", x, [1, int(np.prod(s))], allowzero=1))),
    "Softmax on C": ("softmax-on-inner-axis", "10.1", lambda n, x, s: n("Softmax", x, axis=1)),
    "Transpose of the batch": ("plain-transposes", "10.0", lambda n, x, s: n("Transpose", x, perm=[3, 1, 0, 2])),
    "Resize by sizes": ("resize-plainly", "1.0", lambda n, x, s: n("Resize", x, "", "", [*s[:2], 2 * s[2], 2 * s[3]])),
}


@pytest.mark.parametrize("name", POINTWISE)
@some
@given(shape=images, seed=st.integers(0, 9))
def test_an_operator_that_the_release_lacks(name, shape, seed):
    by, release, build = POINTWISE[name]
    net = Net(17, seed=seed)
    build(net, second(net, shape), shape)
    cured(net, by, release)


@given(shape=images, amounts=st.lists(st.integers(-1, 3), min_size=6, max_size=6).filter(any))
def test_no_pad_is_left_on_1_0(shape, amounts):
    net = Net(11)
    begin, end = ([0, max(amounts[at], 0), *amounts[at + 1 : at + 3]] for at in (0, 3))
    net("Relu", net("Pad", second(net, shape), begin + end))
    result = tidlcheck.fix(net.model(), release="1.0", config=False)
    # An odd number of new lines takes an even kernel, which this release does not list.
    is_odd = any((begin[axis] + end[axis]) % 2 for axis in (2, 3))
    assert "Pad" not in ops(result.model) and result.report.verdict == ("unknown" if is_odd else "accelerated")
    assert_same_results(net.model(), result.model)


@some
@given(shape=images, axis=st.integers(1, 3), bounds=st.sampled_from([(0, -1), (1, 9), (1, 2)]))
def test_slices_on_1_0(shape, axis, bounds):
    lines = shape[axis] - len(range(shape[axis])[slice(*bounds)])
    assume(axis == 1 or lines % 2 == 0)  # An odd number takes an even kernel, which this release does not list.
    net = Net(13)
    net("Slice", second(net, shape), [bounds[0]], [bounds[1]], [axis - 4])
    cured(net, "slice-as-conv", "1.0")


@some
@given(block=st.sampled_from([2, 4]), mode=st.sampled_from(["DCR", "CRD"]), channels=st.integers(1, 3))
def test_depth_to_space_on_1_0(block, mode, channels):
    net = Net(11)
    net("DepthToSpace", net.input(1, channels * block**2, 3, 4), blocksize=block, mode=mode)
    assert cured(net, "depth-to-space-as-deconv", "1.0").model.opset_import[0].version == 9


@pytest.mark.parametrize(("kernel", "pad", "extra", "release"), [(2, 0, 0, "1.0"), (3, 1, 1, "11.0"), (1, 0, 1, "8.6")])
@some
@given(shape=images)
def test_small_deconvolutions_become_4x4(kernel, pad, extra, release, shape):
    net = Net(11)
    attrs = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4, "output_padding": [extra] * 2}
    net("ConvTranspose", net.input(*shape), net.random(shape[1], 3, kernel, kernel), net.random(3), **attrs)
    cured(net, "deconv-as-4x4", release)


SPELLINGS = {
    "Softmax": lambda n, x, axis: n("Softmax", x, axis=axis),
    "LogSoftmax": lambda n, x, axis: n("LogSoftmax", x, axis=axis),
    "Unsqueeze": lambda n, x, axis: n("Squeeze", n("Sin", n("Unsqueeze", x, [axis])), [axis]),
    "ReduceSum": lambda n, x, axis: n("ReduceSum", x, [axis], keepdims=0),
    "ReduceMax": lambda n, x, axis: n("ReduceMax", x, axes=[axis]),
    "Split": lambda n, x, axis: n("Concat", *n("Split", x, [1, 2], axis=axis, outputs=2)[::-1], axis=axis),
    "Slice": lambda n, x, axis: n("Slice", x, [-2], [2**62], [axis]),
    "Gather": lambda n, x, axis: n("Gather", x, [-1, 0], axis=axis),
    "Flatten": lambda n, x, axis: n("Flatten", x, axis=axis),
    "ArgMax": lambda n, x, axis: n("ArgMax", x, axis=axis, select_last_index=0),
    "TopK": lambda n, x, axis: n("TopK", x, [2], axis=axis, largest=1, outputs=2),
    "LayerNormalization": lambda n, x, axis: n("LayerNormalization", x, n.random(*[3] * (-axis % 4 or 4)), axis=axis),
    "Clip": lambda n, x, axis: n("Clip", x, "", float(axis)),
    "Pad": lambda n, x, axis: n("Pad", x, [0, 1, 0, 2, 0, 0, 1, 0], float(axis)),
    "Pow": lambda n, x, axis: n("Pow", x, 3),
    "Celu": lambda n, x, axis: n("Celu", x, alpha=2.0),
    "Reshape": lambda n, x, axis: n("Reshape", x, [9, -1], allowzero=1),
    "Gemm": lambda n, x, axis: n("Gemm", n("Flatten", x), n.random(27, 2)),
    "MaxPool": lambda n, x, axis: n("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "Resize": lambda n, x, axis: n(
        "Resize", x, "", "", [3, 3, 6, 9], mode="linear", coordinate_transformation_mode="asymmetric"
    ),
}


@pytest.mark.parametrize("op", SPELLINGS)
@some
@given(axis=st.integers(-4, 3), target=st.sampled_from([("9.2", 13), ("8.6", 11), ("1.0", 9), ("8.2", 9)]))
def test_the_opset_goes_down_to_the_one_that_the_release_wants(op, axis, target):
    net = Net(17)
    SPELLINGS[op](net, net("Softsign", net.input(3, 3, 3, 3)), axis)
    result = tidlcheck.fix(net.model(), release=target[0], select=["lower-opset", "lower-ir-version"], config=False)
    assert result.model.opset_import[0].version == target[1]
    # Where the model would load and be silently wrong, its IR version is rightly left too new.
    assert {(skip.name, skip.kind) for skip in result.skipped} <= {("lower-ir-version", "worse")}
    onnx.checker.check_model(result.model, full_check=True)
    assert_same_results(net.model(), result.model)


def test_an_operator_that_needs_its_opset_keeps_the_next_best_and_says_why():
    net = Net(17)
    net("Resize", net.input(1, 2, 4, 4), "", np.array([1, 1, 2, 2], F), mode="linear")
    result = tidlcheck.fix(net.model(), release="8.2", config=False)
    assert result.model.opset_import[0].version == 11
    assert any(skip.name == "lower-opset" and "needs opset 11" in skip.reason for skip in result.skipped)


def test_an_early_opset_goes_up():
    net = Net(7, 3)
    net("Upsample", net.input(1, 2, 4, 4), scales=[1.0, 1.0, 2.0, 2.0], mode="nearest")
    assert cured(net, "raise-opset", "8.6").model.opset_import[0].version == 9


def test_a_rewrite_whose_result_the_release_lacks_too_is_taken_back():
    net = Net(11, 7)
    net("Softplus", second(net, (1, 2, 4, 4)))
    result = tidlcheck.fix(net.model(), release="10.0", config=False)
    assert ops(result.model) == ["Conv", "Softplus"]
    assert "does not take its result either" in result.skipped[0].reason
    assert tidlcheck.fix(net.model(), release="10.1", config=False).report.verdict == "accelerated"


@pytest.mark.parametrize(("release", "names"), [("9.2,11.2", ["9.2", "11.2"]), ("9.2,11.1", ["9.2", "11.1"])])
def test_one_model_suits_several_releases(release, names):
    net = Net(17)
    x = net("HardSwish", second(net, (1, 2, 64, 64)))
    net("GlobalAveragePool", net("Sub", net("PRelu", x, net.random(2, 1, 1)), x))
    for one, other in (names, names[::-1]):
        alone = tidlcheck.fix(net.model(), release=one, config=False).model
        assert tidlcheck.lint(alone, release=other, config=False).verdict != "accelerated"
    result = cured(net, "two-relus", release)
    assert [(report.target.release, report.verdict) for report in result.reports] == [(n, "accelerated") for n in names]
