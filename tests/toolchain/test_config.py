"""`config`, and the script that it writes."""

import json
import os
import runpy
import sys
import tarfile
import types
from pathlib import Path

import numpy as np
import onnx
import pytest

import tidlcheck
from support.models import Net, assert_same_results, random_feeds, run
from support.toolchain import command, own, saved, small
from tidlcheck.toolchain.config.parse import parse

ODD_NAMES = ["left image", "a,b", 'say "x"', "a#b", "it's $(x); `y`\n"]


def written(model, folder, *arguments, **more):
    return tidlcheck.write_config(model, folder, *arguments, config=False, **more)


def entries(folder):
    config = parse((folder / "import.cfg").read_bytes())
    assert not config.findings
    return config.values


def compiled(folder, monkeypatch, *arguments, providers=("TIDLCompilationProvider",)):
    """Runs the script on a stand-in for TI's runtime. Answers its options and what it was fed."""
    seen = types.SimpleNamespace(feeds=[])

    def session(model, settings, providers, provider_options):
        seen.options, seen.model = provider_options[0], onnx.load(model)
        return types.SimpleNamespace(run=lambda _, feeds: seen.feeds.append(feeds))

    runtime = types.SimpleNamespace(
        get_available_providers=lambda: providers,
        SessionOptions=types.SimpleNamespace,
        GraphOptimizationLevel=types.SimpleNamespace(ORT_DISABLE_ALL=0),
        InferenceSession=session,
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", runtime)
        patch.setenv("TIDL_TOOLS_PATH", str(folder))
        patch.setattr(sys, "argv", ["compile.py", *map(str, arguments)])
        runpy.run_path(str(folder / "compile.py"))
    return seen


def test_a_standalone_config_has_the_model_s_sizes_and_the_flags(tmp_path):
    for name in ("b c.PNG", "a.jpg", "notes.txt"):
        (tmp_path / name).write_text(name)
    model, out = saved(small(), tmp_path / "m.onnx"), tmp_path / "out"
    flags = {"calibration": tmp_path, "mean": [1, 2, 3], "scale": 0.5, "bgr": True, "bits": 16, "tools": "/opt/ti"}
    result = written(model, out, flow="standalone", **flags)
    values = entries(out)
    expected = {"modelType": 2, "inputNetFile": str(model), "inWidth": [24], "inHeight": [16], "inNumChannels": [3]}
    expected |= {"inMean": [1, 2, 3], "inScale": [0.5] * 3, "inDataFormat": [0], "numFrames": 2, "numParamBits": 16}
    assert values.items() >= (expected | {"perfSimConfig": "/opt/ti/device_config.cfg", "foldPreBnConv2D": 0}).items()
    with open(values["inData"]) as listing:
        assert [(out / line.split()[0]).read_text() for line in listing] == ["a.jpg", "b c.PNG"]
    assert result.report.verdict == "accelerated" and not own(result.report)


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


def test_the_script_feeds_every_frame_to_a_model_with_its_shapes(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).uniform(0, 255, (5, 3, 16, 24))
    np.savez(tmp_path / "frames.npz", image=frames)
    out = tmp_path / "out"
    model = small("batch", 3, 16, 24).model(shapes=False)
    result = written(model, out, calibration=tmp_path / "frames.npz", mean=[1, 2, 3], scale=2)
    seen = compiled(out, monkeypatch)
    assert seen.options["advanced_options:calibration_frames"] == len(seen.feeds) == 5
    expected = (frames - np.reshape([1, 2, 3], (3, 1, 1))) * 2
    np.testing.assert_allclose(np.concatenate([feed["image"] for feed in seen.feeds]), expected, rtol=1e-6)
    assert tidlcheck.lint(seen.model, config=False).passes("warning") and result.report.passes("warning")
    assert_same_results(model, seen.model)


def test_the_script_says_what_it_lacks(tmp_path, monkeypatch):
    written(small().model(), tmp_path)
    np.save(frame := tmp_path / "frame.npy", np.zeros((3, 16, 24)))
    with pytest.raises(SystemExit, match="calibration frames"):
        compiled(tmp_path, monkeypatch)
    with pytest.raises(SystemExit, match="not TI's"):
        compiled(tmp_path, monkeypatch, frame, providers=())
    assert len(compiled(tmp_path, monkeypatch, frame, frame).feeds) == 2
    (tmp_path / "artifacts" / "old.bin").touch()
    with pytest.raises(SystemExit, match="not empty"):
        compiled(tmp_path, monkeypatch, frame)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_no_name_breaks_a_config_or_a_script(name, tmp_path, monkeypatch):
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

    np.savez(tmp_path / "frames.npz", **random_feeds(net.model()))
    assert written(model, out, calibration=tmp_path / "frames.npz", deny_nodes=[name]).report.verdict == "partial"
    seen = compiled(out, monkeypatch)
    assert seen.options["deny_list:layer_name"] == seen.model.graph.node[-1].name
    assert list(seen.feeds[0]) == [seen.model.graph.input[0].name]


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
