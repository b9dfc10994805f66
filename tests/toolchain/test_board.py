"""`import` for the runtimes, and the folder for the board, on a stand-in for TI's ONNX Runtime."""

import ast
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import tidlcheck
from support.detectors import ssd, suppressed, yolo
from support.models import Net
from support.toolchain import small
from tidlcheck.compilation.detections import count_matches
from tidlcheck.frames.loader import load_frames
from tidlcheck.toolchain.config.job import read_job
from tidlcheck.toolchain.config.osrt import script_text
from tidlcheck.toolchain.config.param_yaml import _inline
from tidlcheck.toolchain.meta_arch.read import parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TI's tools run on Linux only")

# It compiles to files that mean nothing, and runs on the CPU. FAULT chooses what goes wrong.
RUNTIME = """
import os, sys, types
FAULT = os.environ.get("FAULT")
SessionOptions = types.SimpleNamespace
GraphOptimizationLevel = types.SimpleNamespace(ORT_DISABLE_ALL="off")

def get_available_providers():
    return [] if FAULT == "stock" else ["TIDLCompilationProvider", "TIDLExecutionProvider"]

class InferenceSession:
    def __init__(self, model, settings=None, providers=(), provider_options=()):
        self.provider, self.session = providers[0], None
        if self.provider == "TIDLCompilationProvider":
            files = {"allowedNode.txt": "1 1 0", "onnxrtMetaData.txt": "0:subGraphName=subgraph_0"}
            files.update({"subgraph_0_tidl_net.bin": str(os.getpid()), "subgraph_0_tidl_io_1.bin": "io"})
            for name, text in files.items():
                with open(os.path.join(provider_options[0]["artifacts_folder"], name), "w") as file:
                    file.write(text)
            print("Skipping Performance Simulation" if FAULT == "pc only" else "")
            print("==== Subgraph Compiled Successfully ====")
            return
        print("optimiser", getattr(settings, "graph_optimization_level", "on"))
        ours = sys.modules.pop("onnxruntime")
        paths, sys.path[:] = sys.path[:], [path for path in sys.path if path != os.path.dirname(__file__)]
        sys.modules.update(STOCK)
        import onnxruntime as stock
        STOCK["onnxruntime"], sys.modules["onnxruntime"], sys.path[:] = stock, ours, paths
        self.session = stock.InferenceSession(model, providers=["CPUExecutionProvider"])
        self.get_inputs, self.get_outputs = self.session.get_inputs, self.session.get_outputs

    def get_providers(self):
        return ["CPUExecutionProvider" if FAULT == "fallback" and self.session else self.provider]

    def run(self, names, feeds):
        if self.session:
            return [-values if FAULT == "wrong" else values for values in self.session.run(names, feeds)]

STOCK = {}
"""
RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 256, (3, 3, 16, 24)).astype(np.float32)
NORMALISED = {"mean": [120, 110, 100], "scale": [0.017, 0.018, 0.02]}


@pytest.fixture(autouse=True)
def runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runtime").mkdir()
    (tmp_path / "runtime/onnxruntime.py").write_text(RUNTIME)
    (tmp_path / "runtime/tidlcheck.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "runtime"))
    monkeypatch.setenv("TIDL_TOOLS_PATH", str(tmp_path / "runtime"))


def imported(model=None, **more):
    more = {"calibration": FRAMES, "calibration_iterations": 1, "fix": False, **NORMALISED, **more}
    return tidlcheck.run_import(model or small().model(), "job", flow="osrt", config=False, **more)


def run(*command):
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=120, check=False)
    return done.returncode, done.stdout + done.stderr


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def infer_script():
    module = types.ModuleType("infer")
    module.__file__ = "job/infer.py"
    exec(script_text("infer.py"), module.__dict__)
    return module


def test_from_an_export_to_a_folder_that_runs_elsewhere():
    net = Net()
    net("MaxPool", net.conv(net.input(1, 3, 16, 24, name="a, b"), 3, 4), kernel_shape=[5, 5], pads=[2] * 4)
    result = imported(net.model(), fix=True, ort_optimizer="off", uint8_input=True)
    assert result.report.passes() and "max-pool-chain" in result.applied and result.accuracy.is_met
    assert [output.is_usable for output in result.emulation.outputs] == [True] and not result.is_pc_only
    assert tidlcheck.doctor(artifacts="job/artifacts", config=False).passes()
    os.rename(result.board, "elsewhere")
    np.save("frames.npy", FRAMES)
    status, text = run("elsewhere/infer.py", "frames.npy")
    assert status == 0 and "optimiser off" in text and "median of 3" in text
    assert tidlcheck.verify(net.model(), "outputs.npz").matches
    expected = (FRAMES - np.reshape(NORMALISED["mean"], (3, 1, 1))) * np.reshape(NORMALISED["scale"], (3, 1, 1))
    np.testing.assert_allclose(np.load("outputs.npz")["a, b"][:, 0], expected, atol=1e-6)
    params = Path("elsewhere/param.yaml").read_text()
    assert "input_optimization: true" in params and "tensor(uint8)" in params and "optimiser on" in params


def test_the_cut_post_processing_runs_after_the_network():
    model = ssd(ending=suppressed())
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    np.save("frames.npy", RANDOM.uniform(0, 255, (2, *shape)))
    assert imported(model, calibration="frames.npy", cut_postprocessing=True, emulate=False).report.passes()
    status, text = run("job/board/infer.py", "frames.npy", "--split")
    assert status == 0 and "Post-processing" in text
    assert {output.name for output in model.graph.output} <= set(np.load("outputs-0001.npz"))
    assert tidlcheck.verify(model, "outputs-0001.npz").matches


def test_a_bad_import_leaves_the_last_good_folder(monkeypatch):
    imported(emulate=False)
    before = content("job/board") | content("job/artifacts")
    for fault, verdict in (("wrong", "wrong"), ("fallback", "fails")):
        monkeypatch.setenv("FAULT", fault)
        result = imported(small(name="other").model())
        assert (result.report.verdict, result.report.findings[0].name) == (verdict, "emulation-differs")
        assert result.board is None and content("job/board") | content("job/artifacts") == before
    status, text = run("job/infer.py")
    assert status == 2 and "another model" in text


def test_artefacts_for_a_pc_alone_are_kept_only_if_asked_and_refused_on_a_board(monkeypatch, capsys):
    monkeypatch.setenv("FAULT", "pc only")
    result = imported(emulate=False)
    assert (result.report.passes(), result.is_pc_only, result.board) == (False, True, None)
    result = imported(ignore="not-compiled", emulate=False)
    assert result.report.passes() and result.is_pc_only
    script, job = infer_script(), json.loads(Path("job/job.json").read_text())
    script.IS_PC = True
    assert script.checked_artifacts(job).name == "artifacts"
    script.IS_PC = False
    with pytest.raises(SystemExit):
        script.checked_artifacts(job)
    assert "only on a PC" in capsys.readouterr().err


def test_the_script_and_import_replace_each_others_files_but_not_the_users():
    tidlcheck.write_config(small().model(), "job", calibration=FRAMES, scale=1, config=False)
    assert run("job/compile.py")[0] == 0 and Path("job/board/model/tidl_model.onnx").exists()
    assert imported(emulate=False).report.passes()
    assert run("job/compile.py")[0] == 0
    Path("job/board/param.yaml").write_text("mine")
    assert "will not overwrite" in run("job/compile.py")[1]
    with pytest.raises(tidlcheck.ModelError, match="will not overwrite"):
        imported()
    assert Path("job/board/param.yaml").read_text() == "mine"
    np.savez("outputs.npz", mine=1)
    assert run("job/board/infer.py")[0] == 2 and list(np.load("outputs.npz")) == ["mine"]


def test_a_python_without_the_runtime_is_named_before_any_work(monkeypatch):
    monkeypatch.setenv("FAULT", "stock")
    with pytest.raises(tidlcheck.SettingsError, match="is not TI's"):
        imported()
    assert not Path("job").exists()


def taking(shape, dtype):
    net = Net()
    x = net.input(*shape, dtype=dtype, name="image")
    net("Relu", net("DequantizeLinear", x, np.float32(1 / 255), np.int8(-128)) if dtype == "int8" else x)
    return net.model()


@pytest.mark.parametrize(
    ("shape", "dtype", "how"),
    [
        ((1, 3, 16, 24), "float32", NORMALISED),
        ((2, 3, 16, 24), "float32", {"resize": "letterbox", "bgr": True, **NORMALISED}),
        ((1, 16, 24, 3), "float32", {"resize": "crop", **NORMALISED}),
        ((1, 1, 16, 24), "float32", {"std": 255}),
        ((1, 3, 16, 24), "float32", {"uint8_input": True, **NORMALISED}),
        ((1, 3, 16, 24), "int8", {}),
        ((1, 3, 16, 24), "int8", {"scale": 1 / 300}),
    ],
)
def test_infer_prepares_the_same_numbers_as_the_loader(shape, dtype, how):
    colours = Image.fromarray(RANDOM.integers(0, 256, (37, 29, 3), np.uint8))
    sideways = Image.Exif()
    sideways[0x0112] = 6
    colours.save("a.jpg", exif=sideways)
    colours.convert("P").save("b.png")
    Image.fromarray(RANDOM.integers(0, 65536, (20, 50), np.uint16)).save("c.png")
    np.save("d.npy", RANDOM.integers(0, 256, (2, *shape), np.uint8))
    tidlcheck.write_config(taking(shape, dtype), "job", config=False, **how)
    job, table = read_job(Path("job/job.json")), json.loads(Path("job/job.json").read_text())
    inputs = [given | more for given, more in zip(table["inputs"], table["board"]["conversions"], strict=True)]
    for name in ("a.jpg", "b.png", "c.png", "d.npy"):
        frames = infer_script().frames_in([Path(name)], inputs, table["preprocessing"], False)
        for ours, theirs in zip(load_frames(name, job.inputs, job.preprocessing), frames, strict=True):
            assert ours["image"].dtype == theirs["image"].dtype
            np.testing.assert_array_equal(ours["image"], theirs["image"])


def test_uint8_input_is_exact_at_the_padded_border_too():
    model = small().model()
    result = tidlcheck.write_config(model, "job", uint8_input=True, config=False, **NORMALISED)
    assert result.report.verdict == "accelerated"
    assert json.loads(Path("job/options.json").read_text())["advanced_options:pre_batchnorm_fold"] == 0
    values = (FRAMES[:1] - np.reshape(NORMALISED["mean"], (3, 1, 1))) * np.reshape(NORMALISED["scale"], (3, 1, 1))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": values.astype("f")})
    actual = onnxruntime.InferenceSession("job/tidl_model.onnx").run(None, {"image": FRAMES[:1].astype(np.uint8)})
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    for more in ({}, {"scale": 1, "flow": "standalone"}):
        with pytest.raises(tidlcheck.SettingsError, match="uint8_input"):
            tidlcheck.write_config(model, "job", uint8_input=True, config=False, **more)


def test_names_and_small_numbers_stay_what_they_are_in_yaml():
    assert _inline('a"\n: !!x \\é') == r'"a\U00000022\U0000000a: !!x \U0000005c\U000000e9"'
    assert _inline([1e-5, 2.0, "null", None]) == '[0.00001, 2.0, "null", null]'
    ast.parse(script_text("infer.py"), feature_version=(3, 6))


def test_a_detection_counts_only_if_the_heads_hold_it():
    tidlcheck.write_config(yolo(5), "job", config=False)
    assert 'task_type: "detection"' in read_job(Path("job/job.json")).board.param_yaml
    (block,) = parse(Path("job/meta_arch.prototxt").read_bytes())
    level = block.fields.yolo_param[0]
    heads = {name: np.full((1, len(level.anchor_width) * 9, 4, 4), -9.0) for name in block.heads}
    # The first anchor, in the middle of the cell of row 1 and column 2, with class 3.
    heads[level.input][0, :9, 1, 2] = [0, 0, 0, 0, 9, -9, -9, -9, 9]
    centre = np.array([2.5 * block.fields.in_width / 4, 1.5 * block.fields.in_height / 4])
    half = np.array([level.anchor_width[0], level.anchor_height[0]]) / 2

    def matched(shift=0, score=1, label=3):
        row = [*(centre + shift - half), *(centre + shift + half), score, label]
        counts = count_matches(block, heads, {"rows": np.array([row])})
        return counts.matched, counts.total

    assert matched() == (1, 1)
    assert matched(shift=half) == matched(score=0.5) == matched(label=2) == matched(score=0) == (0, 1)
