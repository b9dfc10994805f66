"""Inputs of a subgraph that TIDL mixes up, or cannot read."""

import pytest

from support.linting import lint
from support.models import Net

SHAPE = (1, 4, 8, 8)


def errors(model, **settings):
    return {found.name for found in lint(model, **settings).findings if found.effect in ("fails", "wrong")}


def test_inputs_are_mixed_up_only_between_subgraphs_that_are_calibrated():
    net = Net()
    x = net.input(*SHAPE)
    net("Add", net("Round", net("Tanh", x)), x)
    assert errors(net) == {"shared-input"}
    assert not errors(net, deny_nodes=["Tanh_0"])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_integer_input_may_only_be_indices(dtype):
    for is_doubled in (False, True):
        net = Net()
        table = net("Tanh", net.input(8, 16))
        indices = net.input(5, dtype=dtype)
        net("Gather", table, net("Add", indices, indices) if is_doubled else indices, axis=0)
        assert ("integer-input" in errors(net)) == is_doubled


def test_inputs_that_only_change_places_are_unknown():
    net = Net()
    x, y = net.input(*SHAPE), net.input(*SHAPE)
    rounded = net("Round", net("Add", x, y))
    net("Mul", y, rounded)
    assert [found.effect for found in lint(net).findings if found.name == "shared-input"] == ["unknown"]
