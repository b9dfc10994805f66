"""Q/DQ graphs that TIDL cannot merge: both sides of each limit, and cures that keep every bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import few
from support.extremes import assert_cured
from support.linting import PASS, outcome
from support.models import Net, run

SCALE, ZERO = np.float32(0.05), np.uint8(128)
SHAPE = (1, 4, 8, 8)


def quantized(net, x, scale=SCALE, zero=ZERO):
    return net("QuantizeLinear", x, scale, zero)


def dequantized(net, x, scale=SCALE, zero=ZERO):
    return net("DequantizeLinear", x, scale, zero)


def pair(net, x, scale=SCALE, zero=ZERO):
    return dequantized(net, quantized(net, x, scale, zero), scale, zero)


def branch(net, x):
    return pair(net, net.conv(x, 4, 4, kernel=1))


def shared(readers, is_output=False):
    net = Net()
    x = pair(net, net.input(*SHAPE))
    outputs = [branch(net, x) for _ in range(readers)]
    return net.model(*outputs, x) if is_output else net.model(*outputs)


def assert_same_bits(model, fixed, scale):
    """On every code, every tie between two codes, and values far outside the range."""
    steps = np.arange(-256, 256) * scale / 2
    extremes = np.resize([np.inf, -np.inf, 3e38, -3e38, 0, -0.0, 1e-45], 256)
    for values in (*steps.reshape(2, -1), *(steps * 2).reshape(2, -1), extremes):
        feeds = {"x0": values.astype("float32").reshape(SHAPE)}
        for expected, actual in zip(run(model, feeds), run(fixed, feeds), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_a_dequantizer_may_be_used_twice():
    failure = ("fails", {"copied-dequantizer"})
    assert outcome(shared(2)) == outcome(shared(1, is_output=True)) == PASS
    assert outcome(shared(3)) == outcome(shared(2, is_output=True)) == failure
    assert outcome(shared(3), flow="standalone") == PASS
    assert "copied-dequantizer" not in outcome(shared(3), release="10.0")[1]


@few
@given(st.integers(3, 6), st.booleans())
def test_further_readers_get_their_own_pairs(readers, is_output):
    model = shared(readers, is_output)
    assert_same_bits(model, assert_cured(model, "spread-dequantizer", flows=["osrt"]).model, SCALE)


def test_a_weight_that_is_quantised_in_the_graph_gets_a_pair_for_each_reader():
    net = Net()
    x = pair(net, net.input(*SHAPE))
    weights = pair(net, net.random(4, 4, 1, 1), zero=np.int8(0))
    for _ in range(3):
        x = pair(net, net("Conv", x, weights, kernel_shape=[1, 1]))
    assert outcome(net, ort_optimizer="off") == ("fails", {"copied-dequantizer"})
    assert_cured(net.model(), "spread-dequantizer", flows=["osrt"], ort_optimizer="off")


@pytest.mark.parametrize("shares_codes", [False, True])
def test_equal_quantizers_on_one_tensor_become_one(shares_codes):
    net = Net()
    x = net.input(*SHAPE)
    codes = [quantized(net, x)] * 2 if shares_codes else [quantized(net, x), quantized(net, x)]
    model = net.model(*(branch(net, dequantized(net, each)) for each in codes))
    assert outcome(model, flow="standalone") == ("fails", {"unmerged-quantizer"})
    assert_same_bits(model, assert_cured(model, "share-quantizer").model, SCALE)


def test_quantizers_of_different_scales_are_not_shared():
    net = Net()
    x = net.input(*SHAPE)
    model = net.model(branch(net, pair(net, x)), branch(net, pair(net, x, scale=np.float32(0.1))))
    result = tidlcheck.fix(model)
    assert result.report.verdict == "fails"
    assert any("another scale" in skip.reason for skip in result.skipped)


def clipped(low, high, zero, scale=SCALE):
    net = Net()
    bounds = np.array([low, high], zero.dtype)
    x = net("Neg", pair(net, net.input(*SHAPE), scale, zero))
    dequantized(net, net("Clip", quantized(net, x, scale, zero), *bounds), scale, zero)
    return net.model()


def test_a_clip_of_codes_is_ignored():
    assert outcome(clipped(0, 255, np.uint8(64))) == PASS
    assert outcome(clipped(0, 127, np.uint8(64))) == ("wrong", {"quantized-clip"})


@few
@given(st.sampled_from(["uint8", "int8"]), st.floats(2**-12, 8, width=32), st.data())
def test_a_clip_of_codes_becomes_max_and_min(dtype, scale, data):
    codes = np.iinfo(dtype)
    low = data.draw(st.integers(codes.min, codes.max - 2))
    high = data.draw(st.integers(low + 1, codes.max - 1))
    zero = np.dtype(dtype).type(data.draw(st.integers(codes.min, codes.max)))
    model = clipped(low, high, zero, np.float32(scale))
    assert_same_bits(model, assert_cured(model, "clip-after-dequantizing").model, scale)


@few
@given(st.sampled_from(["uint8", "int8"]), st.floats(2**-12, 8, width=32), st.data())
def test_without_max_and_min_a_clip_of_codes_becomes_a_saturating_pair(dtype, scale, data):
    codes = np.iinfo(dtype)
    low = data.draw(st.integers(codes.min, codes.max - 2))
    high = data.draw(st.integers(low + 1, codes.max - 1))
    zero = data.draw(st.integers(codes.min, codes.max))
    net = Net()
    scale, zero = np.float32(scale), np.dtype(dtype).type(zero)
    x = quantized(net, net.input(*SHAPE), scale, zero)
    dequantized(net, net("Clip", x, *np.array([low, high], dtype)), scale, zero)
    result = assert_cured(net.model(), "extreme-by-saturation", flows=["osrt"], release="9.2")
    assert_same_bits(net.model(), result.model, scale)


def test_the_saturating_pair_keeps_its_clamp_under_symmetric_scales():
    net = Net()
    codes = quantized(net, net.conv(pair(net, net.input(*SHAPE)), 4, 4), zero=np.uint8(70))
    dequantized(net, net("Clip", codes, np.uint8(0), np.uint8(127)), zero=np.uint8(70))
    fixed = tidlcheck.fix(net.model(), release="9.2").model
    frames = 2 * net.random(1, *SHAPE)
    (on_device,) = tidlcheck.simulate(fixed, calibration=frames, data=frames, accuracy_level=0).arrays.values()
    assert on_device.max() == pytest.approx((127 - 70) * 0.05, abs=0.15)


def test_codes_may_not_cross_the_border():
    net = Net()
    branch(net, dequantized(net, net.input(*SHAPE, dtype="uint8")))
    assert outcome(net) == ("wrong", {"dropped-scale"})
    net = Net()
    codes = quantized(net, net.conv(pair(net, net.input(*SHAPE)), 4, 4))
    assert outcome(net) == ("wrong", {"dropped-scale"})
    assert outcome(net.model(codes, branch(net, dequantized(net, codes)))) == ("fails", {"unmerged-quantizer"})


def test_a_subgraph_of_quantizers_alone_fails():
    net = Net()
    x = pair(net, net.input(*SHAPE))
    net("Softsign", x)
    assert outcome(net, ort_optimizer="off") == ("fails", {"unmerged-quantizer", "unsupported-operator"})
    assert outcome(net, deny_types=["QuantizeLinear", "DequantizeLinear"])[0] == "partial"


def clamped(bounds, zero, is_input_quantized=False):
    """A Relu, or with bounds a Clip, before a Q/DQ pair."""
    net = Net()
    x = net("Neg", pair(net, net.input(*SHAPE), np.float32(0.07)))
    if is_input_quantized:
        x = pair(net, x, np.float32(0.06))
    pair(net, net("Clip", x, *bounds) if bounds else net("Relu", x), zero=zero)
    return net.model()


@pytest.mark.parametrize(
    ("bounds", "zero", "is_lost"),
    [
        ((), np.int8(0), True),
        ((), np.uint8(3), True),
        ((), np.uint8(0), False),
        ((), np.int8(-128), False),
        ((0.0, 6.0), np.uint8(0), True),
        ((0.0, 12.75), np.uint8(0), False),
    ],
)
def test_a_quantizer_replaces_the_clamp_before_it(bounds, zero, is_lost):
    assert outcome(clamped(bounds, zero)) == (("wrong", {"replaced-clamp"}) if is_lost else PASS)


@few
@given(st.sampled_from([(), (0.0, 1.03), (-2.01, 2.01)]), st.integers(-60, 60), st.booleans())
def test_a_replaced_clamp_goes_between_quantizers(bounds, zero, is_input_quantized):
    model = clamped(bounds, np.int8(zero), is_input_quantized)
    assert_same_bits(model, assert_cured(model, "clamp-between-quantizers", flows=["osrt"]).model, SCALE)


def test_a_quantizer_replaces_the_range_that_stood_for_a_relu():
    net = Net()
    pair(net, pair(net, net.conv(pair(net, net.input(*SHAPE)), 4, 4), zero=np.uint8(0)))
    assert outcome(net) == ("wrong", {"replaced-clamp"})
    assert_cured(net.model(), "barrier", flows=["osrt"])
