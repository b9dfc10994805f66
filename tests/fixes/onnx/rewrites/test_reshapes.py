import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import assert_declined, ending, few, source
from support.extremes import assert_cured
from support.models import Net, ops


@few
@given(st.lists(st.integers(1, 3), min_size=5, max_size=8), st.data())
def test_any_transpose(shape, data):
    net, size = Net(), int(np.prod(shape))
    x = net("Reshape", source(net, (1, size)), shape)
    turned = net("Transpose", x, perm=data.draw(st.permutations(range(len(shape)))))
    assert_cured(ending(net, net("Reshape", turned, [1, 1, size])))


@few
@given(st.lists(st.integers(1, 3), min_size=7, max_size=8), st.sampled_from(["Add", "Mul", "Max"]), st.data())
def test_element_wise_above_the_rank_limit(shape, op, data):
    net, size = Net(), int(np.prod(shape))
    x = net("Elu", net("Reshape", source(net, (1, size)), shape), alpha=0.5)
    other = net.random(*[size if data.draw(st.booleans()) else 1 for size in shape[-4:]])
    assert_cured(ending(net, net("Reshape", net(op, x, other), [1, size])))


def test_output_above_the_rank_limit_stands_alone():
    net = Net()
    model = ending(net, net("Reshape", source(net, (1, 12, 6)), [1, 1, 2, 3, 2, 2, 3]))
    assert_cured(model, "unsqueeze-to-rank", flows=["standalone"])


def test_inner_scalar_becomes_a_vector():
    net = Net()
    scalar = net("Exp", net("Reshape", source(net, (1, 1)), np.zeros(0, "int64")))
    assert_cured(ending(net, net("Mul", source(net, (1, 3, 4)), scalar)), "lower-rank")


def test_scalar_input_is_declined():
    net = Net()
    assert_declined(ending(net, net("Mul", source(net, (1, 3, 4)), net.input())), "lower-rank", "rank 0")


@pytest.mark.parametrize("opset", [9, 13])
def test_squeeze_without_axes(opset):
    net = Net(opset)
    assert_cured(ending(net, net("Squeeze", source(net, (1, 3, 1, 4)))), "one-reshape")


def test_flatten_after_reshape():
    net = Net()
    flat = net("Flatten", net("Reshape", source(net, (1, 2, 4, 4)), [1, 4, 8]), axis=1)
    result = assert_cured(ending(net, net("Gemm", flat, net.random(32, 3), net.random(3))), "one-reshape")
    assert ops(result.model) == ["Sin", "Reshape", "Gemm", "Atan"]


def test_batch_of_a_rank_6_input_is_not_kept():
    net = Net()
    assert_cured(ending(net, net("Reshape", source(net, (2, 2, 3, 2, 2, 3)), [24, 6])), "clear-batch-slot")


@given(st.integers(1, 2), st.integers(1, 3), st.tuples(*[st.integers(2, 3)] * 4))
def test_a_fold_of_tiles_is_a_transpose(batch, channels, sizes):
    block_h, block_w, rows, columns = sizes
    net = Net(opset=18)
    x = net("Tanh", net.input(batch, channels * block_h * block_w, rows * columns))
    net("Col2Im", x, [rows * block_h, columns * block_w], [block_h, block_w], strides=[block_h, block_w])
    assert_cured(net.model(), "fold-as-transpose")


def test_a_fold_of_overlapping_blocks_is_left():
    net = Net(opset=18)
    net("Col2Im", net.input(1, 4, 9), [4, 4], [2, 2])
    assert "overlap" in tidlcheck.fix(net.model()).skipped[0].reason
