"""`lint --import-config`. How TI's parser takes each form here was seen on a PC build of it."""

import json

import numpy as np
import pytest

import tidlcheck
from support.linting import named
from support.models import Net
from support.toolchain import command, own, saved, small
from tidlcheck.toolchain.config.parse import parse

BASE = 'modelType = 2\ninputNetFile = "model.onnx"\noutputNetFile = net.bin\noutputParamsFile = io_\n'
SIZES = "inWidth = 24\ninHeight = 16\ninNumChannels = 3\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(small(), tmp_path / "model.onnx")
    return tmp_path


def under(text, model=None, **settings):
    with open("import.cfg", "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    return tidlcheck.lint(model, import_config="import.cfg", config=False, **settings)


def test_a_sound_config_names_the_model_and_only_warns_of_absent_data_and_programs():
    report = under(BASE + SIZES)
    assert (report.verdict, report.path, report.target.flow) == ("accelerated", "model.onnx", "standalone")
    assert report.passes() and len(named(report, "missing-file")) == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" = ", "\t=\t"),
        lambda text: text.replace("\n", "  \n\n  "),
        lambda text: text.rstrip(),
        lambda text: "Import settings for the camera\n" + text,
        lambda text: "\ufeff# a comment\n" + text,
        lambda text: text.replace("= 2\n", "= ONNX\n"),
        lambda text: text.replace("net.bin", "net.bin # safe after text"),
        lambda text: text.replace("= 16\n", "= 16#glued\n"),
        lambda text: "# Größe\n".encode("cp1252") + text.encode(),
    ],
)
def test_however_it_was_saved(change):
    report = under(change(BASE + "numParamBits = 16\n" + SIZES))
    assert (report.verdict, report.target.bits, report.passes()) == ("accelerated", 16, True)


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("numParamBits=16\n", "ignored-entry", "line 5: 'numParamBits=16' is dropped"),
        ("numParamBits= 16\n", "ignored-entry", "space on each side"),
        ("numParamBits\u00a0= 16\n", "ignored-entry", "plain space"),
        ("numparambits = 16\n", "ignored-entry", "did you mean numParamBits?"),
        ("numParmBits = 16\n", "ignored-entry", "did you mean numParamBits?"),
        ("numFrames = 2 # two\nnumParamBits = 16\n", "ignored-entry", "so the parser drops numParamBits"),
        ("outDataNamesList = t1, t2\n", "ignored-entry", "takes only 't1,'"),
        ('outDataNamesList = "t2#1"\n', "ignored-entry", "even inside quotes"),
        ("# old\rnumParamBits = 16\r", "ignored-entry", "carriage returns"),
        ("numParamBits =16\n", "config-syntax", "followed by '='"),
        ("numParamBits = 8.0\n", "config-syntax", "whole numbers"),
        ("inMean = 1, 2, 3\n", "config-syntax", "spaces between"),
        ("inWidth = 24 # pixels\ninHeight = 16\n", "config-syntax", "'inHeight' is taken for a number"),
        ("numFrames = 2 # last line\n", "config-syntax", "past the end"),
        ("inData =\n", "config-syntax", "no value"),
    ],
)
def test_what_the_parser_drops_or_stops_on(text, name, words):
    report = under(BASE + text)
    assert own(report) == {name} and not report.passes() and report.target.bits == 8
    assert words in named(report, name)[0].message


def test_a_byte_order_mark_hides_the_first_key_and_utf_16_hides_all():
    assert own(report := under("\ufeff" + BASE)) == {"ignored-entry", "model-type"}
    assert "byte order mark" in named(report, "ignored-entry")[0].message
    report = under(BASE.encode("utf-16"))
    assert (report.verdict, [found.name for found in report.findings]) == ("fails", ["config-syntax"])


def test_the_last_entry_wins_and_a_key_of_no_release_only_warns():
    report = under(BASE + "numParamBits = 16\nnumParamBits = 8\ncolour = blue\n")
    assert report.target.bits == 8 and [f.severity for f in named(report, "ignored-entry")] == ["warning"] * 2


@pytest.mark.parametrize(("count", "is_too_long"), [(509, False), (510, True)])
def test_the_token_limit(count, is_too_long):
    assert bool(parse(b"inMean =" + b" 1" * count + b"\n").findings) == is_too_long


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("numParamBits = 16", "numParamBits = 17"),
        ("numParamBits = 4", "numParamBits = 3"),
        ("quantRoundAdd = 100", "quantRoundAdd = 101"),
        ("numBatches = 1024", "numBatches = 1025"),
        ("inFileFormat = 2", "inFileFormat = 3"),
        ("numCores = 1", "numCores = 2"),
        ("randParams = 0", "randParams = 1"),
        ("enableHighResOptimization = 1", "enableHighResOptimization = 1\noutputFeature16bitNamesList = t1"),
    ],
)
def test_limits(good, bad):
    assert (own(under(f"{BASE}{good}\n")), own(under(f"{BASE}{bad}\n"))) == (set(), {"config-value"})


def test_cores_go_by_the_device():
    assert not own(under(BASE + "numCores = 4\ninferenceMode = 2\n", device="am69a"))


def test_model_type():
    assert "is not set, and so 0 (caffe)" in named(under(BASE.partition("\n")[2]), "model-type")[0].message
    assert own(under(BASE.replace("= 2", "= 3"))) == {"model-type"}


def test_sizes_are_held_to_the_model_and_fix_open_dims():
    assert own(under(BASE + SIZES.replace("24", "32"))) == {"config-size"}
    assert own(under(BASE + "inWidth = 32\n")) == {"config-size"}
    assert own(under(BASE + "inWidth = 24\n")) == set()
    assert own(under(BASE + "inDataNorm = 1\ninMean = 0 0 0\ninScale = 1\n")) == {"config-size"}
    saved(small("batch", 3, 16, 24), "model.onnx")
    assert (under(BASE).verdict, under(BASE + SIZES).verdict) == ("wrong", "accelerated")


def test_cuts_and_options_change_the_verdict():
    net = Net()
    shifted = net.batch_norm(net("Tanh", net("Softplus", net.input(1, 3, 8, 8))), 3)
    net("Softplus", net.conv(shifted, 3, 4))
    saved(net, "model.onnx")
    cuts = "inDataNamesList = t0\noutDataNamesList = t3\n"
    verdicts = [under(BASE + text).verdict for text in ("", cuts, cuts + "foldPreBnConv2D = 0\n")]
    assert verdicts == ["fails", "wrong", "accelerated"]


def test_a_node_in_place_of_its_tensor():
    assert "did you mean 't1'?" in named(under(BASE + "outDataNamesList = Relu_1\n"), "config-name")[0].message


def test_paths(folder, monkeypatch):
    assert own(under(BASE.replace("model.onnx", "absent.onnx"))) == {"missing-file"}
    assert own(under(BASE.replace("net.bin", "absent/net.bin"))) == {"missing-file"}
    assert named(under(BASE + 'inData = "my data.txt"\n'), "unsafe-path")
    under(BASE)
    monkeypatch.chdir(folder.parent)
    report = tidlcheck.lint(import_config=folder / "import.cfg", config=False)
    assert report.passes() and report.nodes and "must be run there" in report.findings[0].message


def test_the_command(capsys):
    under(BASE + "numParamBits=16\nnumFrames=2\n")
    status, out, _ = command(capsys, "lint", "--import-config", "import.cfg")
    assert status == 1 and "numParamBits=16" in out and "numFrames=2" in out
    out = command(capsys, "lint", "model.onnx", "--import-config", "import.cfg", "--format", "json")[1]
    assert json.loads(out)["models"][0]["verdict"] == "wrong"
    for arguments in ((), ("--import-config", "absent.cfg"), ("--import-config", "import.cfg", "--flow", "osrt")):
        status, _, error = command(capsys, "lint", *arguments)
        assert (status, error.count("\n")) == (2, 1)
    with pytest.raises(tidlcheck.CheckFailed):
        tidlcheck.check(import_config="import.cfg", config=False)


@pytest.mark.parametrize(
    "text",
    [BASE.replace(" = ", "="), BASE.upper(), BASE.replace("= 2", "= 2 # ONNX"), "# a\r" + BASE.replace("\n", "\r")],
)
def test_a_dropped_entry_comes_before_what_is_then_missing(text):
    report = under(text + SIZES)
    assert (report.verdict, report.findings[0].name) == ("fails", "ignored-entry")
    assert any("inputNetFile is not set" in found.message for found in report.findings)


@pytest.mark.parametrize(
    ("kernel", "text", "verdict"),
    [
        (1, "inMean = 128 128 128\n", "wrong"),
        (1, "inScale = 0.5 0.5 0.5\ninDataNorm = 0\n", "wrong"),
        (1, "inMean = 0 0 0\ninScale = 1 1 1\n", "accelerated"),
        (1, "inDataNorm = 1\ninMean = 9 9 9\ninScale = 1 1 1\n", "accelerated"),
        (3, "inDataNorm = 1\ninMean = 9 9 9\ninScale = 1 1 1\n", "wrong"),
        (3, "inDataNorm = 1\ninMean = 0 0 0\ninScale = 2 2 2\n", "accelerated"),
        (3, "inDataNorm = 1\ninMean = 9 9 9\ninScale = 1 1 1\nfoldPreBnConv2D = 0\n", "accelerated"),
    ],
)
def test_a_mean_that_is_ignored_or_folded_into_padding(kernel, text, verdict):
    net = Net()
    net.conv(net.input(1, 3, 8, 8), 3, 4, kernel)
    saved(net, "model.onnx")
    assert under(BASE + text).verdict == verdict


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("outDataNamesList = t1\n", "accelerated"),
        ("outDataNamesList = t1\noutElementType = 1\n", "fails"),
        ("outDataNamesList = t1\noutElementType = 2\n", "accelerated"),
        ("outDataNamesList = t1\noutElementType = 6\n", "fails"),
        ("outDataNamesList = t1\noutElementType = 6\naddDataConvertToNet = 3\n", "accelerated"),
        ("outDataNamesList = t1\noutElementType = 3\nnumParamBits = 16\n", "wrong"),
        ("outDataNamesList = t1\ninElementType = -1\n", "fails"),
        ("outDataNamesList = t2\noutElementType = 1\n", "accelerated"),
        ("outDataNamesList = t2\noutElementType = 0\n", "fails"),
        ("outElementType = 0\n", "accelerated"),
    ],
)
def test_an_output_type_that_is_forced_on_the_last_layer(text, verdict):
    assert under(BASE + text).verdict == verdict


def test_an_unread_input_cannot_be_converted():
    net = small()
    net.input(1, 4)
    saved(net, "model.onnx")
    assert "config-value" in own(under(BASE + "addDataConvertToNet = 1\n")) - own(under(BASE))


def test_a_made_up_key_for_float_gets_the_real_one():
    assert "numParamBits = 32" in named(under(BASE + "useFloat32 = 1\n"), "ignored-entry")[0].help


CONVERT = "advanced_options:add_data_convert_ops"


def under_options(options, model="model.onnx", **settings):
    with open("options.json", "w") as file:
        json.dump(options, file)
    return tidlcheck.lint(model, import_config="options.json", config=False, **settings)


@pytest.mark.parametrize(
    ("last", "options", "verdict"),
    [
        (["Relu"], {}, "fails"),
        (["Relu"], {CONVERT: 1}, "fails"),
        (["Relu"], {CONVERT: "2"}, "accelerated"),
        (["Relu"], {CONVERT: 3}, "accelerated"),
        (["Relu"], {"add_data_convert_ops": 3}, "fails"),
        (["Relu"], {"tensor_bits": 16}, "wrong"),
        (["Relu"], {"tensor_bits": 32}, "accelerated"),
        (["Relu"], {"deny_list:layer_type": "Relu"}, "partial"),
        (["Relu", "Softplus"], {}, "fails"),
        (["Sigmoid", "GlobalAveragePool"], {}, "fails"),
        (["GlobalAveragePool"], {}, "accelerated"),
        (["Abs"], {}, "unknown"),
    ],
)
def test_the_runtime_s_options_and_the_hang(last, options, verdict):
    net = Net()
    tensor = net.conv(net.input(1, 3, 8, 8), 3, 4)
    for op in last:
        tensor = net(op, tensor)
    report = under_options(options, net.model())
    assert (report.verdict, report.target.flow) == (verdict, "osrt")


def test_options_that_the_release_ignores():
    options = {CONVERT: 3, "deny_list:layer_name": "Relu_1"}
    assert "ignored-entry" in own(under_options(options, release="8.2")) - own(under_options(options, release="8.6"))


def test_a_job_names_its_model_and_passes():
    tidlcheck.write_config("model.onnx", "job", calibration=np.ones((3, 16, 24)), config=False)
    report = tidlcheck.lint(import_config="job/options.json", config=False)
    assert report.passes("warning") and report.path == "job/tidl_model.onnx"
    with pytest.raises(tidlcheck.SettingsError, match="name the model"):
        under_options({}, None)
