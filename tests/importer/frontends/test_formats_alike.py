"""TIDL's merges are the same for every format, and so are the findings on them."""

import numpy as np
import pytest

from support import graphdefs, linting, tflite_models
from support.models import Net
from tidlcheck.graph import FORMATS
from tidlcheck.model_formats import MODEL_FORMATS

SHIFT = np.array([0.5, -1, 2, 0.25], "float32")


def onnx_shift_and_conv(is_padded):
    net = Net()
    shifted = net("Add", net("Tanh", net.input(1, 4, 12, 12)), SHIFT.reshape(4, 1, 1))
    net.conv(shifted, 4, 4, pads=[int(is_padded)] * 4)
    return linting.lint, net, "Conv", "Add"


def tflite_shift_and_conv(is_padded):
    net = tflite_models.Net(1, 12, 12, 4)
    (shifted,) = net.raw("ADD", [net.x, net.constant(SHIFT)], (1, 12, 12, 4), fused_activation_function="NONE")
    net.conv(shifted, (3, 3), padding="SAME" if is_padded else "VALID")
    return tflite_models.lint, net, "CONV_2D", "ADD"


def frozen_shift_and_conv(is_padded):
    net = graphdefs.Frozen()
    shifted = net("BiasAdd", net("Tanh", net.input(1, 12, 12, 4)), SHIFT)
    net.conv(shifted, 4, 4, padding="SAME" if is_padded else "VALID")
    return graphdefs.lint, net, "Conv2D", "BiasAdd"


@pytest.mark.parametrize("build", [onnx_shift_and_conv, tflite_shift_and_conv, frozen_shift_and_conv])
def test_a_shift_folded_into_a_padded_convolution(build):
    lint, padded, conv, shift = build(is_padded=True)
    (finding,) = lint(padded, flow="standalone").findings
    assert (finding.name, finding.effect, finding.op) == ("shift-before-padded-conv", "wrong", conv)
    assert f"of {shift} '" in finding.message
    assert finding.fix.name == "barrier"

    assert lint(build(is_padded=False)[1], flow="standalone").verdict == "accelerated"
    assert lint(padded, flow="standalone", pre_batchnorm_fold=0).verdict == "accelerated"
    # Mode 2 folds before a padded convolution only what reads an input.
    assert lint(padded, flow="standalone", pre_batchnorm_fold=2).verdict == "accelerated"


def tflite_pad_and(op, begin, end, kernel, stride):
    net = tflite_models.Net(1, 12, 12, 4)
    amounts = net.constant(np.array([[0, 0], [begin, end], [begin, end], [0, 0]], "int32"))
    side = 12 + begin + end
    (padded,) = net.raw("PAD", [net.op("RELU", net.x), amounts], (1, side, side, 4))
    if op == "conv":
        net.conv(padded, (kernel, kernel), (stride, stride), "VALID")
    else:
        side = (side - kernel) // stride + 1
        options = {"filter_height": kernel, "filter_width": kernel, "stride_h": stride, "stride_w": stride}
        builtin = "MAX_POOL_2D" if op == "max" else "AVERAGE_POOL_2D"
        net.raw(builtin, [padded], (1, side, side, 4), padding="VALID", fused_activation_function="NONE", **options)
    return tflite_models.lint(net, flow="standalone")


def frozen_pad_and(op, begin, end, kernel, stride):
    net = graphdefs.Frozen()
    padded = net.pad(net("Relu", net.input(1, 12, 12, 4)), begin, end)
    if op == "conv":
        net.conv(padded, 4, 4, kernel, stride, "VALID")
    else:
        net.pool("MaxPool" if op == "max" else "AvgPool", padded, kernel, stride)
    return graphdefs.lint(net)


# The verdicts are those of TI's stand-alone importer and reference kernels on the TFLite files.
@pytest.mark.parametrize("lint", [tflite_pad_and, frozen_pad_and])
@pytest.mark.parametrize(
    ("form", "verdict"),
    [
        (("conv", 1, 1, 3, 1), "accelerated"),
        (("conv", 1, 1, 3, 2), "accelerated"),
        (("conv", 0, 1, 3, 2), "accelerated"),
        (("conv", 3, 3, 7, 2), "accelerated"),
        (("max", 0, 1, 3, 2), "accelerated"),
        (("conv", 2, 2, 3, 1), "wrong"),
        (("conv", 0, 2, 5, 1), "wrong"),
        (("max", 1, 1, 3, 2), "wrong"),
        (("average", 1, 1, 3, 2), "wrong"),
    ],
    ids=str,
)
def test_the_windows_behind_a_pad(lint, form, verdict):
    report = lint(*form)
    assert report.verdict == verdict
    assert {finding.name for finding in report.findings if finding.effect == "wrong"} <= {"pad-merge"}


@pytest.mark.parametrize(("begin", "verdict"), [(0, "wrong"), (1, "accelerated")])
def test_a_pad_before_a_max_pool_on_an_odd_plane(begin, verdict):
    net = graphdefs.Frozen()
    net.pool("MaxPool", net.pad(net("Relu", net.input(1, 13, 13, 4)), begin, 1), 3, 2)
    assert graphdefs.lint(net).verdict == verdict


@pytest.mark.parametrize(("shift", "verdict"), [(0.0, "wrong"), (0.1, "accelerated")])
def test_a_relu6_behind_an_identity_is_lost_with_a_no_op(shift, verdict):
    net = graphdefs.Frozen()
    shifted = net("BiasAdd", net("Tanh", net.input(1, 8, 8, 4)), np.full(4, shift))
    net("Relu6", net("Identity", shifted))
    assert graphdefs.lint(net).verdict == verdict


def test_a_zero_bias_goes_into_the_product_before_it():
    net = graphdefs.Frozen()
    product = net("MatMul", net("Mean", net.input(1, 4, 4, 4), [1, 2]), net.weights(4, 5), transpose_b=False)
    net("Relu", net("BiasAdd", product, np.zeros(5)))
    assert graphdefs.lint(net).verdict == "accelerated"


def test_every_format_is_in_the_registry():
    assert tuple(MODEL_FORMATS) == FORMATS
