"""`config`."""

import json
import os
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tidlcheck
from support.models import Net, run
from support.toolchain import command, own, saved, small
from tidlcheck.toolchain.config.parse import parse

ODD_NAMES = ["left image", "a,b", 'say "x"', "a#b", "it's $(x); `y`\n"]


def written(model, folder, *arguments, **more):
    return tidlcheck.write_config(model, folder, *arguments, config=False, **more)


def entries(folder):
    config = parse((folder / "import.cfg").read_bytes())
    assert not config.findings
    return config.values


def test_a_standalone_config_has_the_model_s_sizes_and_the_flags(tmp_path):
    for level, name in enumerate(("a.bmp", "b c.PNG")):
        Image.new("RGB", (9, 9), (level, 10, 20)).save(tmp_path / name)
    model, out = saved(small(), tmp_path / "m.onnx"), tmp_path / "out"
    flags = {"calibration": tmp_path, "mean": [1, 2, 3], "scale": 0.5, "bgr": True, "bits": 16, "tools": "/opt/ti"}
    result = written(model, out, flow="standalone", **flags)
    values = entries(out)
    expected = {"modelType": 2, "inputNetFile": str(model), "inWidth": [24], "inHeight": [16], "inNumChannels": [3]}
    expected |= {"inMean": [1, 2, 3], "inScale": [0.5] * 3, "inDataFormat": [0], "numFrames": 2, "numParamBits": 16}
    assert values.items() >= (expected | {"perfSimConfig": "/opt/ti/device_config.cfg", "foldPreBnConv2D": 0}).items()
    assert (values["inElementType"], values["rawDataInElementType"], values["inFileFormat"]) == ([0], [0], 1)
    assert np.fromfile(values["inData"], "uint8").reshape(2, 3, -1).mean(axis=2).tolist() == [[20, 10, 0], [20, 10, 1]]
    assert result.report.verdict == "accelerated" and not own(result.report)


def test_the_width_of_a_top_k_is_not_left_to_chance(tmp_path):
    net = Net()
    net("TopK", net.input(1, 3, 8), [2], outputs=2)
    key = "advanced_options:use16BitForTopK"
    for name, model, release, expected in (
        ("a", net, "11.2", 0),
        ("b", net, "11.0", None),
        ("c", small(), "11.2", None),
    ):
        written(model.model(), tmp_path / name, release=release)
        assert json.loads((tmp_path / name / "options.json").read_text()).get(key) == expected


def test_float_and_arrays(tmp_path):
    frames = np.arange(2 * 3 * 16 * 24, dtype="float32").reshape(2, 3, 16, 24)
    np.save(tmp_path / "frames.npy", frames)
    written(small().model(), tmp_path, flow="standalone", as_float=True, calibration=tmp_path / "frames.npy")
    values = entries(tmp_path)
    assert (values["numParamBits"], values["numFrames"], values["inFileFormat"]) == (32, 2, 1)
    assert np.array_equal(np.fromfile(values["inData"], "<f4"), frames.ravel())


def test_the_options_avoid_what_lint_found(tmp_path):
    net = Net()
    net.conv(net.batch_norm(net("Tanh", net.input(1, 3, 8, 8)), 3), 3, 4)
    assert tidlcheck.lint(net.model(), config=False).verdict == "wrong"
    assert written(net.model(), tmp_path, flow="standalone").report.verdict == "accelerated"
    assert entries(tmp_path)["foldPreBnConv2D"] == 0

    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 3, 4)
    net("Relu", net("Mul", x, net("Sigmoid", x)))
    assert tidlcheck.lint(net.model(), config=False).verdict == "wrong"
    assert written(net.model(), tmp_path).report.verdict == "partial"
    denied = json.loads((tmp_path / "options.json").read_text())["deny_list:layer_name"]
    assert tidlcheck.lint(net.model(), deny_nodes=denied, config=False).verdict == "partial"


def test_a_mean_that_the_importer_would_put_on_the_wrong_axis_goes_into_the_frames(tmp_path):
    net = Net()
    net("Relu", net.input(1, 8, 8, 3))
    result = written(net.model(), tmp_path, flow="standalone", calibration=np.ones((8, 8, 3)), mean=[1, 2, 3])
    assert "inMean" not in entries(tmp_path) and any("application must apply" in note for note in result.notes)
    assert np.fromfile(entries(tmp_path)["inData"], "<f4").tolist() == [0, -1, -2] * 64


def test_an_unread_input_is_left_out_stand_alone(tmp_path):
    net = small()
    net.input(1, 4, name="spare")
    assert written(net.model(), tmp_path, flow="standalone").report.passes()
    assert [value.name for value in onnx.load(tmp_path / "tidl_model.onnx").graph.input] == ["image"]


def test_only_options_that_the_release_reads_are_written(tmp_path):
    for release, key in (("8.2", "deny_list"), ("8.6", "deny_list:layer_type")):
        written(small().model(), tmp_path, release=release, deny_types="Relu")
        assert json.loads((tmp_path / "options.json").read_text())[key] == "Relu"
    written(small().model(), tmp_path, release="8.6", deny_nodes="Relu_1")
    with pytest.raises(tidlcheck.SettingsError, match="ignores deny_list:layer_name"):
        written(small().model(), tmp_path, release="8.2", deny_nodes="Relu_1")


def test_the_user_s_frames_are_neither_replaced_nor_added_to(tmp_path):
    (own_frames := tmp_path / "calibration").mkdir()
    np.savez(own_frames / "0000.npz", image=np.ones((3, 3, 16, 24)), labels=np.arange(3))
    before = (own_frames / "0000.npz").read_bytes()
    for source in (own_frames, tmp_path):
        written(small().model(), tmp_path, calibration=source, force=True)
        assert len(json.loads((tmp_path / "job.json").read_text())["frames"]) == 3
    assert [path.read_bytes() for path in own_frames.iterdir()] == [before]


def test_the_user_s_own_script_stays_unless_forced(tmp_path):
    (tmp_path / "compile.py").write_text("mine")
    assert written(small().model(), tmp_path).command.endswith("tidl_compile.py")
    assert (tmp_path / "compile.py").read_text() == "mine"
    script = (tmp_path / "tidl_compile.py").read_text()
    written(small().model(), tmp_path, force=True)
    assert (tmp_path / "compile.py").read_text() == script and not (tmp_path / "tidl_compile.py").exists()


@pytest.mark.parametrize("name", ["job.json", "options.json", "tidl_model.onnx", "calibration/0000.npz"])
def test_an_edited_file_needs_force_and_stops_all_the_writing(name, tmp_path):
    written(small().model(), tmp_path, calibration=np.ones((3, 3, 16, 24)))
    (tmp_path / name).write_text("mine")
    with pytest.raises(tidlcheck.ModelError, match="`force`"):
        written(small().model(), tmp_path, calibration=np.ones((2, 3, 16, 24)))
    assert (tmp_path / name).read_text() == "mine" and len(os.listdir(tmp_path / "calibration")) == 3
    written(small().model(), tmp_path, calibration=np.ones((2, 3, 16, 24)), force=True)
    assert (tmp_path / name).read_bytes() != b"mine" and len(os.listdir(tmp_path / "calibration")) == 2


@pytest.mark.parametrize("name", ODD_NAMES)
def test_no_name_breaks_a_config(name, tmp_path, monkeypatch):
    net = Net()
    net("Relu", net.conv(net.input(1, 3, 8, 8, name=name), 3, 4), name=name)
    net.nodes[-1].output[0] = name + "!"
    model, out = saved(net, tmp_path / f"{name}.onnx"), tmp_path / name
    result = written(model, out, flow="standalone")
    monkeypatch.chdir(out)
    assert result.report.passes() and tidlcheck.lint(import_config="import.cfg", config=False).passes()
    copy = onnx.load(entries(out)["inputNetFile"])
    assert entries(out)["inDataNamesList"] == copy.graph.input[0].name
    assert np.array_equal(run(copy)[0], run(net.model())[0])


def test_tflite_has_its_channels_last_and_its_operators_by_number(tmp_path):
    path = tmp_path / "model.tflite"
    with tarfile.open(Path(__file__).parents[1] / "corpus/tflite.tar.xz") as corpus:
        path.write_bytes(corpus.extractfile("activation-hard_swish.tflite").read())
    assert not own(written(path, tmp_path / "a", flow="standalone").report)
    written(path, tmp_path / "b", deny_types="CONV_2D")
    assert json.loads((tmp_path / "b/options.json").read_text())["deny_list:layer_type"] == "3"
    assert (tmp_path / "b/tidl_model.tflite").read_bytes() == path.read_bytes()
    _, height, width, channels = json.loads((tmp_path / "b/job.json").read_text())["inputs"][0]["shape"]
    assert [entries(tmp_path / "a")[key] for key in ("inHeight", "inWidth", "inNumChannels")] == [
        [height],
        [width],
        [channels],
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--mean", "1,2"], "each of the 3 channels"),
        (["--scale", "1/0"], "not a list of numbers"),
        (["--calibration", "absent.png"], "is not there"),
        (["--calibration", "wrong.npy"], "no stack of frames"),
        (["--calibration", "tidl_model.onnx"], "is no image or array"),
        (["--detector", "yolov5"], "no detector's heads"),
        (["--release", "10.1,11.2"], "one release"),
        (["-o", "."], "will not overwrite"),
        (["-o", "wrong.npy"], "cannot write"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("wrong.npy", np.zeros((3, 8, 8)))
    before = saved(small(), tmp_path / "tidl_model.onnx").read_bytes()
    status, _, error = command(capsys, "config", "tidl_model.onnx", "-o", "out", *arguments)
    assert (status, error.count("\n")) == (2, 1) and words in error
    assert (
        sorted(os.listdir()) == ["tidl_model.onnx", "wrong.npy"]
        and (tmp_path / "tidl_model.onnx").read_bytes() == before
    )


def test_the_command(tmp_path, capsys):
    model = saved(small(1, 3, "h", "w"), tmp_path / "m.onnx")
    assert "--input-shape" in command(capsys, "config", model, "-o", tmp_path / "out")[2]
    arguments = ("config", model, "-o", tmp_path / "out", "--input-shape", "image=1,3,8,8")
    status, out, _ = command(capsys, *arguments)
    assert status == 0 and "compile.py" in out and "accelerated" in out
    document = json.loads(command(capsys, *arguments, "--format", "json")[1])
    assert document["models"][0]["verdict"] == "accelerated" and all(map(os.path.exists, document["files"]))
