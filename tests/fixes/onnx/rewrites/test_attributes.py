import pytest

from support.cases import ending, source
from support.extremes import assert_cured
from support.linting import PASS, outcome
from support.models import Net


@pytest.mark.parametrize(("op", "operands"), [("Gather", [[2, 0, 1]]), ("Flatten", [])])
def test_default_axis_is_written(op, operands):
    net = Net()
    result = assert_cured(ending(net, net(op, source(net, (3, 4, 5)), *operands)), "write-defaults")
    assert [attribute.name for attribute in result.model.graph.node[1].attribute] == ["axis"]


@pytest.mark.parametrize("epsilon", [None, 0.0])
def test_bare_layer_normalization(epsilon):
    net = Net()
    model = ending(net, net("LayerNormalization", source(net, (1, 4, 6)), net.random(6), epsilon=epsilon))
    assert_cured(model, "zero-bias")


def test_empty_name_is_dropped():
    net = Net()
    assert_cured(ending(net, net("Slice", source(net, (1, 4, 6)), [1], [3], [2], "")))


def patches(kernel, then="Tanh"):
    net = Net()
    x = net.conv(net.input(1, 3, 12, 12), 3, 4, kernel, bias=False, strides=[kernel] * 2, pads=[0] * 4)
    net(then, *([x] if then == "Tanh" else [x, net.random(4, 1, 1)]))
    return net.model()


def test_a_patch_embedding_needs_a_bias_of_its_own_or_a_merged_one():
    assert outcome(patches(4)) == ("wrong", {"patch-without-bias"})
    assert outcome(patches(3)) == outcome(patches(4, "Add")) == PASS
    assert outcome(patches(4, "Mul"), ort_optimizer="off") == PASS
    # ONNX Runtime folds the Mul into the weights first, and makes no bias.
    assert outcome(patches(4, "Mul"))[0] == "wrong"
    assert_cured(patches(4), "patch-bias")
    assert_cured(patches(4, "Mul"))
