import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.extremes import assert_cured
from support.models import Net, ops
from support.spatial import OPSETS, assert_cured_inside, assert_declined


def reduce(net, op, x, axes, keepdims=1):
    if axes is None or net.opset < (13 if op == "ReduceSum" else 18):
        return net(op, x, axes=axes, keepdims=keepdims)
    return net(op, x, axes, keepdims=keepdims)


def reduction_case(data, op, prepare=lambda net, x: x):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 5]), min_size=1, max_size=5))
    axes = data.draw(st.none() | st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    net = Net(data.draw(OPSETS))
    if axes and net.opset >= 11 and data.draw(st.booleans()):
        axes = [axis - len(shape) for axis in axes]
    # A result of rank 0 has a finding of its own.
    keepdims = data.draw(st.sampled_from([None, 1, 0] if axes and len(axes) < len(shape) else [None, 1]))
    return net, reduce(net, op, prepare(net, net.input(*shape)), axes, keepdims)


@given(st.data(), st.sampled_from(["ReduceSum", "ReduceMean"]))
def test_sums_over_any_axes(data, op):
    assert_cured_inside(data, *reduction_case(data, op))


@given(st.data(), st.sampled_from(["ReduceMax", "ReduceMin"]))
def test_extremes_over_any_axes(data, op):
    assert_cured_inside(data, *reduction_case(data, op))


@given(st.data(), st.sampled_from(["ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp"]))
def test_compound_reductions(data, op):
    assert_cured_inside(data, *reduction_case(data, op))


@given(st.data(), st.sampled_from(["ReduceLogSum", "ReduceProd"]))
def test_reductions_of_values_near_one(data, op):
    assert_cured_inside(data, *reduction_case(data, op, lambda net, x: net("Exp", net("Mul", x, 0.02))))


def test_log_sum_exp_does_not_overflow():
    net = Net()
    reduce(net, "ReduceLogSumExp", net.input(1, 2, 4), [2])
    assert_cured(net.model(), feeds={"x0": np.linspace(200, 900, 8, dtype="float32").reshape(1, 2, 4)})


def test_mean_over_the_plane_is_a_global_pool():
    net = Net()
    reduce(net, "ReduceMean", net.input(1, 8, 7, 7), [2, 3], keepdims=0)
    assert ops(assert_cured(net.model(), "reduce-from-supported").model) == ["GlobalAveragePool", "Reshape"]


def test_lone_column():
    net = Net()
    reduce(net, "ReduceMean", net.input(1, 8, 1, 1), [1])
    assert_cured(net.model(), "reduce-from-supported")


@pytest.mark.parametrize("opset", [11, 18])
def test_mean_of_a_mean(opset):
    net = Net(opset)
    reduce(net, "ReduceMean", reduce(net, "ReduceMean", net.input(1, 4, 6, 5), [3]), [2])
    assert_cured(net.model(), "reshape-after-reduction")


def test_conv_after_an_expand():
    net = Net()
    net.conv(net("Expand", net.input(1, 1, 6, 6), [1, 4, 6, 6]), 4, 2)
    assert_cured(net.model(), "reshape-after-reduction")


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax"])
def test_stack_is_never_built(op):
    net = Net()
    stack = net("Concat", *(net("Unsqueeze", net.input(1, 3, 4, 4), [0]) for _ in range(3)), axis=0)
    reduce(net, op, stack, [0], keepdims=0)
    assert set(ops(assert_cured(net.model(), "stack-as-pairs").model)) <= {"Add", "Max", "Mul"}


def test_integers_are_declined():
    net = Net()
    reduce(net, "ReduceMax", net.input(1, 3, 4, 4, dtype="int32"), [2, 3])
    assert_declined(net.model(), "reduce-from-supported", "float32")
