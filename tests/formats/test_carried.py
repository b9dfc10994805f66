"""The options that a model carries: stored, read as untrusted input, overridden, and written for TI's tools."""

import json

import onnx
import pytest

import tidlcheck
from support import tflite_models
from support.hazards import HAZARDS
from support.linting import lint, named
from tidlcheck.formats import read_model
from tidlcheck.formats.carried import METADATA_KEY, CarriedOptions, carried_by, carrying
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.formats.tflite.write import to_bytes

EVERYTHING = CarriedOptions(
    outputs_16bit=("t1", "t0"),
    params_16bit=("t2",),
    accuracy_level=9,
    calibration_iterations=7,
    quantization_scale_type=1,
    activation_clipping=False,
    weight_clipping=False,
    bias_calibration=True,
    channel_wise_quantization=True,
)


def with_entry(text, name="uneven-concat", on=True):
    model = HAZARDS[name][0](on)
    onnx.helper.set_model_props(model, {"author": "someone", METADATA_KEY: text})
    return model


def test_onnx_keeps_its_other_metadata():
    model = to_proto(carrying(read_model(with_entry("{}")), EVERYTHING))
    assert carried_by(read_model(model)) == EVERYTHING
    assert [entry.key for entry in model.metadata_props] == ["author", METADATA_KEY]
    emptied = to_proto(carrying(read_model(model), CarriedOptions()))
    assert [entry.key for entry in emptied.metadata_props] == ["author"]


def test_tflite_carries_them_too(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(tflite_models.converted("ssd-sigmoid"))
    for options in (EVERYTHING, CarriedOptions(accuracy_level=2), CarriedOptions()):
        graph = read_model(path)
        path.write_bytes(to_bytes(carrying(graph, options), graph.stored))
        assert carried_by(read_model(path)) == options


@pytest.mark.parametrize(
    "text",
    ["[", "[]", '{"rules": "/etc/passwd"}', '{"accuracy_level": 5}', '{"calibration_iterations": 1000000}', "[" * 9999],
)
def test_a_bad_entry_is_refused_by_name(text):
    report = lint(with_entry(text))
    assert report.verdict == "unreadable"
    assert METADATA_KEY in report.findings[0].message


def test_flags_override_them_and_lint_says_so():
    model = with_entry('{"deny_nodes": ["Concat_6", "gone"]}')
    report = lint(model)
    assert report.verdict == "partial"
    assert "right only with" in named(report, "carried-options")[0].message
    assert not named(report, "unmatched-option")
    overridden = lint(model, deny_nodes=[])
    assert overridden.verdict == "wrong"
    assert "overridden" in named(overridden, "carried-options")[0].message
    assert lint(model, flow="standalone").verdict == "wrong"


def test_config_writes_them_for_the_runtimes(tmp_path):
    model = to_proto(carrying(read_model(with_entry("", on=False)), EVERYTHING))
    tidlcheck.write_config(model, tmp_path, config=False, calibration_iterations=3)
    options = json.loads((tmp_path / "options.json").read_text())
    assert options["accuracy_level"] == 9
    written = {key.partition(":")[2]: value for key, value in options.items()}
    expected = {
        "calibration_iterations": 3,
        "quantization_scale_type": 1,
        "activation_clipping": 0,
        "weight_clipping": 0,
        "bias_calibration": 1,
        "channel_wise_quantization": 1,
        "output_feature_16bit_names_list": "t1,t0",
        "params_16bit_names_list": "t2",
    }
    assert {key: written.get(key) for key in expected} == expected


def test_config_writes_them_for_the_stand_alone_importer(tmp_path):
    model = to_proto(carrying(read_model(with_entry("", on=False)), EVERYTHING))
    result = tidlcheck.write_config(model, tmp_path, config=False, flow="standalone")
    assert set((tmp_path / "import.cfg").read_text().splitlines()) >= {
        "calibrationOption = 12",
        "biasCalibrationIterations = 7",
        "quantizationStyle = 3",
        'outputFeature16bitNamesList = "t1,t0"',
        'params16bitNamesList = "t2"',
    }
    assert not named(result.report, "carried-options")


def test_a_users_own_options_file_is_judged_without_them(tmp_path):
    model = tidlcheck.fix(HAZARDS["clipped-weights"][0](True), config=False).model
    path = tmp_path / "options.json"
    options = {"advanced_options:add_data_convert_ops": 3}
    for more, verdict in (({}, "wrong"), ({"accuracy_level": 2}, "accelerated"), ({"tensor_bits": 32}, "accelerated")):
        path.write_text(json.dumps(options | more))
        assert lint(model, import_config=path).verdict == verdict


def test_config_chooses_the_option_for_a_model_that_was_not_fixed(tmp_path):
    result = tidlcheck.write_config(HAZARDS["clipped-weights"][0](True), tmp_path, config=False)
    assert result.report.verdict == "accelerated"
    assert json.loads((tmp_path / "options.json").read_text())["advanced_options:weight_clipping"] == 0
