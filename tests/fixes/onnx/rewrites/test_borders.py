"""Tensors that TI's execution provider lists wrongly at a subgraph's border."""

import pytest

import tidlcheck
from support.linting import lint
from support.models import Net, assert_same_results

SHAPE = (1, 4, 8, 8)


def errors(model, **settings):
    return {found.name for found in lint(model, **settings).findings if found.effect in ("fails", "wrong")}


def assert_copied(model):
    result = tidlcheck.fix(model, select=["copy-outputs", "write-shapes"])
    assert "copy-outputs" in {change.name for change in result.applied}
    assert not errors(result.model)
    assert_same_results(model, result.model)


@pytest.mark.parametrize("is_read_inside", [False, True])
def test_an_output_that_the_cpu_reads_becomes_a_copy(is_read_inside):
    net = Net()
    x = net.conv(net.input(*SHAPE), 4, 4)
    outputs = [x, net("Tanh", x)] if is_read_inside else [x]
    model = net.model(*outputs, net("Round", x))
    assert errors(model) == {"repeated-output"}
    assert_copied(model)


def test_a_half_that_is_read_on_both_sides_of_the_border_is_copied():
    net = Net()
    first, second = net("Split", net.conv(net.input(*SHAPE), 4, 4), outputs=2, axis=1)
    model = net.model(second, net("Tanh", first), net("Round", first))
    assert errors(model) == {"unlisted-output"}
    assert_copied(model)
