import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.extremes import assert_cured
from support.models import Net, ops
from support.spatial import OPSETS, assert_cured_inside, assert_declined, assume_windows_fit, attribute, per_axis


def pool_case(data, op, rank, **extra):
    opset = data.draw(OPSETS)
    kernel = data.draw(per_axis(st.integers(1, 9 if rank < 3 else 3), rank))
    sizes = data.draw(per_axis(st.integers(3, 20 if rank < 3 else 6), rank))
    strides = data.draw(st.just(kernel) | per_axis(st.integers(1, 5), rank))
    pads = data.draw(st.just([k // 2 for k in kernel] * 2) | per_axis(st.integers(0, 3), 2 * rank))
    pads = [min(pad, k - 1) for pad, k in zip(pads, kernel * 2, strict=True)]
    dilations = [1] * rank
    if opset >= (10 if op == "MaxPool" else 19):
        dilations = extra["dilations"] = data.draw(per_axis(st.sampled_from([1, 1, 1, 2, 3]), rank))
    assume_windows_fit(sizes, kernel, dilations, pads)
    # Runtimes disagree on the divisor of a window that overhangs the padding, and on one that starts in it.
    if opset >= 10 and op != "LpPool" and not extra.get("count_include_pad") and data.draw(st.booleans()):
        assume(all(pads[rank + axis] + strides[axis] <= kernel[axis] for axis in range(rank)))
        extra["ceil_mode"] = 1
    net = Net(opset)
    x = net.input(data.draw(st.sampled_from([1, 1, 2])), data.draw(st.sampled_from([1, 3])), *sizes)
    return net, net(op, x, kernel_shape=kernel, strides=strides, pads=pads, **extra)


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_any_max_pool(rank, data):
    assert_cured_inside(data, *pool_case(data, "MaxPool", rank))


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_any_average_pool(rank, data):
    assert_cured_inside(data, *pool_case(data, "AveragePool", rank, count_include_pad=data.draw(st.integers(0, 1))))


@given(st.data())
def test_lp_pool(data):
    assert_cured_inside(data, *pool_case(data, "LpPool", 2, p=data.draw(st.integers(1, 3))))


@pytest.mark.parametrize("kernel", [5, 9, 13])
def test_pyramid_pool_is_a_plain_chain(kernel):
    net = Net()
    net("MaxPool", net.input(1, 4, 20, 20), kernel_shape=[kernel] * 2, pads=[kernel // 2] * 4)
    assert ops(assert_cured(net.model(), "max-pool-chain").model) == ["MaxPool"] * (kernel // 2)


def test_max_pool_2x2_at_stride_1():
    net = Net()
    net("MaxPool", net.input(1, 4, 13, 13), kernel_shape=[2, 2], auto_pad="SAME_UPPER")
    assert_cured(net.model(), "max-pool-chain")


def test_padded_average_is_one_depthwise_conv():
    net = Net()
    net("AveragePool", net.input(1, 4, 9, 9), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    assert ops(assert_cured(net.model(), "average-from-supported").model) == ["Conv"]


def test_tiled_average_needs_no_arithmetic():
    net = Net()
    net("AveragePool", net.input(1, 4, 16, 16), kernel_shape=[4, 4], strides=[4, 4])
    fixed = assert_cured(net.model(), "average-from-supported").model
    assert attribute(fixed, "AveragePool", "kernel_shape") == [[2, 2], [2, 2]]


@pytest.mark.parametrize(("sizes", "pads"), [((3, 3), 1), ((4, 6), 0), ((40, 40), 0)])
def test_window_as_large_as_the_plane(sizes, pads):
    net = Net()
    net("AveragePool", net.input(1, 2, *sizes), kernel_shape=sizes, pads=[pads] * 4)
    assert_cured(net.model(), "average-from-supported")


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(1, 3, 56, 56), (2, 3, 33, 35), (1, 2, 1025), (1, 2, 2, 4, 4), (1, 1, 257, 257)])
def test_global_pools(op, shape):
    net = Net()
    net(op, net.input(*shape))
    assert_cured(net.model(), "global-pool-as-reduction")


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(p):
    net = Net()
    net("GlobalLpPool", net.input(1, 3, 5, 6), p=p)
    assert_cured(net.model(), "lp-pool-as-average")


def test_unused_indices_are_dropped():
    net = Net()
    values, _ = net("MaxPool", net.input(1, 2, 8, 8), outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    assert ops(assert_cured(net.model(values)).model) == ["MaxPool"]


def test_used_indices_are_declined():
    net = Net()
    net("MaxPool", net.input(1, 2, 8, 8), outputs=2, kernel_shape=[5, 5])
    assert_declined(net.model(), "max-pool-chain", "Indices output is used")
