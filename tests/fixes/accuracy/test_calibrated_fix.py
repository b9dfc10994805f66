"""`fix` with calibration frames, from the user's side."""

import json

import numpy as np
import onnx
import pytest

import tidlcheck
from support.models import Net, assert_same_results, ops
from support.simulating import SHAPE, frames, healthy, uneven_depthwise
from tidlcheck.cli import main

CALIBRATION, UNSEEN = frames(8), frames(3, seed=1)


def fix(model, **keywords):
    return tidlcheck.fix(
        model, **{"calibration": CALIBRATION, "calibration_iterations": 1, "config": False, **keywords}
    )


def unseen_snr(model, **keywords):
    run = tidlcheck.simulate(model, CALIBRATION, UNSEEN, **{"calibration_iterations": 1, "config": False, **keywords})
    return run.outputs[0].snr


def uneven(activation, ratio=60.0, tail=0):
    """One channel is far larger than the rest, and the next layer undoes that. `tail` adds healthy layers."""
    net = Net()
    sizes = np.array([ratio] + [1.0] * 7, "float32").reshape(8, 1, 1, 1) / 8
    x = net("Conv", net.input(*SHAPE, name="image"), net.random(8, 3, 3, 3) * sizes, net.random(8) / 8, pads=[1] * 4)
    x = net("Conv", activation(net, x), net.random(8, 8, 1, 1) / sizes.reshape(8, 1, 1) / 8, net.random(8) / 8)
    for _ in range(tail):
        x = net.conv(net("Relu", x), 8, 8)
    return net.model(x)


def silu(net, x):
    return net("Mul", x, net("Sigmoid", x))


def opaque(net, x):
    """No factor passes it."""
    return net("Mul", net("Erf", net("Mul", x, 0.001)), 1000.0)


def steps(result):
    return [step.name for step in result.accuracy.steps]


def test_equalising_adds_no_node_and_keeps_the_float_results():
    model = uneven_depthwise()
    result = fix(model)
    assert steps(result)[:2] == ["start", "equalize"]
    assert ops(result.model) == ops(model)
    assert result.passes() and result.exact and result.verified
    assert_same_results(model, result.model)
    assert unseen_snr(model) < 20 < 27 < unseen_snr(result.model)


@pytest.mark.parametrize("activation", [silu, lambda net, x: net("HardSwish", x)])
def test_factors_pass_a_gate_without_16_bits(activation):
    model = uneven(activation)
    result = fix(model, max_16bit=0)
    assert "equalize-activations" in steps(result)
    assert result.report.verdict == "accelerated" and result.verified
    assert "outputs_16bit" not in result.accuracy.options
    assert_same_results(model, result.model)
    assert unseen_snr(model) < 15 < 23 < unseen_snr(result.model)


def test_factors_pass_relu6():
    model = uneven(lambda net, x: net("Clip", net("Mul", x, 0.1), 0.0, 6.0))
    result = fix(model, max_16bit=0)
    assert "Min" in ops(result.model)
    assert_same_results(model, result.model)
    assert unseen_snr(result.model) > unseen_snr(model) + 5


def test_16_bits_stay_within_the_budget_and_travel_with_the_model():
    result = fix(uneven(opaque, tail=2))
    assert "16-bit" in steps(result) and result.accuracy.is_met
    run = tidlcheck.simulate(result.model, CALIBRATION, UNSEEN, config=False)
    assert 0 < run.share_16bit == result.accuracy.steps[-1].share_16bit <= 1 / 3
    assert run.outputs[0].snr > 20


def test_a_goal_that_is_not_met_fails_and_says_what_would_meet_it():
    result = fix(uneven(opaque, tail=2), max_16bit=0.01)
    assert result.accuracy.steps[-1].share_16bit <= 0.01
    assert not result.accuracy.is_met and not result.passes()
    assert "--max-16bit 0.34" in result.accuracy.remedy


def test_the_figure_with_all_frames_is_what_the_written_model_gives():
    result = fix(uneven(silu))
    run = tidlcheck.simulate(result.model, CALIBRATION, CALIBRATION[3::4], config=False)
    assert run.outputs[0].worst_snr == pytest.approx(result.accuracy.snr_with_all_frames)
    assert (result.accuracy.calibration_frames, result.accuracy.held_out_frames) == (6, 2)


def test_a_healthy_model_gets_no_worse_and_no_slower():
    result = fix(healthy())
    first, last = result.accuracy.steps[0], result.accuracy.steps[-1]
    assert last.snr >= first.snr
    assert (last.layers, last.share_16bit) == (first.layers, 0)


def test_the_same_input_gives_the_same_bytes():
    first, second = (fix(uneven(silu)).model.SerializeToString() for _ in range(2))
    assert first == second


def test_an_option_that_the_user_gave_stays():
    assert fix(uneven_depthwise(), accuracy_level=0).accuracy.options["accuracy_level"] == 0


def test_biases_are_corrected_only_when_unsafe_is_allowed():
    net = Net()
    x = net("Sigmoid", net.conv(net.input(*SHAPE, name="image"), 3, 16, 1))
    x = net("Conv", net("Add", x, 3.0), net.random(4, 16, 1, 1) ** 5, np.float32([9, 1, 1, 1]))
    model = net.model(net("Sin", x))
    safe, unsafe = (fix(model, unsafe=flag, min_snr=45, max_16bit=0, pre_batchnorm_fold=0) for flag in (False, True))
    assert safe.exact and not unsafe.exact
    assert steps(unsafe)[-1] == "correct-biases"
    assert unsafe.applied[-1].error > 0
    assert unsafe.accuracy.snr_after > safe.accuracy.snr_after + 1
    assert unsafe.accuracy.remedy == safe.accuracy.remedy and "can reach" in safe.accuracy.remedy


def test_tflite_gets_options_and_keeps_its_weights():
    pytest.importorskip("ai_edge_litert")
    from support import tflite_models

    net = tflite_models.Net(1, 9, 7, 3)
    net.conv(net.x, (3, 3), act="RELU")
    calibration = np.random.default_rng(0).uniform(-2, 2, (4, 1, 9, 7, 3)).astype("float32")
    result = fix(tflite_models.on_disk(net.file()), calibration=calibration, min_snr=50, max_16bit=1)
    assert steps(result)[-1] == "16-bit"
    assert "equalize" not in [change.name for change in result.applied]
    path = tflite_models.on_disk(result.model)
    assert tidlcheck.simulate(path, calibration, config=False).share_16bit == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_16bit": 1.01}, "from 0 to 1"),
        ({"max_16bit": -0.01}, "from 0 to 1"),
        ({"max_16bit": float("nan")}, "from 0 to 1"),
        ({"min_snr": float("inf")}, "number of dB"),
        ({"calibration": None, "max_16bit": 0.5}, "needs `calibration`"),
        ({"calibration": CALIBRATION[:1]}, "at least 2 frames"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(tidlcheck.SettingsError, match=message):
        fix(healthy(), **keywords)


def test_two_frames_are_enough_and_progress_is_told():
    told = []
    assert fix(healthy(), calibration=CALIBRATION[:2], progress=told.append).accuracy.held_out_frames == 1
    assert any("equalising" in step for step in told)


@pytest.mark.parametrize("format", ["text", "json", "html"])
def test_the_command_reports_the_gain(format, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(uneven_depthwise(), "model.onnx")
    np.save("frames.npy", CALIBRATION)
    options = ["--calibration", "frames.npy", "--max-16bit", "25%", "--calibration-iterations", "1"]
    assert main(["fix", "model.onnx", "-o", "out.onnx", *options, "--format", format, "--report", "report"]) == 0
    assert "which meets the goal of 20 dB" in capsys.readouterr().out
    report = (tmp_path / "report").read_text(encoding="utf-8")
    if format == "json":
        accuracy = json.loads(report)["accuracy"]
        assert accuracy["max_16bit"] == 0.25
        assert accuracy["steps"][0]["snr"] < 20 < accuracy["steps"][-1]["snr"]
    else:
        assert "equalize" in report
