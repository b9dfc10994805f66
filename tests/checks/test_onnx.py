"""Each numeric limit of the tables, at the last value that passes and the first that does not."""

import numpy as np
import pytest

from support.linting import PASS, lint, named, outcome, single
from support.models import Net


def conv(kernel, stride=1, shape=(1, 4, 48, 48), group=1, **attrs):
    net = Net()
    net.conv(net.input(*shape), shape[1], 4, kernel, group=group, strides=[stride] * 2, **attrs)
    return net


def wide_depthwise(pad):
    return conv(3, shape=(1, 4, 80, 80), group=4, dilations=[pad] * 2, pads=[pad] * 4)


def concat(count):
    net = Net()
    x = net("Tanh", net.input(1, 2, 4, 4))
    net("Concat", *[net("Exp", x) for _ in range(count)], axis=1)
    return net


def split(count):
    net = Net()
    net("Split", net.input(1, count, 4, 4), axis=1, outputs=count)
    return net


def summed_inputs(count):
    net = Net()
    total = net.input(1, 4)
    for _ in range(count - 1):
        total = net("Add", total, net.input(1, 4))
    return net


def many_outputs(count):
    net = Net()
    x = net.input(1, 4)
    return net.model(*[net("Tanh", x) for _ in range(count)])


def long_name(length):
    net = Net()
    net("Tanh", net.input(1, 4), name="n" * length)
    return net


def versions(opset, ir_version):
    model = single("Relu", (1, 4)).model()
    model.opset_import[0].version, model.ir_version = opset, ir_version
    return model


def chain(length):
    net = Net()
    x = net.input(1, 4)
    for _ in range(length):
        x = net("Tanh", x)
    return net


def resize(scale, mode):
    return single("Resize", (1, 2, 4, 4), "", [1.0, 1.0, scale, scale], mode=mode)


def arg_max(classes):
    net = Net()
    net("ArgMax", net.input(1, classes, 2, 2), axis=1, keepdims=1)
    return net


def deconv():
    weights = np.ones((2, 2, 2, 2), "float32")
    return single("ConvTranspose", (1, 2, 4, 4), weights, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)


SMALL = {"device": "am62a", "release": "11.2"}
LIMITS = {
    "conv kernel": (conv(7), conv(9), {}, "partial", "conv-shape"),
    "conv stride": (conv(3, 3), conv(3, 4), {}, "partial", "conv-shape"),
    "patch divides the plane": (
        conv(4, 4, pads=[0] * 4),
        conv(4, 4, (1, 4, 50, 48), pads=[0] * 4),
        {},
        "partial",
        "conv-shape",
    ),
    "depthwise kernel": (conv((1, 3), group=4), conv((3, 1), group=4), {}, "partial", "depthwise-shape"),
    "depthwise pad": (wide_depthwise(64), wide_depthwise(65), {}, "partial", "conv-padding"),
    "depthwise pad, 16 bits": (wide_depthwise(32), wide_depthwise(33), {"bits": 16}, "fails", "conv-padding"),
    "depthwise pad, small device": (wide_depthwise(32), wide_depthwise(33), SMALL, "partial", "conv-padding"),
    "depthwise pad, small, 16 bits": (
        wide_depthwise(16),
        wide_depthwise(17),
        {**SMALL, "bits": 16},
        "fails",
        "conv-padding",
    ),
    "stride 3, small device": (conv(3, 2), conv(3, 3), SMALL, "partial", "conv-shape"),
    "pad within width": (conv(7, shape=(1, 4, 8, 3)), conv(7, shape=(1, 4, 8, 2)), SMALL, "partial", "conv-padding"),
    "global pool": (
        single("GlobalAveragePool", (1, 2, 32, 32)),
        single("GlobalAveragePool", (1, 2, 25, 41)),
        {},
        "partial",
        "global-pool-size",
    ),
    "rank": (single("Relu", (2,) * 6), single("Relu", (2,) * 7), {}, "partial", "rank-limit"),
    "clip minimum": (single("Clip", (1, 4), 0.0, 1.0), single("Clip", (1, 4), 1e-3, 1.0), {}, "partial", "clip-range"),
    "clip maximum": (
        single("Clip", (1, 4), -1.0, 1e-3),
        single("Clip", (1, 4), -1.0, 0.0),
        {},
        "partial",
        "clip-range",
    ),
    "exponent": (single("Pow", (1, 4), 127.0), single("Pow", (1, 4), 128.0), {}, "wrong", "value-range"),
    "elu alpha": (single("Elu", (1, 4), alpha=127.0), single("Elu", (1, 4), alpha=128.0), {}, "wrong", "value-range"),
    "index of 8 bits": (arg_max(256), arg_max(257), {}, "wrong", "value-range"),
    "linear resize": (resize(4.0, "linear"), resize(8.0, "linear"), {}, "wrong", "resize-chain"),
    "power of two": (resize(8.0, "nearest"), resize(6.0, "nearest"), {}, "partial", "resize-form"),
    "concat inputs": (concat(24), concat(25), {}, "fails", "operand-count"),
    "split outputs": (split(16), split(17), {}, "fails", "operand-count"),
    "network inputs": (summed_inputs(32), summed_inputs(33), {}, "fails", "size-limit"),
    "network outputs": (many_outputs(128), many_outputs(129), {}, "fails", "size-limit"),
    "layers": (chain(1534), chain(1535), {"flow": "standalone"}, "fails", "size-limit"),
    "side": (conv(1, shape=(1, 4, 1, 65535)), conv(1, shape=(1, 4, 1, 65536)), {}, "unknown", "size-limit"),
    "dim": (single("Relu", (2**31 - 1,)), single("Relu", (2**31,)), {}, "fails", "size-limit"),
    "name": (long_name(511), long_name(512), {}, "fails", "unsafe-name"),
    "opset": (versions(19, 9), versions(20, 9), {}, "fails", "version-too-new"),
    "IR version": (versions(17, 9), versions(17, 10), {}, "fails", "version-too-new"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_both_sides_of_a_limit(limit):
    within, beyond, settings, verdict, name = LIMITS[limit]
    assert outcome(within, **settings) == PASS
    assert outcome(beyond, **settings) == (verdict, {name})


WARNINGS = {
    "calibration inputs": (summed_inputs(16), summed_inputs(17), {}, "size-limit"),
    "safe name": (long_name(200), long_name(201), {}, "unsafe-name"),
    "stand-alone opset": (versions(18, 8), versions(19, 8), {"flow": "standalone"}, "unvalidated-opset"),
    "subgraph nodes": (chain(864), chain(865), {}, "subgraph-split"),
    "slow matrix": (
        *(single("MatMul", (1, 2048), np.zeros((2048, n), "float32")) for n in (2048, 2049)),
        {},
        "slow-layer",
    ),
}


@pytest.mark.parametrize("limit", WARNINGS)
def test_both_sides_of_a_warning(limit):
    within, beyond, settings, name = WARNINGS[limit]
    assert not named(lint(within, **settings), name)
    report = lint(beyond, **settings)
    assert [found.severity for found in named(report, name)] == ["warning"]
    assert report.passes() and not report.passes("warning")


def test_a_message_gives_the_value_seen_and_the_limit():
    (found,) = named(lint(wide_depthwise(65)), "conv-padding")
    assert "65" in found.message and "64" in found.message


def test_sixteen_bits_widen_an_index_and_cost_small_devices_their_deconvolution():
    assert outcome(arg_max(257), bits=16) == PASS
    assert outcome(deconv(), device="am62a", release="11.2") == outcome(deconv(), bits=16) == PASS
    assert outcome(deconv(), device="am62a", release="11.2", bits=16) == ("partial", {"deconv-shape"})


def test_what_was_only_read_in_the_source_is_called_likely():
    (found,) = named(lint(arg_max(257)), "value-range")
    assert found.evidence == "source" and "likely" in found.message
