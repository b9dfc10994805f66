"""Batches that TIDL gets wrong: both sides of each limit, and the cures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cases import few
from support.extremes import assert_cured
from support.linting import PASS, outcome
from support.models import Net

HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
LAYERS = {
    "AveragePool": lambda net, x, batch: net("AveragePool", x, **HALVING),
    "MaxPool": lambda net, x, batch: net("MaxPool", x, **HALVING),
    "GlobalAveragePool": lambda net, x, batch: net("GlobalAveragePool", x),
    "Resize by scales": lambda net, x, batch: net("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "Resize to sizes": lambda net, x, batch: net("Resize", x, "", "", [batch, 2, 8, 8], mode="linear"),
    "Conv": lambda net, x, batch: net.conv(x, 2, 3),
    "ConvTranspose": lambda net, x, batch: net("ConvTranspose", x, net.random(2, 3, 2, 2), pads=[0] * 4, **HALVING),
}


def batched(layer, batch):
    net = Net()
    net("Atan", LAYERS[layer](net, net("Sin", net.input(batch, 2, 4, 4)), batch))
    return net.model()


@pytest.mark.parametrize("flow", ["osrt", "standalone"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_batch_of_128_is_wrong(layer, flow):
    assert outcome(batched(layer, 127), flow=flow) == PASS
    assert outcome(batched(layer, 128), flow=flow) == ("wrong", {"large-batch"})


@few
@given(st.sampled_from(sorted(LAYERS)), st.integers(128, 520))
def test_a_large_batch_is_cured(layer, batch):
    assert_cured(batched(layer, batch), "batch-in-parts" if layer.startswith("Conv") else "batch-as-channels")


def shared_input(batch, perm):
    net = Net()
    x = net.input(batch, 3, 4, 4)
    return net.model(net.conv(x, 3, 3), net("Atan", net("Transpose", x, perm=perm)))


def test_a_transpose_misses_the_batch_of_an_input_that_a_conv_reads_too():
    assert outcome(shared_input(1, [1, 0, 2, 3])) == PASS
    assert outcome(shared_input(2, [0, 2, 1, 3])) == PASS
    assert outcome(shared_input(2, [1, 0, 2, 3])) == ("wrong", {"moved-input-batch"})
    assert_cured(shared_input(2, [1, 0, 2, 3]), "barrier-after-input")


def concatenation(batch):
    net = Net()
    net("Atan", net("Concat", net("Sin", net.input(batch, 3, 4, 4)), net("Cos", net.input(batch, 2, 4, 4)), axis=1))
    return net.model()


def test_a_concat_of_a_batch_is_wrong():
    assert outcome(concatenation(1)) == PASS
    assert outcome(concatenation(2)) == ("wrong", {"outer-concat"})
    assert_cured(concatenation(2), "plain-concats")


@pytest.mark.parametrize("epsilon", [1e-3, 1e-5, 1e-12])
def test_no_constant_behind_a_mean_is_too_small_to_be_lost(epsilon):
    net = Net()
    x = net("Sin", net.input(1, 8, 4, 4))
    mean = net("ReduceMean", net("Mul", x, x), axes=[1], keepdims=1)
    net("Div", x, net("Sqrt", net("Add", mean, epsilon)))
    assert outcome(net) == ("wrong", {"false-shape"})
    assert_cured(net.model(), "reshape-after-reduction")


@pytest.mark.parametrize("conv_comes_first", [False, True])
def test_a_concat_of_a_batch_is_right_beside_a_conv(conv_comes_first):
    net = Net()
    x, other = net("Sin", net.input(2, 3, 4, 4)), net("Cos", net.input(2, 2, 4, 4))
    if conv_comes_first:
        net("Concat", net("Relu", net.conv(x, 3, 3)), other, axis=1)
    else:
        net.conv(net("Tanh", net("Concat", x, other, axis=1)), 5, 3)
    assert outcome(net) == PASS
