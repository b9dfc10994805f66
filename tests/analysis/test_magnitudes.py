"""Bounds from the weights behind a norm, and the Clips that they show to be idle."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tidlcheck
from support.models import Net, assert_same_results, ops, run
from tidlcheck.analysis.magnitudes import largest_magnitude
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.formats import read_model
from tidlcheck.graph import Site


def feed_forward(net, gain=1.0, seed=0, axis=-1, has_norm=True):
    """A transformer's, with its shortcut."""
    rng = np.random.default_rng(seed)
    shapes = (8, 8, (8, 16), (16, 8))
    scale, bias, first, second = (rng.uniform(-gain, gain, shape).astype("float32") for shape in shapes)
    x = net.input(1, 4, 8)
    if has_norm:
        x = net("LayerNormalization", x, scale, bias, axis=axis)
    return net("Add", x, net("MatMul", net("Relu", net("MatMul", x, first)), second))


def bound(model):
    graph = read_model(model)
    return largest_magnitude(Site(graph, graph.nodes[-1], infer_shapes(graph).types), graph.outputs[0])


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from([0.1, 1.0, 30.0]), st.sampled_from([1e-3, 1.0, 1e6]))
def test_no_value_passes_the_bound(seed, gain, size):
    net = Net()
    model = net.model(feed_forward(net, gain, seed))
    # One value far from the others is what a norm makes largest.
    x = np.random.default_rng(seed).standard_cauchy((1, 4, 8)) * size
    (result,) = run(model, {"x0": x.astype("float32")})
    assert np.abs(result).max() <= bound(model) < math.inf


@pytest.mark.parametrize("form", [{"has_norm": False}, {"axis": 1}])
def test_there_is_no_bound_without_a_norm_over_the_last_axis(form):
    net = Net()
    assert bound(net.model(feed_forward(net, **form))) == math.inf


@pytest.mark.parametrize(("gain", "is_idle"), [(1.0, True), (30.0, False)])
def test_a_clip_to_the_range_of_float16_goes_only_where_no_value_can_reach_it(gain, is_idle):
    net = Net()
    model = net.model(net("Tanh", net("Clip", feed_forward(net, gain), -65504.0, 65504.0)))
    result = tidlcheck.fix(model)
    assert ("Clip" not in ops(result.model)) is is_idle
    assert result.report.verdict == ("accelerated" if is_idle else "partial")
    assert_same_results(model, result.model)
