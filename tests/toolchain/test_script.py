"""The script that `config` writes, on a stand-in for TI's runtime."""

import ast
import json
import os
import pickle
import subprocess
import sys
import types

import numpy as np
import onnx
import pytest
from PIL import Image

import tidlcheck
from support.models import Net, assert_same_results, random_feeds
from support.toolchain import small

# Like TI's, it writes its binaries during the last calibration run. FAULT chooses what goes wrong.
RUNTIME = """
import os, pickle, signal, types
FAULT = os.environ["FAULT"]
SessionOptions = types.SimpleNamespace
GraphOptimizationLevel = types.SimpleNamespace(ORT_DISABLE_ALL="off")

def get_available_providers():
    return [] if FAULT == "stock" else ["TIDLCompilationProvider"]

class InferenceSession:
    def __init__(self, model, settings, providers, provider_options):
        level = getattr(settings, "graph_optimization_level", "on")
        self.seen = dict(model=model, level=level, options=provider_options[0], feeds=[])
        self.write("allowedNode.txt", "0" if FAULT == "nothing offloaded" else "1 1 0")

    def write(self, name, text):
        with open(os.path.join(self.seen["options"]["artifacts_folder"], name), "w") as file:
            file.write(text)

    def get_providers(self):
        return ["CPUExecutionProvider"] if FAULT == "fallback" else get_available_providers()

    def run(self, outputs, feeds):
        self.seen["feeds"].append(feeds)
        with open("seen.pickle", "wb") as file:
            pickle.dump(self.seen, file)
        if FAULT == "exit 0":
            os._exit(0)
        if FAULT == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if FAULT == "invoke":
            print("ERROR: TIDLRT_invoke failed")
        print("** 2 WARNINGS 1 ERRORS **" if FAULT == "model check" else "** 2 WARNINGS 0 ERRORS **")
        if FAULT == "dies at exit":
            import atexit; atexit.register(os._exit, 9)
        if len(self.seen["feeds"]) == self.seen["options"]["advanced_options:calibration_frames"]:
            for name in ("onnxrtMetaData.txt", "subgraph_0_tidl_net.bin", "subgraph_0_tidl_io_1.bin"):
                self.write(name, "" if FAULT == "empty" and "net" in name else str(len(self.seen["feeds"])))
"""
FRAMES = np.random.default_rng(0).uniform(0, 255, (5, 3, 16, 24))


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runtime").mkdir()
    (tmp_path / "runtime/onnxruntime.py").write_text(RUNTIME)
    return tmp_path / "job"


def written(model=None, **more):
    return tidlcheck.write_config(model or small().model(), "job", config=False, **more)


def compiled(*arguments, fault=""):
    """The exit status and all that was printed, and what the runtime was given."""
    environment = {**os.environ, "PYTHONPATH": "runtime", "TIDL_TOOLS_PATH": ".", "FAULT": fault}
    command = [sys.executable, "job/compile.py", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    seen = {}
    if os.path.exists("seen.pickle"):
        with open("seen.pickle", "rb") as file:
            seen = pickle.load(file)
    return types.SimpleNamespace(status=done.returncode, text=done.stdout + done.stderr, **seen)


def fed(run):
    return np.concatenate([feed["image"] for feed in run.feeds])


def test_it_feeds_every_frame_to_a_model_with_its_shapes_and_needs_no_tidlcheck(job):
    (job.parent / "runtime/tidlcheck.py").write_text("raise ImportError")
    model = small("batch", 3, 16, 24).model(shapes=False)
    result = written(model, calibration=FRAMES, mean=[1, 2, 3], scale=2)
    run = compiled()
    assert (run.status, run.options["advanced_options:add_data_convert_ops"]) == (0, 3)
    np.testing.assert_allclose(fed(run), (FRAMES - np.reshape([1, 2, 3], (3, 1, 1))) * 2, rtol=1e-6)
    assert tidlcheck.lint(run.model, config=False).passes("warning") and result.report.passes("warning")
    assert_same_results(model, onnx.load(run.model))
    assert "tidlcheck is not installed" in compiled("a.png").text
    ast.parse((job / "compile.py").read_text(), feature_version=(3, 6))


@pytest.mark.parametrize(("chosen", "level"), [(None, "on"), ("off", "off")])
def test_it_uses_the_level_of_the_optimiser_that_config_names(chosen, level):
    result = written(calibration=FRAMES, scale=1, ort_optimizer=chosen)
    assert compiled().level == level and any(f"optimiser {level}" in note for note in result.notes)


def test_an_image_gives_the_same_numbers_by_every_way():
    Image.fromarray(FRAMES[0].transpose(1, 2, 0).astype("uint8")).resize((50, 20)).save("a.png")
    flags = {"mean": [1, 2, 3], "std": 58, "bgr": True, "resize": "letterbox"}
    tidlcheck.verify(small().model(), small().model(), images="a.png", save_inputs="x.npy", **flags)
    written(calibration="a.png", **flags)
    np.testing.assert_array_equal(fed(compiled()), np.load("x.npy"))
    np.testing.assert_array_equal(fed(compiled("a.png", "a.png")), np.load("x.npy").repeat(2, axis=0))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("stock", "not TI's"),
        ("fallback", "fell back to the CPU"),
        ("nothing offloaded", "offloaded nothing"),
        ("empty", "0 of 1 subgraphs"),
        ("exit 0", "compilation failed"),
        ("killed", "signal 9"),
        ("model check", "1 ERRORS"),
        ("invoke", "TIDL printed 'TIDLRT_invoke failed'"),
    ],
)
def test_it_fails_without_whole_artefacts(job, fault, words):
    written(calibration=FRAMES, scale=1)
    before = sorted(os.listdir(job))
    run = compiled(fault=fault)
    assert run.status == 1 and words in run.text and "Traceback" not in run.text
    assert sorted(os.listdir(job)) == before


def test_good_artefacts_stay_until_there_are_better_ones(job):
    network = job / "artifacts/subgraph_0_tidl_net.bin"
    written(calibration=FRAMES, scale=1)
    assert compiled(fault="dies at exit").status == 0
    assert any("earlier compilation" in note for note in written(calibration=FRAMES[:2], scale=1).notes)
    run = compiled(fault="empty")
    assert (run.status, network.read_text()) == (1, "5") and "STALE" in run.text
    assert (compiled().status, network.read_text()) == (0, "2")
    (job / "artifacts/mine.txt").write_text("notes")
    run = compiled()
    assert run.status == 1 and "mine.txt" in run.text and (job / "artifacts/mine.txt").exists()


def test_it_says_that_it_lacks_frames():
    written()
    run = compiled()
    assert run.status == 1 and "no calibration frames" in run.text


def test_a_job_whose_frames_are_not_prepared_still_runs(job):
    written()
    (job / "calibration").mkdir()
    np.savez(job / "calibration/0000.npz", FRAMES[:1])
    inputs = [{"name": "image", "shape": [1, 3, 16, 24], "dtype": "float32"}]
    stored = {"model": "tidl_model.onnx", "inputs": inputs, "frames": ["calibration/0000.npz"]}
    (job / "job.json").write_text(json.dumps({**stored, "mean": [1.0] * 3, "scale": [2.0] * 3, "bgr": False}))
    run = compiled()
    assert (run.status, run.level) == (0, "off")
    np.testing.assert_allclose(fed(run), (FRAMES[:1] - 1) * 2, rtol=1e-6)


@pytest.mark.parametrize("name", ["left image", "file", 'it\'s "$(x)"; `y`,#\n'])
def test_no_name_breaks_it(name):
    net = Net()
    net("Relu", net.conv(net.input(1, 3, 8, 8, name=name), 3, 4), name=name)
    assert written(net.model(), calibration=random_feeds(net.model()), deny_nodes=[name]).report.verdict == "partial"
    run = compiled()
    copy = onnx.load(run.model).graph
    assert (run.options["deny_list:layer_name"], list(run.feeds[0])) == (copy.node[-1].name, [copy.input[0].name])
