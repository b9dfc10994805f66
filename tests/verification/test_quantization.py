"""`verify` with calibration frames. The simulation stands in for the board, and faults are planted in its use."""

import numpy as np
import pytest

import tidlcheck
from support.simulating import frames, healthy, joined_head, simulate, uneven_depthwise
from support.verifying import names, with_weights_changed

DATA = frames(2, seed=1)


def board(model, fed=DATA, calibration=None, **keywords):
    return simulate(model, calibration, fed, **keywords).arrays


def verify(model, results, **keywords):
    settings = {"config": False, "calibration_iterations": 1, **keywords}
    return tidlcheck.verify(model, results, data=DATA, calibration=frames(), **settings)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_sound_board_matches(bits):
    result = verify(healthy(), board(healthy(), bits=bits, accuracy_level=2), bits=bits, accuracy_level=2)
    assert result.matches and (result.prediction.fit, result.prediction.bits) == ("reproduced", bits)


@pytest.mark.parametrize("model", [uneven_depthwise(), joined_head()])
def test_a_predicted_loss_is_named_and_is_no_match(model):
    result = verify(model, board(model))
    assert not result.matches and result.prediction.fit == "reproduced" and names(result) == ["quantization-loss"]


def test_another_calibration_gives_errors_of_the_same_size():
    model = uneven_depthwise()
    result = verify(model, board(model, calibration=frames(seed=7) * 1.1, accuracy_level=0, quantization_scale_type=1))
    assert result.prediction.fit == "plausible" and names(result) == ["quantization-loss"]
    assert "may hide" in result.diagnoses[0].message


@pytest.mark.parametrize("model", [healthy(), uneven_depthwise()])
@pytest.mark.parametrize(
    ("fed", "name"), [(DATA[:, :, ::-1], "swapped-channels"), (DATA + np.float32(0.9), "input-scale")]
)
def test_wrong_feeding_is_found_under_the_loss(model, fed, name):
    result = verify(model, board(model, fed))
    assert result.prediction.fit == "worse" and names(result) == [name]


def test_a_wrong_scale_of_the_output_is_found_under_the_loss():
    model = uneven_depthwise()
    assert names(verify(model, {name: values * 4 for name, values in board(model).items()})) == ["output-scale"]


def test_other_weights_are_not_put_down_to_quantization():
    result = verify(healthy(), board(with_weights_changed(healthy(), "head")))
    assert not result.matches and names(result) == ["not-quantization"]


def test_inner_tensors_show_where_the_board_leaves_the_prediction():
    model = healthy()
    exposed = with_weights_changed(model, "head")
    exposed.graph.output.extend(value for value in exposed.graph.value_info if value.name == "t1")
    result = verify(model, board(exposed))
    assert result.first_divergence.node == "head"
    assert [layer.predicted_snr > 25 for layer in result.layers] == [True, True]


def test_without_calibration_frames_only_a_lossy_model_is_suspected():
    lossy = tidlcheck.verify(uneven_depthwise(), board(uneven_depthwise()), data=DATA, precision=8)
    assert names(lossy) == ["quantization-loss"] and "16 bits" in lossy.diagnoses[0].help
    broken = tidlcheck.verify(healthy(), board(with_weights_changed(healthy(), "head")), data=DATA, precision=8)
    assert not broken.matches and names(broken) == []


def test_what_calibration_needs():
    with pytest.raises(tidlcheck.SettingsError, match="the device's results as the candidate"):
        verify(healthy(), healthy())
    with pytest.raises(tidlcheck.SettingsError, match="inputs behind the device"):
        tidlcheck.verify(healthy(), board(healthy()), calibration=frames())
    with pytest.raises(tidlcheck.SettingsError, match=r"bits.* applies only with .*calibration"):
        tidlcheck.verify(healthy(), healthy(), bits=16)
