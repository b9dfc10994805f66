import pytest

from support.cases import ending, source
from support.extremes import assert_cured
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
