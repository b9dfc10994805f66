import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import axes_of, ending, few, opsets, shapes, source, spelt
from support.extremes import assert_cured
from support.models import Net


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@few
@given(shapes(2, 5), opsets(), st.data())
def test_softmax_family_on_any_axis(op, shape, opset, data):
    net = Net(opset)
    axis = spelt(net, data.draw(axes_of(shape)), shape, data)
    # The Relu makes ties.
    assert_cured(ending(net, net(op, net("Relu", net.input(*shape)), axis=axis)))


def test_softmax_over_a_large_map_keeps_its_dims_small():
    net = Net()
    result = assert_cured(ending(net, net("Softmax", source(net, (1, 2, 260, 260)), axis=1)), "softmax-on-inner-axis")
    assert (
        max(dim.dim_value for value in result.model.graph.value_info for dim in value.type.tensor_type.shape.dim) == 260
    )


def test_log_softmax_does_not_overflow():
    net = Net()
    net("LogSoftmax", net.input(2, 3), axis=1)
    assert_cured(net.model(), "expand-log-softmax", feeds={"x0": np.array([[1e3, -1e3, 0], [-500, -501, -900]], "f")})


@few
@given(st.sampled_from(["ArgMax", "ArgMin"]), shapes(2, 5, smallest=2), st.integers(0, 1), opsets(), st.data())
def test_arg_on_any_axis(op, shape, keepdims, opset, data):
    net = Net(opset)
    last = data.draw(st.integers(0, 1)) if opset >= 12 else None
    net(op, net("Relu", net.input(*shape)), axis=data.draw(axes_of(shape)), keepdims=keepdims, select_last_index=last)
    assert_cured(net.model())


@few
@given(shapes(3, 5, smallest=2), st.integers(0, 1), st.data())
def test_topk_on_an_outer_axis(shape, largest, data):
    net = Net()
    net("TopK", source(net, shape), [2], axis=data.draw(axes_of(shape[:-2])), largest=largest, outputs=2)
    assert_cured(net.model(), "topk-on-last-axis")


def test_unsorted_topk_is_sorted_only_on_request():
    net = Net()
    net("TopK", source(net, (1, 3, 8)), [1], sorted=0, outputs=2)
    assert [skip.needs for skip in tidlcheck.fix(net.model()).skipped if skip.name == "sorted-topk"] == ["unsafe"]
    assert_cured(net.model(), "sorted-topk", unsafe=True)


@few
@given(shapes(1, 4, smallest=2), st.integers(0, 1), st.integers(0, 1), st.data())
def test_cumsum(shape, exclusive, reverse, data):
    net = Net()
    axis = spelt(net, data.draw(axes_of(shape)), shape, data)
    total = net("CumSum", source(net, shape), axis, exclusive=exclusive, reverse=reverse)
    assert_cured(ending(net, total), "cumsum-as-matmul")
