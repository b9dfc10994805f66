"""Faults that the corpus does not hold, each beside its near miss. TI's importer confirmed both sides of each."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.fixing import assert_cured
from support.linting import PASS, lint, named, outcome
from support.models import Net, assert_same_results


def start(*shape):
    net = Net()
    return net, net("Tanh", net.input(*shape))


def dead_node(triggers):
    net, x = start(1, 2, 4, 4)
    kept, other = net("Exp", x), net("Relu", x)
    return net.model(kept) if triggers else net.model(kept, other)


def shared_transpose(triggers):
    net, x = start(1, 4, 4, 4)
    first = net("Transpose", x, perm=[0, 2, 3, 1])
    return net.model(net("Add", first if triggers else x, net("Transpose", first, perm=[0, 1, 3, 2])))


def shared_squeeze(triggers):
    net, x = start(1, 2, 1, 4)
    return net.model(net("Exp", net("Squeeze", x, [0 if triggers else 2])), net("Neg", x))


def shared_flatten(triggers):
    net, x = start(1, 6) if triggers else start(1, 2, 3)
    return net.model(net("Flatten", x, axis=1), net("Neg", x))


def reader_of_split(read):
    def build(triggers):
        net, x = start(1, 8, 4, 4)
        halves = net("Split", x, axis=1, outputs=2)
        return net.model(read(net, halves[triggers]), net("Exp", halves[not triggers]))

    return build


def constant_first_gemm(rows):
    def build(triggers):
        net, x = start(6, 5) if triggers else start(rows, 6)
        operands = (net.random(rows, 6), x) if triggers else (x, net.random(6, 5))
        return net.model(net("Tanh", net("Gemm", *operands)))

    return build


def batch_slot(triggers):
    net = Net()
    x = net.input(*((2, 2, 3, 2, 2, 3) if triggers else (1, 4, 3, 2, 2, 3)))
    return net.model(net("Tanh", net("Reshape", x, [24, 6])))


def two_crops(triggers):
    net, x = start(1, 2, 6, 6)
    top = net("Exp", net("Pad", x, [0, 0, -1, 0, 0, 0, 1, 0]))
    return net.model(net("Pad", top, [0, 0, 0, -1, 0, 0, 0, 1] if triggers else [0, 0, -2, 0, 0, 0, 0, 1]))


def column_softmax(triggers):
    net, x = start(3, 2)
    return net.model(net("Softmax", net("Reshape", x, [1, 6, 1] if triggers else [1, 3, 2]), axis=-2))


def growing_strided_conv(triggers):
    net, x = start(1, 2, 3, 2)
    return net.model(net.conv(x, 2, 3, 2, strides=[2, 2], pads=[3 if triggers else 1] * 4))


def growing_2x2_conv(triggers):
    net, x = start(1, 2, 6, 5)
    return net.model(net.conv(x, 2, 3, 2, pads=[2, 1, 2, 1] if triggers else [1, 0, 1, 0]))


def pad_before_2x2_conv(triggers):
    net, x = start(1, 2, 6, 5)
    padded = net("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    return net.model(net.conv(padded, 2, 3, 2 if triggers else 3, pads=[0] * 4))


def lone_concat(triggers):
    net = Net()
    joined = net("Concat", net.input(1, 2, 4, 4), net.input(1, 2, 4, 4), axis=1)
    return net.model(joined if triggers else net("Tanh", joined))


def batched_blocks(triggers):
    net, x = start(2 if triggers else 1, 4, 4, 6)
    return net.model(net("DepthToSpace", net.conv(x, 4, 4), blocksize=2))


def average_with_end_pads(triggers):
    net, x = start(1, 2, 5, 6)
    return net.model(net("AveragePool", x, kernel_shape=[3, 3], pads=[0, 0, 1, 1], count_include_pad=int(not triggers)))


def sum_of_one(triggers):
    net, x = start(20)
    rows = net("Reshape", x, [1, 4, 5, 1] if triggers else [1, 2, 5, 2])
    return net.model(net("Exp", net("ReduceSum", rows, [3], keepdims=1)))


def resize_on_axes(triggers):
    net = Net(opset=18)
    return net.model(net("Resize", net.input(1, 2, 4, 4), "", [2.0, 2.0], axes=[-2, -1] if triggers else [2, 3]))


def weighted_sum(triggers):
    net, x = start(1, 2, 5, 5)
    total = net("MatMul", net("Mul", x, net.random(5, 5)), np.full((5, 1), 1 if triggers else 0.5, "float32"))
    return net.model(total, net("Exp", x))


def deconvolution(kernel, stride, wrong_pads, right_pads, extra):
    def build(triggers):
        net, x = start(1, 2, 4, 5)
        attrs = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "output_padding": [extra] * 2}
        pads = wrong_pads if triggers else right_pads
        return net.model(net("ConvTranspose", x, net.random(2, 3, kernel, kernel), pads=pads, **attrs))

    return build


ONES = np.ones(4, "float32")
FAULTS = {
    "dead node": (dead_node, "osrt", "fails", "dead-node"),
    "shared transpose": (shared_transpose, "osrt", "wrong", "shared-transpose"),
    "shared squeeze": (shared_squeeze, "osrt", "fails", "shared-reshape"),
    "shared flatten": (shared_flatten, "standalone", "fails", "shared-reshape"),
    "mean of a split": (
        reader_of_split(lambda net, x: net("ReduceMean", x, axes=[1], keepdims=1)),
        "osrt",
        "wrong",
        "split-output",
    ),
    "instance norm of a split": (
        reader_of_split(lambda net, x: net("InstanceNormalization", x, ONES, 0 * ONES)),
        "osrt",
        "wrong",
        "split-output",
    ),
    "gather of a split": (
        reader_of_split(lambda net, x: net("Gather", x, [0, 2, 1], axis=1)),
        "standalone",
        "wrong",
        "split-output",
    ),
    "constant row times x": (constant_first_gemm(1), "osrt", "fails", "matmul-form"),
    "constant matrix times x": (constant_first_gemm(4), "osrt", "wrong", "matmul-form"),
    "batch slot": (batch_slot, "standalone", "wrong", "batch-slot-reshape"),
    "two crops": (two_crops, "osrt", "wrong", "carried-over-crop"),
    "softmax of a column": (column_softmax, "osrt", "wrong", "column-as-row"),
    "growing strided conv": (growing_strided_conv, "osrt", "wrong", "shifted-window"),
    "growing 2x2 conv": (growing_2x2_conv, "osrt", "unknown", "overrun-conv"),
    "pad before a 2x2 conv": (pad_before_2x2_conv, "osrt", "unknown", "overrun-conv"),
    "batched blocks": (batched_blocks, "standalone", "wrong", "batched-blocks"),
    "average with end pads": (average_with_end_pads, "osrt", "wrong", "average-divisor"),
    "sum of one": (sum_of_one, "osrt", "wrong", "column-as-row"),
    "resize on axes": (resize_on_axes, "osrt", "fails", "unloadable-attribute"),
    "weighted sum": (weighted_sum, "osrt", "wrong", "shared-weighted-sum"),
    "widened deconv": (deconvolution(3, 2, [1, 1, 1, 0], [0, 1, 1, 1], 1), "osrt", "wrong", "deconv-result"),
    "cropped deconv": (deconvolution(3, 2, [2, 2, 1, 1], [1, 1, 2, 2], 0), "osrt", "wrong", "deconv-result"),
    "end-heavy deconv": (deconvolution(5, 4, [0, 0, 1, 1], [1, 1, 0, 0], 0), "osrt", "wrong", "deconv-result"),
    "lone concat": (lone_concat, "osrt", "fails", "pattern-crash"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_trigger_is_stopped_and_its_near_miss_passes(fault):
    build, flow, verdict, name = FAULTS[fault]
    assert outcome(build(True), flow=flow) == (verdict, {name})
    assert outcome(build(False), flow=flow) == PASS


@pytest.mark.parametrize("fault", FAULTS)
def test_fix_cures_the_trigger(fault):
    if fault == "resize on axes" and onnxruntime.__version__.startswith("1.15."):
        pytest.skip("this runtime crashes on the original, which is the fault")
    assert_cured(FAULTS[fault][0](True))


@given(
    st.sampled_from(["DCR", "CRD", None]), st.integers(2, 3), st.integers(2, 3), st.integers(1, 2), st.integers(1, 3)
)
def test_blocks_on_a_batch_become_transposes(mode, batch, side, channels, height):
    net, x = start(batch, 2, height * side, 2 * side)
    x = net.conv(x, 2, channels * side * side)
    model = net.model(net("DepthToSpace" if mode else "SpaceToDepth", x, blocksize=side, mode=mode))
    assert_cured(model, "blocks-as-transpose", flows=["standalone"])


@given(st.sampled_from(["ReduceMean", "ReduceMax"]), st.integers(0, 1), st.integers(2, 5))
def test_an_empty_attribute_is_dropped(op, keepdims, side):
    net, x = start(1, 2, side, 3)
    net("Add", x, net(op, x, keepdims=keepdims))
    net.nodes[-2].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    assert named(lint(net), "unloadable-attribute")
    result = tidlcheck.fix(net.model(), select=["drop-empty-attributes"])
    assert not named(result.report, "unloadable-attribute")
    del net.nodes[-2].attribute[-1]
    assert_same_results(net.model(), result.model)


def test_a_concat_on_a_batch_is_a_warning_that_fix_cures():
    for batch in (1, 2):
        net, x = start(batch, 2, 4, 4)
        net("Concat", x, net("Exp", x), axis=1)
        assert len(named(lint(net), "outer-concat")) == batch - 1
    assert not assert_cured(net.model(), "plain-concats").report.findings


def test_a_product_that_only_slices_read_is_a_warning():
    for with_bias in (False, True):
        net, x = start(1, 4, 6)
        product = net("MatMul", x, net.random(6, 8))
        net("Split", net("Add", product, net.random(8)) if with_bias else product, axis=2, outputs=2)
        report = lint(net)
        assert report.verdict == "accelerated"
        assert len(named(report, "sliced-matmul")) == (not with_bias)


def test_a_fault_on_which_no_value_depends_is_only_a_warning():
    for before, verdict in (("Relu", "accelerated"), ("Tanh", "wrong")):
        net = Net()
        net("PRelu", net(before, net.input(1, 2, 3, 8)), net.random(8))
        report = lint(net, flow="standalone")
        assert report.verdict == verdict and named(report, "prelu-first-slope")


def test_a_growing_2x2_conv_passes_at_16_bits():
    assert outcome(growing_2x2_conv(True), bits=16) == PASS
