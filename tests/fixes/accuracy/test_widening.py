"""Lists of 16-bit layers that TIDL's kernels can run."""

import dataclasses

import pytest

from support.models import Net
from tidlcheck.fixes.accuracy.losses import Loss
from tidlcheck.fixes.accuracy.widening import widenings
from tidlcheck.formats import read_model
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.precision import widths
from tidlcheck.quantization.simulator import Simulator

POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}


def plans(op, attributes, budget):
    """Only the layer in the middle loses anything."""
    net = Net()
    middle = net(op, net.conv(net.input(1, 4, 8, 8), 4, 4), **attributes)
    simulator = Simulator(read_model(net.model(net.conv(middle, 4, 4))), checked_settings({"config": False}).profile)
    (subgraph,) = simulator.program.subgraphs
    losses = {layer: Loss(arithmetic=float(layer.output == middle)) for layer in subgraph.layers}
    for plan in widenings([subgraph], losses, simulator.scheme, budget):
        scheme = dataclasses.replace(simulator.scheme, outputs_16bit=plan.outputs, params_16bit=plan.params)
        yield {layer.output: width.output for layer, width in widths(subgraph, scheme).items()}


@pytest.mark.parametrize(("op", "attributes"), [("AveragePool", POOL), ("MaxPool", POOL), ("Exp", {})])
def test_pools_and_tables_have_one_width_on_both_sides(op, attributes):
    (bits,) = plans(op, attributes, budget=1.0)
    assert bits["t0"] == bits["t1"] == 16
    assert not list(plans(op, attributes, budget=0.99))


def test_a_hard_swish_that_could_wrap_round_stays_at_8_bits():
    assert not list(plans("HardSwish", {}, budget=1.0))
