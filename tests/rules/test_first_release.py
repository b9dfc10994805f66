"""Release 1.0: Pads that stay, and what follows from them."""

import numpy as np
import pytest

import tidlcheck
from support.linting import PASS, lint, named, outcome
from support.models import Net, assert_same_results, ops

PATCH = """
[strict_pads]
strided_only = false
into_averages = ["onnx", "tflite", "tensorflow"]
"""


def pad(net, x, begin=1, end=None, **attrs):
    return net("Pad", x, pads=[0, 0, begin, begin, 0, 0, *[begin if end is None else end] * 2], **attrs)


def padded_conv(stride=2, begin=1, end=None, own=0, size=8, **attrs):
    net = Net(9, 4)
    net.conv(pad(net, net.input(1, 2, size, size), begin, end, **attrs), 2, 2, strides=[stride] * 2, pads=[own] * 4)
    return net


def padded_pool(op="AveragePool", begin=1):
    net = Net(9, 4)
    net(op, pad(net, net.input(1, 2, 9, 9), begin), kernel_shape=[3, 3], strides=[2, 2])
    return net


def segmenter(prelu):
    """The parts of the network of the forum thread."""
    net = Net(9, 4)
    x = net.input(1, 3, 32, 32)
    pooled = net("AveragePool", pad(net, x), kernel_shape=[3, 3], strides=[2, 2])
    x = net.batch_norm(net("Concat", net.conv(x, 3, 5, strides=[2, 2]), pooled, axis=1), 8)
    x = net("PRelu", x, net("Unsqueeze", net.random(8), axes=[1, 2])) if prelu else net("Relu", x)
    x = net.conv(x, 8, 4, 1)
    x = net("Add", *(net.conv(x, 4, 4, dilations=[d, d], pads=[d] * 4) for d in (4, 8)))
    net("ConvTranspose", x, net.random(4, 2, 2, 2), kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)
    return net.model()


LEFT = ("fails", {"leftover-pad"})


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (padded_conv(), PASS),
        (padded_conv(stride=1), LEFT),
        (padded_conv(begin=0), LEFT),
        (padded_conv(begin=2), LEFT),
        (padded_conv(end=0), PASS),
        (padded_conv(end=0, size=9), ("wrong", {"pad-merge"})),
        (padded_conv(mode="reflect"), ("wrong", {"pad-merge"})),
        (padded_conv(own=1), ("wrong", {"pad-merge"})),
        (padded_pool(), LEFT),
        (padded_pool(begin=0), LEFT),
        (padded_pool("MaxPool"), LEFT),
    ],
)
def test_which_pads_the_stock_build_merges(net, expected):
    assert outcome(net, release="1.0") == expected


def test_a_pad_whose_input_has_another_reader_stays():
    net = Net(9, 4)
    x = net.input(1, 2, 8, 8)
    strided = net.conv(pad(net, x), 2, 2, strides=[2, 2], pads=[0] * 4)
    net("Add", strided, net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    assert outcome(net, release="1.0") == LEFT
    assert outcome(net, release="8.2") == PASS


def test_the_first_pad_that_stays_keeps_the_later_ones_from_merging():
    net = Net(9, 4)
    x = net.conv(pad(net, net.input(1, 2, 8, 8)), 2, 2, pads=[0] * 4)
    net.conv(pad(net, x), 2, 2, strides=[2, 2], pads=[0] * 4)
    first, second = named(lint(net, release="1.0"), "leftover-pad")
    assert f"merging stops at the first Pad that is left, '{first.node}'" in second.message


def test_ti_s_patch_is_a_table_of_three_lines(tmp_path):
    (tmp_path / "patched.toml").write_text(PATCH)
    patched = {"release": "1.0", "rules": tmp_path / "patched.toml"}
    assert outcome(padded_conv(stride=1), **patched) == PASS
    assert not named(lint(padded_pool(), **patched), "leftover-pad")
    assert outcome(padded_pool("MaxPool"), **patched) == LEFT


def test_the_thread_s_log_with_names():
    report = lint(segmenter(prelu=False), release="01.00.00.00")
    assert (report.verdict, report.target.flow) == ("fails", "standalone")
    assert [found.op for found in report.findings if found.severity == "error"] == ["Pad"]
    assert [found.message[:19] for found in named(report, "unvalidated-dilation")] == ["its dilation is 8x8"]
    knock_ons = [(found.op, found.severity, found.cause) for found in named(report, "missing-coefficients")]
    assert knock_ons == [("BatchNormalization", "warning", "t0"), ("Conv", "warning", "t0")]
    assert not named(lint(segmenter(prelu=False), release="8.2", flow="standalone"), "missing-coefficients")


def test_an_unknown_operator_loses_the_count_too_and_a_conv_restores_it():
    net = Net(9, 4)
    net.batch_norm(net.conv(net("Softplus", net.input(1, 2, 8, 8)), 2, 2), 2)
    assert [found.op for found in named(lint(net, release="1.0"), "missing-coefficients")] == ["Conv"]


def test_an_unsqueeze_before_a_slope_is_named():
    errors = {found.op for found in lint(segmenter(prelu=True), release="1.0").findings if found.effect == "fails"}
    assert errors == {"Pad", "Unsqueeze", "PRelu"}


def test_a_flatten_behind_a_global_pool_draws_a_warning():
    net = Net(9, 4)
    net("Flatten", net("GlobalAveragePool", net.input(1, 2, 8, 8)), axis=1)
    assert [len(lint(net, release=release).findings) for release in ("1.0", "8.2")] == [1, 0]


@pytest.mark.parametrize("prelu", [False, True])
def test_the_thread_s_network_is_cured(prelu):
    result = tidlcheck.fix(segmenter(prelu), release="1.0", config=False)
    assert result.report.verdict == "accelerated"
    assert not {"Pad", "Unsqueeze", "PRelu"} & set(ops(result.model))
    assert_same_results(
        segmenter(prelu), result.model, {"x0": np.float32(np.random.default_rng(0).normal(size=(1, 3, 32, 32)))}
    )
