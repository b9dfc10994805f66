"""Q/DQ models: TIDL takes their ranges, and calibrates only if one is missing."""

import numpy as np
import pytest

import tidlcheck
from support.hazards import HAZARDS, SHAPE, head, quantized_stem, requantized
from support.linting import lint, named
from support.models import Net, run
from tidlcheck.quantization.results import Doubt

FRAMES = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype("float32")


def simulate(model, calibration=FRAMES, **settings):
    return tidlcheck.simulate(model, calibration, data=FRAMES, config=False, calibration_iterations=3, **settings)


@pytest.mark.parametrize("has_all_ranges", [True, False])
def test_frames_matter_only_if_a_range_is_missing(has_all_ranges):
    net = Net()
    x = quantized_stem(net)
    requantized(net, head(net, requantized(net, x) if has_all_ranges else x))
    first, second = (simulate(net.model(), frames).arrays for frames in (FRAMES, FRAMES / 4 + 1))
    assert all(np.array_equal(first[name], second[name]) for name in first) == has_all_ranges


def test_an_input_gives_up_bits_for_the_bias_behind_its_quantizer():
    """The scales are those of TI's importer."""
    net = Net()
    requantized(net, quantized_stem(net), 0.03, -128)
    assert simulate(net.model()).layers[0].scale == 32
    assert simulate(HAZARDS["outsized-bias"][0](False)).layers[0].scale == 4


@pytest.mark.parametrize(("has_no_range", "outcome"), [(True, "unknown"), (False, "usable")])
def test_an_activation_without_a_range_is_not_a_pass(has_no_range, outcome):
    assert simulate(HAZARDS["missing-range"][0](has_no_range)).outcome(min_snr=10) == outcome


def test_a_models_input_without_a_range_is_a_warning():
    net = Net()
    requantized(net, head(net, net.input(*SHAPE)))
    assert [finding.effect for finding in named(lint(net.model()), "missing-range")] == ["warning"]
    assert not simulate(net.model()).passes()


def test_a_written_out_silu_is_not_a_pass():
    net = Net()
    x = requantized(net, quantized_stem(net))
    requantized(net, net("Mul", x, requantized(net, net("Sigmoid", x), 1 / 256, -128)))
    assert [caveat.about for caveat in simulate(net.model()).caveats] == [Doubt.LAYER]


@pytest.mark.parametrize(("bias", "effects"), [(-120, []), (-125, ["warning"]), (-975, ["warning"]), (-985, ["wrong"])])
def test_a_bias_is_judged_against_the_quantizers_range(bias, effects):
    net = Net()
    requantized(net, quantized_stem(net, (0.1, -0.2, 0.3, bias)), 0.03, -128)
    assert [finding.effect for finding in named(lint(net.model()), "outsized-bias")] == effects


@pytest.mark.parametrize("bias", [-1e5, 1e5])
@pytest.mark.parametrize("has_relu", [True, False])
def test_saturated_channels_of_quantized_weights_keep_their_values(bias, has_relu):
    net = Net()
    codes = np.random.default_rng(0).integers(-127, 128, (4, 4, 1, 1)).astype("int8")
    scales = np.array([0.004, 0.002, 0.003, 0.001], "float32")
    weights = net("DequantizeLinear", codes, scales, np.zeros(4, "int8"), axis=0)
    x = requantized(net, net.input(*SHAPE), 0.03)
    x = net("Conv", x, weights, np.array([0.1, bias, 0.3, -0.2], "float32"), kernel_shape=[1, 1])
    requantized(net, net("Relu", x) if has_relu else x, 0.03, -128)
    result = tidlcheck.fix(net.model(), config=False)
    assert "saturated-channels" in [change.name for change in result.applied]
    for frame in (FRAMES[0], FRAMES[1] * 1e6):
        np.testing.assert_array_equal(run(result.model, {"x0": frame})[0], run(net.model(), {"x0": frame})[0])
