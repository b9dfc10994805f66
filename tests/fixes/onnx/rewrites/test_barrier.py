from support.cases import ending, source
from support.extremes import assert_cured
from support.models import Net, ops


def test_normalised_input_is_kept_apart_from_a_padded_conv():
    net = Net()
    net.conv(net("Sub", net.input(1, 3, 8, 8), 0.5), 3, 4)
    assert ops(assert_cured(net.model(), "barrier").model) == ["Sub", "LeakyRelu", "Conv"]


def test_relu_after_silu_is_replaced_without_a_further_layer():
    net = Net()
    x = source(net, (1, 3, 8, 8))
    model = ending(net, net("Relu", net("Mul", x, net("Sigmoid", x))))
    assert ops(assert_cured(model, "barrier").model) == ["Sin", "Sigmoid", "Mul", "LeakyRelu", "Atan"]


def test_clip_is_kept_apart_from_a_matmul():
    net = Net()
    assert_cured(ending(net, net("Clip", net("MatMul", source(net, (1, 4, 5)), net.random(5, 3)), 0.0, 6.0)), "barrier")


def test_glu_is_not_taken_for_silu():
    net = Net()
    left, right = net("Split", source(net, (1, 4, 3, 3)), axis=1, outputs=2)
    assert_cured(ending(net, net("Mul", left, net("Sigmoid", right))), "barrier")
