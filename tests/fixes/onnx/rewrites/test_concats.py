from hypothesis import given
from hypothesis import strategies as st

from support.cases import axes_of, ending, few, opsets, shapes, source, spelt
from support.extremes import assert_cured
from support.models import Net


@few
@given(shapes(1, 6), st.sampled_from(["vv", "cvc", "ccvcv", "v" * 25, "vc" * 26]), opsets(), st.data())
def test_any_concat(shape, kinds, opset, data):
    net = Net(opset)
    x = source(net, shape)
    parts = [net("Mul", x, index + 2.0) if kind == "v" else net.random(*shape) for index, kind in enumerate(kinds)]
    assert_cured(ending(net, net("Concat", *parts, axis=spelt(net, data.draw(axes_of(shape)), shape, data))))


def test_empty_part_is_left_out():
    net = Net()
    x = source(net, (1, 2, 3, 3))
    assert_cured(ending(net, net("Concat", x, net.random(1, 0, 3, 3), net("Cos", x), axis=1)))


@few
@given(shapes(1, 4), opsets(), st.data())
def test_tile(shape, opset, data):
    net = Net(opset)
    repeats = [data.draw(st.integers(1, 3)) for _ in shape]
    repeats[data.draw(axes_of(shape))] = data.draw(st.sampled_from([2, 24, 25, 60]))
    assert_cured(ending(net, net("Tile", source(net, shape), repeats)), "tile-as-concat")


def test_expand_above_the_rank_limit():
    net = Net()
    x = net("Reshape", source(net, (2, 3, 4)), [1, 2, 1, 3, 1, 4, 1])
    assert_cured(ending(net, net("Reshape", net("Expand", x, [1, 2, 2, 3, 2, 4, 2]), [4, 6, 8])))
