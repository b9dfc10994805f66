"""Every rescaling keeps the outputs, whatever the factors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.models import Net, assert_same_results, ops, random_feeds
from support.rescalable import BLOCKS, GATED, PASSING, PINNING, C, network
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.fixes.accuracy.channels import PINNED, find_channels
from tidlcheck.fixes.accuracy.gates import find_activations, opened
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats import read_model


def channels_of(model, *, open_gates=False):
    graph = read_model(model)
    if open_gates:
        types = infer_shapes(graph).types
        activations = list(find_activations(graph, types))
        graph = opened(graph, types, activations, {one.input: 100.0 for one in activations})
    return find_channels(graph, infer_shapes(graph).types)


def rescaled(channels, seed):
    factors = np.exp(np.random.default_rng(seed).uniform(-3, 3, channels.count))
    factors[PINNED] = 1
    return backend_for("onnx").model(channels.rescaled(factors))


@given(
    st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=4),
    st.sampled_from(["conv", "gemm", "transposed gemm"]),
    st.booleans(),
    st.integers(0, 999),
)
def test_any_factors_keep_the_outputs(names, head, open_gates, seed):
    model = network(names, seed, head)
    assert_same_results(model, rescaled(channels_of(model, open_gates=open_gates), seed))


@pytest.mark.parametrize("name", PASSING | GATED)
def test_factors_pass(name):
    model = network([name])
    channels = channels_of(model, open_gates=True)
    assert "t0" in channels.variables
    assert_same_results(model, rescaled(channels, 1))


@pytest.mark.parametrize("name", GATED | PINNING)
def test_factors_do_not_pass(name):
    assert "t0" not in channels_of(network([name])).variables


@pytest.mark.parametrize("name", GATED)
@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_the_other_form_holds_far_outside_any_calibration(name, size):
    model = network([name])
    feeds = {key: values * np.float32(size) for key, values in random_feeds(model).items()}
    assert_same_results(model, rescaled(channels_of(model, open_gates=True), 2), feeds)


@pytest.mark.parametrize("name", GATED)
@pytest.mark.parametrize("optimizer", ["on", "off"])
def test_the_other_form_imports_whole(name, optimizer):
    model = rescaled(channels_of(network([name, "residual", name]), open_gates=True), 3)
    report = tidlcheck.lint(
        model, ort_optimizer=optimizer, shape_inference=True, weight_clipping=False, accuracy_level=9
    )
    assert report.verdict == "accelerated", [finding.message for finding in report.findings]


def test_an_inner_tensor_that_is_an_output_keeps_its_values():
    net = Net()
    inner = net("Relu", net.conv(net.input(1, 3, 6, 6), 3, C))
    assert channels_of(net.model(inner, net.conv(inner, C, 2))).count == 1


def test_layers_that_share_weights_get_their_own():
    net = Net()
    shared = net.constant(net.random(C, C, 1, 1))
    x = net.input(1, C, 6, 6)
    for _ in range(3):
        x = net("Conv", net("Relu", x), shared)
    model = net.model()
    result = rescaled(channels_of(model), 4)
    assert ops(result) == ops(model)
    assert len(result.graph.initializer) == 3
    assert_same_results(model, result)
