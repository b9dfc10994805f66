"""`fix` judges its result as `simulate` does, and keeps TI's default unless a gain is clear."""

import numpy as np
import pytest

import tidlcheck
from support.models import Net
from support.simulating import SHAPE, frames, healthy, uneven_depthwise
from tidlcheck.fixes.accuracy import search
from tidlcheck.formats.carried import SCALED_SUFFIX, SWITCHES, CarriedOptions
from tidlcheck.render.fix import render_fix
from tidlcheck.render.simulate import render_simulation

QUICK = {"calibration_iterations": 1, "config": False}


def classifier():
    """Its one large input leaves the others a few steps: too few for 20 dB, and enough to tell the classes apart."""
    net = Net()
    return net.model(net("Gemm", net.input(1, 9, name="x"), np.eye(9, 8, dtype="float32"), net.random(8) / 100))


def examples(count, seed):
    values = np.random.default_rng(seed).uniform(-1, 1, (count, 1, 9)).astype("float32")
    values[np.arange(count), 0, np.arange(count) % 7] = 4
    values[..., 8] = 100
    return values


def fix_classifier(**keywords):
    return tidlcheck.fix(classifier(), calibration=examples(8, 0), max_16bit=0, **QUICK, **keywords)


@pytest.mark.parametrize(("count", "min_snr", "passes"), [(30, None, True), (29, None, False), (30, 20, False)])
def test_enough_other_frames_let_the_top_class_decide_as_in_simulate(count, min_snr, passes):
    data = examples(count, 1)
    result = fix_classifier(data=data, min_snr=min_snr)
    run = tidlcheck.simulate(result.model, examples(8, 0), data, min_snr=min_snr, config=False)
    assert 10 < result.accuracy.snr_on_data == run.snr < 20
    assert result.passes() == run.passes() == passes
    text = render_fix(result, "out.onnx")
    assert f"the same top-1 class on {count} of {count} frames" in text
    assert ("It is usable" in text) == passes
    assert ("give 30 or more with --data" in text) == (count < 30)


def test_calibration_frames_and_repeats_are_no_evidence():
    result = fix_classifier(data=np.concatenate([examples(8, 0), *[examples(15, 1)] * 2]))
    assert result.accuracy.data_frames == 15
    assert not result.passes()


def test_without_data_the_agreement_is_shown_and_decides_nothing():
    result = fix_classifier()
    assert not result.passes()
    assert "which flatter it: the same top-1 class on 8 of 8 frames" in render_fix(result, "out.onnx")
    assert "has tuned this model" not in render_simulation(tidlcheck.simulate(classifier(), examples(8, 0), **QUICK))


def test_data_that_saturates_fails_a_model_that_met_the_goal():
    result = tidlcheck.fix(uneven_depthwise(), calibration=frames(8), data=frames(2, seed=1) * 6, **QUICK)
    assert result.accuracy.snr_after > 20 > result.accuracy.snr_on_data
    assert not result.passes()
    assert "On --data it has" in render_fix(result, "out.onnx")
    again = tidlcheck.simulate(result.model, frames(8), frames(2, seed=1), min_snr=90, config=False)
    assert "has tuned this model" in render_simulation(again)


def test_frames_that_show_nothing_are_no_pass():
    result = tidlcheck.fix(healthy(), calibration=np.ones((4, *SHAPE), "float32"), **QUICK)
    assert any("shows nothing" in doubt for doubt in result.accuracy.doubts)
    assert not result.passes()


def test_a_gain_that_may_be_luck_is_not_taken(monkeypatch):
    def result_with(luck):
        monkeypatch.setattr(search, "_ONE_FRAME_LUCK", luck)
        return tidlcheck.fix(uneven_depthwise(), calibration=frames(4), max_16bit=0, **QUICK).accuracy

    taken = result_with(1)
    gain = taken.snr_after - taken.snr_before
    assert gain > 10
    kept = result_with(gain + 5)
    assert [step.name for step in kept.steps] == ["start"]
    assert "accuracy_level" not in kept.options


@pytest.mark.parametrize(("effort", "iterations"), [(0, 1), (1e20, None)])
def test_a_pass_on_a_shortened_calibration_carries_it(effort, iterations, monkeypatch):
    monkeypatch.setattr(search, "_CALIBRATION_EFFORT", 0)
    monkeypatch.setattr(search, "_DEFAULT_EFFORT", effort)
    monkeypatch.setattr(search, "_ONE_FRAME_LUCK", 50)
    result = tidlcheck.fix(healthy(), calibration=frames(2), config=False)
    assert result.accuracy.is_met
    assert result.accuracy.options.get("calibration_iterations") == iterations


def test_a_model_with_two_inputs_is_rescaled():
    net = Net()
    sizes = np.float32([60] + [1] * 7).reshape(8, 1, 1, 1)
    branches = [net("Conv", net.input(*SHAPE, name=name), net.random(8, 3, 1, 1) * sizes) for name in ("left", "right")]
    model = net.model(net("Conv", net("Relu", net("Add", *branches)), net.random(4, 8, 1, 1) / sizes.reshape(8, 1, 1)))
    calibration, data = ({"left": frames(8, seed), "right": frames(8, seed + 1)} for seed in (0, 2))
    result = tidlcheck.fix(model, calibration=calibration, data=data, **QUICK)
    assert result.passes()
    assert result.accuracy.snr_before < 15 < 25 < result.accuracy.snr_on_data


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"outputs_16bit": ("a", "b", "c")}, "outputs_16bit = 'a', 'b', 'c'"),
        ({"outputs_16bit": ("a", "b", "c", "d")}, "outputs_16bit = 4 names"),
        ({"params_16bit": ("a" * 40, "b" * 40)}, "params_16bit = 2 names"),
        ({"accuracy_level": 9, **dict.fromkeys(SWITCHES, False)}, "accuracy_level = 9 with its switches off"),
        ({"accuracy_level": 9, "weight_clipping": False}, "accuracy_level = 9; weight_clipping = 0"),
    ],
)
def test_the_carried_options_fit_in_a_line(options, text):
    assert CarriedOptions(**options).describe() == text


@pytest.mark.parametrize(("suffix", "is_reported"), [("", True), (SCALED_SUFFIX, False)])
def test_filters_that_were_rescaled_are_not_called_uneven(suffix, is_reported):
    net = Net()
    weights = net.random(8, 1, 3, 3) * np.float32([8] + [0.001] * 7).reshape(8, 1, 1, 1)
    x = net("Conv", net.input(1, 8, 8, 8), weights, group=8, kernel_shape=[3, 3])
    net.nodes[-1].output[0] = x + suffix
    report = tidlcheck.lint(net.model(net.conv(x + suffix, 8, 4, 1)), config=False)
    assert ("uneven-weights" in [finding.name for finding in report.findings]) == is_reported
