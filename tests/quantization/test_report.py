"""From a simulation to the cause."""

import numpy as np
import pytest

from support.simulating import frames, healthy, joined_head, simulate, uneven_depthwise, with_step
from tidlcheck.findings import codes
from tidlcheck.formats.carried import METADATA_KEY
from tidlcheck.quantization.advice import _ADVICE
from tidlcheck.quantization.results import Cause


def reasons(result):
    return [reason.name for reason in result.culprits[0].reasons]


def problems(calibration, data=None):
    return [problem.name for problem in simulate(healthy(), calibration, data).frame_problems]


def test_a_healthy_network_passes_without_remark():
    result = simulate(healthy())
    assert result.passes() and not result.passes(min_snr=60)
    assert (result.culprits, result.frame_problems, result.notes) == ((), (), ())


def test_lost_scores_lead_to_the_concat():
    result = simulate(joined_head())
    assert result.snr > 20 and not result.passes() and not result.passes(min_snr=10)
    assert result.culprits[0].layer.nodes == ("join",) and reasons(result)[0] == "uneven-concat"
    assert simulate(joined_head(), deny_nodes=["join"]).passes()


def test_uneven_filters_are_named_and_16_bits_cure_them():
    result = simulate(uneven_depthwise())
    assert result.culprits[0].layer.nodes == ("uneven",) and "uneven-weights" in reasons(result)
    assert simulate(uneven_depthwise(), outputs_16bit=[result.culprits[0].layer.name]).passes()


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda net, x: net("Clip", x, -0.5, 1.5), "unapplied-clip"),
        (lambda net, x: net("Clip", x, 0.0, 3e38), "wide-clip"),
        (lambda net, x: net("InstanceNormalization", net("Relu", x), [1.0] * 8, [0.0] * 8), "unsigned-norm"),
        (lambda net, x: net("Softmax", net("Add", net("Sigmoid", x), net.random(1, 8, 1, 1) * 50), axis=1), "cut-bias"),
    ],
)
def test_a_fault_of_fixed_point_is_named(step, reason):
    assert reasons(simulate(with_step(step)))[0] == reason


def test_every_cause_has_words():
    assert set(_ADVICE) == set(Cause)


def test_frames_unlike_the_data_clip_the_input():
    result = simulate(healthy(), frames() / 20)
    assert [problem.name for problem in result.frame_problems] == ["unlike-data"]
    assert result.culprits[0].layer.name == "image" and reasons(result) == ["clipped-range"]


def test_unfit_calibration_frames_are_named():
    assert problems(frames(19)) == ["few-frames"]
    assert problems(frames(1) + frames() / 1000) == ["alike-frames"]
    assert problems(np.concatenate([frames(), frames(1) * 0])) == ["blank-frames"]
    assert problems(frames() + 4) == ["unlike-data"]
    assert problems(frames() * 1.5) == []


def test_the_options_that_a_model_carries_are_used():
    model = joined_head()
    model.metadata_props.add(key=METADATA_KEY, value='{"deny_nodes": ["join"]}')
    assert simulate(model).passes()


def test_blank_frames_prove_nothing():
    blank = frames() * 0
    assert simulate(healthy(), blank, blank, min_snr=0).outcome() == "unknown"


def test_the_causes_that_lint_knows_have_its_codes():
    need_data = {"doubled-bound", "uneven-channels", "coarse-bias", "clipped-range", "coarse-multiplier", "bias-guard"}
    assert {cause.value for cause in Cause} - set(codes()) == need_data
    assert simulate(joined_head()).culprits[0].reasons[0].code == "Q811"
