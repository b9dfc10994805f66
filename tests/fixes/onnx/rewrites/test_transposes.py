from support.cases import ending, source
from support.extremes import assert_cured
from support.models import Net, ops


def channels_last(net, x):
    return net("Transpose", x, perm=[0, 2, 3, 1])


def channels_first(net, x):
    return net("Transpose", x, perm=[0, 3, 1, 2])


def test_pairs_cancel_across_element_wise_nodes():
    net = Net()
    left, right = (channels_last(net, source(net, (1, 3, 4, 5))) for _ in range(2))
    total = net("Clip", net("Add", net("Mul", left, net.random(3)), right), -1.0, 1.0)
    joined = net("Concat", total, left, net.random(1, 4, 5, 2), axis=-1)
    result = assert_cured(ending(net, channels_first(net, joined), channels_first(net, total)), "cancel-transposes")
    assert "Transpose" not in ops(result.model)


def test_pair_that_makes_an_output():
    net = Net()
    channels_first(net, channels_last(net, source(net, (1, 3, 4, 5))))
    assert ops(assert_cured(net.model()).model) == ["Sin"]


def test_pair_stays_where_the_other_layout_is_needed():
    net = Net()
    inner = net("Relu", channels_last(net, source(net, (1, 3, 4, 5))))
    model = net.model(net("Atan", channels_first(net, inner)), inner)
    assert ops(assert_cured(model).model) == ops(model)
