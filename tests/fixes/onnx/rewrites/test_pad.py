import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.extremes import assert_cured
from support.models import Net, ops
from support.spatial import OPSETS, assert_cured_inside, assert_declined, needs_opset_19

SHAPES = st.lists(st.integers(3, 5), min_size=1, max_size=4).flatmap(lambda dims: st.sampled_from([dims, [1, *dims]]))


def pad(net, x, pads, mode="constant", value=0.0):
    if net.opset < 11:
        return net("Pad", x, pads=pads, mode=mode, value=value)
    return net("Pad", x, pads, value, mode=mode)


@given(st.data(), SHAPES, OPSETS, st.sampled_from([0.0, -1.5]))
def test_constant_on_any_axes(data, shape, opset, value):
    pads = [data.draw(st.sampled_from([0, 0, 1, 2, -1 if size > 1 else 0])) for size in shape * 2]
    net = Net(opset)
    assert_cured_inside(data, net, pad(net, net.input(*shape), pads, value=value))


@given(st.data(), SHAPES, OPSETS, st.sampled_from(["reflect", "edge"]))
def test_copies_on_any_axes(data, shape, opset, mode):
    pads = [data.draw(st.sampled_from([0, 1, 2] if size > 1 else [0])) for size in shape * 2]
    net = Net(opset)
    assert_cured_inside(data, net, pad(net, net.input(*shape), pads, mode))


@needs_opset_19
def test_wrap():
    net = Net(19, ir_version=9)
    pad(net, net.input(1, 3, 5, 6), [0, 0, 2, 1, 0, 0, 1, 3], "wrap")
    assert_cured(net.model())


@pytest.mark.parametrize("mode", ["reflect", "edge"])
def test_wide_border_takes_few_nodes(mode):
    net = Net()
    pad(net, net.input(1, 2, 300), [0, 0, 128, 0, 0, 128], mode)
    assert len(ops(assert_cured(net.model(), "pad-from-supported").model)) < 16


def test_channels_at_the_end_are_one_concat():
    net = Net()
    pad(net, net.input(1, 4, 6, 6), [0, 0, 0, 0, 0, 12, 0, 0])
    assert ops(assert_cured(net.model(), "pad-from-supported").model) == ["Concat"]


def test_only_cropping():
    net = Net()
    pad(net, net.input(1, 4, 6, 6), [0, 0, -1, -2, 0, 0, -1, -1])
    assert set(ops(assert_cured(net.model(), "pad-from-supported").model)) == {"Slice"}


def test_reflection_before_a_conv():
    net = Net()
    net.conv(pad(net, net.input(1, 3, 8, 8), [0, 0, 1, 1] * 2, "reflect"), 3, 4, pads=[0] * 4)
    assert_cured(net.model(), "pad-from-supported")


def test_integers_are_declined():
    net = Net()
    net("Pad", net.input(1, 2, 4, 4, dtype="int32"), [0, 1, 0, 0] * 2)
    assert_declined(net.model(), "pad-from-supported", "float32")
