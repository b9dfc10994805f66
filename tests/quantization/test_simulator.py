"""Whole models: options, mixed precision, the CPU between subgraphs, and what is not known."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import tidlcheck
from support.models import Net
from tidlcheck import ModelError, SettingsError
from tidlcheck.formats import read_model
from tidlcheck.quantization import calibration, execution
from tidlcheck.quantization.results import Doubt
from tidlcheck.quantization.simulator import Simulator
from tidlcheck.quantization.statistics import channel_means
from tidlcheck.target.settings import load_settings

SHAPE = (1, 4, 12, 12)
FRAMES = np.random.default_rng(0).uniform(-2, 2, (6, *SHAPE)).astype(np.float32)


def simulate(net, *outputs, **settings):
    settings = {"calibration_iterations": 1, **settings}
    return tidlcheck.simulate(net.model(*outputs), FRAMES[:4], FRAMES[4:], config=False, **settings)


def simulator(net, **settings):
    return Simulator(read_model(net.model()), load_settings(False, **settings).profile)


def as_frames(arrays):
    return [{"x0": array} for array in arrays]


def layers(run):
    return {layer.name: layer for layer in run.layers}


def chain(activation="Relu"):
    net = Net()
    net.conv(net(activation, net.conv(net.input(*SHAPE), 4, 8)), 8, 4)
    return net


def residual():
    """t0 is read by a branch and by the sum."""
    net = Net()
    trunk = net.conv(net.input(*SHAPE), 4, 4)
    net.conv(net("Add", trunk, net.conv(trunk, 4, 4)), 4, 4)
    return net


def test_16_bits_lose_less_than_8():
    narrow, wide = (simulate(chain(), bits=bits, accuracy_level=2) for bits in (8, 16))
    assert 25 < narrow.snr < 45 < wide.snr
    assert (narrow.share_16bit, wide.share_16bit) == (0, 1)
    assert narrow.arrays["t2"].shape == (2, *SHAPE)
    assert narrow.passes()


def test_without_options_it_assumes_those_of_config():
    osrt, standalone = (simulator(chain(), flow=flow).scheme for flow in ("osrt", "standalone"))
    assert (osrt.passes, osrt.calibrates_biases, osrt.clips_weights, osrt.clips_activations) == (50, True, True, True)
    assert (standalone.passes, standalone.calibrates_biases, standalone.guards_biases) == (1, False, True)


def test_level_2_takes_the_true_extremes():
    mean, extremes = (layers(simulate(chain(), accuracy_level=level))["t1"].range for level in (0, 2))
    assert mean.high < extremes.high


def test_scale_type_1_gives_powers_of_two():
    scales = [layer.scale for layer in simulate(chain(), quantization_scale_type=1).layers]
    assert all(np.log2(scale).is_integer() for scale in scales)


def uneven_depthwise():
    net = Net()
    filters = net.random(4, 1, 3, 3) * np.array([1, 1, 1, 300], np.float32).reshape(4, 1, 1, 1) / 300
    net("Conv", net.input(*SHAPE), filters, group=4, kernel_shape=[3, 3], pads=[1] * 4)
    return net


@pytest.mark.parametrize(
    "settings",
    [{"device": "am68a", "quantization_scale_type": 4}, {"accuracy_level": 9, "channel_wise_quantization": True}],
)
def test_a_weight_scale_for_each_channel_keeps_the_small_filters(settings):
    common, own = (layers(simulate(uneven_depthwise(), **chosen))["t0"] for chosen in ({}, settings))
    assert own.facts.weight_snr > common.facts.weight_snr + 1


def test_scale_type_4_gives_a_zero_point_only_where_every_consumer_takes_one():
    by_name = layers(simulate(chain("HardSwish"), device="am68a", quantization_scale_type=4))
    assert by_name["t1"].zero_point < -100
    assert by_name["t2"].zero_point == 0


def test_the_later_devices_keep_a_scalar_factor_exact():
    net = Net()
    net("Mul", net.input(*SHAPE), 3.0)
    first, later = (
        layers(simulate(net, device=device, release="11.2"))["t0"].facts.weight_snr for device in ("tda4vm", "am62a")
    )
    assert first < 45 < 100 < later


@pytest.mark.parametrize("scale_type", [3, 4])
def test_scale_types_that_the_target_cannot_calibrate_are_refused(scale_type):
    with pytest.raises(SettingsError, match=f"quantization_scale_type {scale_type}"):
        simulate(chain(), quantization_scale_type=scale_type)


def test_a_16_bit_output_makes_its_consumer_compute_at_16_bits():
    run = simulate(chain(), outputs_16bit=["t1"])
    widths = {name: (layer.bits, layer.weight_bits) for name, layer in layers(run).items()}
    assert widths == {"x0": (8, 8), "t1": (16, 16), "t2": (8, 16)}
    assert run.share_16bit == 1


def test_16_bit_parameters_do_not_spread():
    run = simulate(chain(), params_16bit=["t1"])
    assert [(layer.bits, layer.weight_bits) for layer in run.layers] == [(8, 8), (8, 16), (8, 8)]
    assert run.share_16bit == 0.5


def test_a_name_that_was_merged_away_is_ignored_with_a_note():
    run = simulate(chain(), outputs_16bit=["t0"])
    assert run.share_16bit == 0
    assert any("'t0'" in note for note in run.notes)


@pytest.mark.parametrize(("names", "trunk_bits"), [(["t1"], 16), (["t1", "other"], 8)])
def test_a_conversion_stops_the_spreading_except_for_the_last_name(names, trunk_bits):
    assert layers(simulate(residual(), outputs_16bit=names))["t0"].bits == trunk_bits


@pytest.mark.parametrize(("names", "runs"), [(["t1", "other"], False), (["t0", "t1", "other"], True)])
def test_a_16_bit_max_pool_needs_a_16_bit_input(names, runs):
    net = Net()
    trunk = net.conv(net.input(*SHAPE), 4, 4)
    net("MaxPool", trunk, kernel_shape=[2, 2], strides=[2, 2])
    assert simulate(net, "t1", net.conv(trunk, 4, 4), outputs_16bit=names).passes() == runs


def test_the_cpu_runs_in_float_between_subgraphs():
    run = simulate(chain("Softsign"), accuracy_level=2)
    assert [(layer.subgraph, layer.name) for layer in run.layers] == [(0, "x0"), (0, "t0"), (1, "t1"), (1, "t2")]
    assert 25 < run.snr < 45


def test_a_model_on_the_cpu_alone_loses_nothing():
    run = simulate(chain(), device="am62")
    np.testing.assert_allclose(run.arrays["t2"], run.reference["t2"], atol=1e-5)
    assert not run.layers


def folded_before(net, x):
    return net.conv(net("Mul", x, net.random(1, 4, 1, 1)), 4, 4, kernel=1)


def folded_after_deconvolution(net, x):
    return net.batch_norm(
        net(
            "ConvTranspose",
            x,
            net.random(4, 6, 2, 2),
            strides=[2, 2],
            kernel_shape=[2, 2],
            pads=[0] * 4,
            dilations=[1, 1],
            group=1,
        ),
        6,
    )


def folded_through_concat(net, x):
    joined = net("Concat", net.conv(x, 4, 2, bias=False), net.conv(x, 4, 3, bias=False), axis=1)
    return net("Relu", net.batch_norm(joined, 5))


def merged_pad(net, x):
    return net.conv(net("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]), 4, 4, pads=[0] * 4)


def pad_before_max_pool(net, x):
    return net("MaxPool", net("Pad", net("Relu", x), [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3], strides=[1, 1])


def patch_embedding(net, x):
    return net.conv(x, 4, 8, kernel=4, strides=[4, 4], pads=[0] * 4)


def gemm_with_rows(net, x):
    return net("Gemm", net("Reshape", x, [48, 12]), net.random(5, 12), net.random(5), transB=1)


@pytest.mark.parametrize(
    "build",
    [
        folded_before,
        folded_after_deconvolution,
        folded_through_concat,
        merged_pad,
        pad_before_max_pool,
        patch_embedding,
        gemm_with_rows,
    ],
)
def test_merged_layers_compute_what_their_nodes_do(build):
    net = Net()
    build(net, net.input(*SHAPE))
    run = tidlcheck.simulate(net.model(), FRAMES[:1], config=False, bits=16, calibration_iterations=1)
    assert not run.caveats
    assert run.snr > 60


@pytest.mark.parametrize(("zero_point", "keeps_the_relu"), [(np.uint8(0), True), (np.int8(0), False)])
def test_a_quantizers_range_replaces_the_relu_before_it(zero_point, keeps_the_relu):
    net = Net()
    rectified = net("Relu", net.conv(net.input(*SHAPE), 4, 4))
    net("DequantizeLinear", net("QuantizeLinear", rectified, 0.125, zero_point), 0.125, zero_point)
    assert (simulate(net).snr > 20) == keeps_the_relu


def test_another_release_is_not_a_pass():
    run = simulate(chain(), release="9.2")
    assert run.snr > 20
    assert [caveat.about for caveat in run.caveats] == [Doubt.RELEASE]
    assert not run.passes()


def test_a_layer_whose_kernel_is_not_modelled_is_not_a_pass():
    net = Net()
    net(
        "GridSample",
        net("Relu", net.input(*SHAPE)),
        net.random(1, 6, 6, 2),
        align_corners=1,
        mode="nearest",
        padding_mode="zeros",
    )
    run = simulate(net)
    assert [(caveat.about, caveat.nodes) for caveat in run.caveats] == [(Doubt.LAYER, ("GridSample_1",))]
    assert not run.passes()


def test_arithmetic_on_integers_is_not_a_pass():
    net = Net()
    net("Add", net.input(*SHAPE, dtype="int32"), net.input(*SHAPE, dtype="int32"))
    assert Doubt.LAYER in {caveat.about for caveat in simulator(net).caveats}


def test_a_model_that_imports_wrongly_is_not_a_pass():
    net = Net()
    net.conv(net("Add", net.input(*SHAPE), 1.0), 4, 4)
    run = simulate(net)
    assert Doubt.IMPORT in {caveat.about for caveat in run.caveats}
    assert not run.passes()
    assert simulate(net, pre_batchnorm_fold=0).passes()


def test_frames_that_change_a_subgraphs_shapes_are_refused():
    net = chain()
    with pytest.raises(ModelError, match="shape"):
        simulator(net).run_in_float(as_frames(FRAMES[:1, :, :, :6]))


def test_one_float_pass_serves_every_scheme():
    one = simulator(residual(), calibration_iterations=2)
    in_float = one.run_in_float(as_frames(FRAMES[:4]))
    for changes in ({"bits": 16}, {"outputs_16bit": ("t1",)}, {}):
        network = one.calibrate(in_float, dataclasses.replace(one.scheme, **changes))
        reused = one.measure(network, as_frames(FRAMES[4:]), with_layers=False)
        np.testing.assert_equal(reused.arrays, simulate(residual(), calibration_iterations=2, **changes).arrays)


def test_a_pass_that_changes_nothing_is_not_run(monkeypatch):
    passes, steps = [], []
    monkeypatch.setattr(calibration, "map_frames", lambda *args: passes.append(1) or execution.map_frames(*args))
    simulate(chain(), accuracy_level=0, calibration_iterations=50, progress=lambda *step: steps.append(step))
    assert 1 <= len(passes) <= 3
    assert ("calibration", 50, 50) in steps


def test_threads_do_not_change_the_result(monkeypatch):
    alone = simulate(residual(), calibration_iterations=3)
    monkeypatch.setattr(execution, "_WORTH_THREADS", 0)
    monkeypatch.setattr(execution.os, "cpu_count", lambda: 3)
    np.testing.assert_equal(simulate(residual(), calibration_iterations=3).arrays, alone.arrays)


def test_the_parts_that_need_no_data_import_no_runtime():
    modules = ", ".join(f"tidlcheck.quantization.{name}" for name in ("lowering", "precision", "scheme", "weights"))
    script = (
        f"import sys, {modules}; print([name for name in sys.modules if name.endswith(('onnxruntime', '.runtimes'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_a_fusion_by_the_runtimes_optimiser_is_a_caveat_unless_that_is_off():
    net = Net()
    rows = net("Flatten", net("Tanh", net.input(*SHAPE)), axis=3)
    net("Add", net("MatMul", rows, net.random(12, 5), name="product"), net.random(5))
    assert [(caveat.about, caveat.nodes) for caveat in simulator(net).caveats] == [(Doubt.IMPORT, ("product",))]
    assert not simulator(net, ort_optimizer="off").caveats


def test_a_note_names_the_findings_against_which_config_may_add_options():
    for activation, count in (("Relu", 1), ("Tanh", 0)):
        net = Net()
        net("LayerNormalization", net(activation, net.input(*SHAPE)), net.random(12), net.random(12), axis=-1)
        assert sum("unsigned-norm" in note for note in simulate(net).notes) == count


def test_float_channel_means_have_the_rounding_errors_of_a_sum_in_order():
    values = np.ones((1, 1, 64, 64), np.float32)
    values[0, 0, 0, 0] = 2**24
    net = Net()
    net.conv(net.input(*values.shape), 1, 1)
    convolution = simulator(net).program.subgraphs[0].layers[-1]
    assert channel_means(convolution, values, in_order=True) == 2**24 / values.size


@pytest.mark.parametrize(("names", "runs"), [(["t0"], False), (["t1"], False), (["t0", "t1"], True)])
def test_an_average_pool_needs_one_width_on_both_sides(names, runs):
    net = Net()
    pooled = net("AveragePool", net.conv(net.input(*SHAPE), 4, 4), kernel_shape=[2, 2], strides=[2, 2])
    net.conv(pooled, 4, 4)
    assert (not simulate(net, outputs_16bit=names).caveats) == runs


def test_a_computed_exponent_is_refused_by_name():
    net = Net()
    net("Pow", 2.0, net("Tanh", net.input(*SHAPE)))
    with pytest.raises(ModelError, match="for a constant"):
        simulate(net)


def test_a_uint8_input_loses_a_128th_in_its_conversion():
    net = Net()
    x = net("Cast", net.input(1, 1, 4, 4, dtype="uint8"), to=1)
    model = net.model(net("Conv", x, np.ones((1, 1, 1, 1), "float32")))
    frames = np.full((1, 1, 1, 4, 4), 255, "uint8")
    run = tidlcheck.simulate(model, frames, calibration_iterations=1, config=False)
    assert run.layers[0].range.high == 253
