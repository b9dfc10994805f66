"""The factors are fitted to TIDL's integers: its multiplier of the biases, and the range of an output."""

import numpy as np
import pytest

from support.models import Net, assert_same_results
from support.simulating import SHAPE, frames
from tidlcheck.fixes.accuracy.correction import corrected
from tidlcheck.fixes.accuracy.rescaling import Rescaler
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.formats import read_model
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.layers import Kind
from tidlcheck.quantization.simulator import Simulator

SWITCHES = dict.fromkeys(("activation_clipping", "weight_clipping", "bias_calibration"), False)
PLAIN = checked_settings({"config": False, "accuracy_level": 9, "calibration_iterations": 1, **SWITCHES}).profile


def calibrated(graph, stack):
    simulator = Simulator(graph, PLAIN)
    return simulator, simulator.calibrate(simulator.run_in_float([{"image": frame} for frame in stack]))


def rescaled(model, stack):
    rescaler = Rescaler(read_model(model), PLAIN, AnalysisCache(PLAIN), [{"image": frame} for frame in stack])
    graph = rescaler.rescaled(rescaler.simulator.scheme)
    assert_same_results(model, backend_for("onnx").model(graph))
    return graph


def first_layer_bias_gain(graph, stack):
    """What the kernel adds for the largest bias, over what it should add."""
    fixed = next(one for one in calibrated(graph, stack)[1].layers() if one.layer.kind is Kind.CONVOLUTION)
    wanted = fixed.layer.parameters.bias * fixed.weight_scale * fixed.inputs[0].scale
    return fixed.bias.min() / wanted.min()


@pytest.mark.parametrize("seed", range(4))
def test_biases_keep_their_size(seed):
    net, stack = Net(seed=seed), np.clip(frames(4) * 2, -3.9, 3.9)
    weights, bias = net.random(16, 3, 1, 1), net.random(16) / 8
    weights[0, 0], bias[1] = 1, -7.9 / 32
    x = net("Relu", net("Conv", net.input(*SHAPE, name="image"), weights, bias))
    model = net.model(net.conv(x, 16, 4, 1))
    assert first_layer_bias_gain(read_model(model), stack) < 0.9
    assert first_layer_bias_gain(rescaled(model, stack), stack) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_an_output_whose_level_varies_gets_the_widest_range(seed):
    net = Net(seed=seed)
    x = net("Relu", net.conv(net.input(*SHAPE, name="image"), 3, 16, 1, bias=False))
    model = net.model(net.conv(x, 16, 4, 1, bias=False))
    stack = frames(8) * np.float32([1, 1, 1, 1, 1, 1, 4, 4]).reshape(-1, 1, 1, 1, 1)
    *_, output = calibrated(rescaled(model, stack), stack)[1].layers()
    assert output.range.magnitude * output.format.scale < 0.62 * output.format.limit


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_unsafe_correction_cancels_the_offsets_of_a_gemm(is_transposed):
    net, stack = Net(), frames(8) / 8 + 2
    x = net("Flatten", net("MaxPool", net.input(*SHAPE, name="image"), kernel_shape=[3, 3], strides=[3, 3]))
    weights = net.random(48, 6) / 16
    weights[0, 0] = 1
    model = net.model(net("Gemm", x, weights.T if is_transposed else weights, net.random(6), transB=int(is_transposed)))
    feeds = [{"image": frame} for frame in stack]
    simulator, network = calibrated(read_model(model), stack)
    (reference,) = simulator.reference(feeds).values()
    graph, count = corrected(simulator, network, feeds)

    def offset(network):
        results = np.stack([next(iter(network.run(feed).values())) for feed in feeds])
        return np.abs((results - reference).mean(axis=0)).mean()

    assert count == 1
    assert offset(calibrated(graph, stack)[1]) < offset(network) / 2
