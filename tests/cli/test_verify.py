import importlib.util
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.models import Net, random_feeds, run
from support.paths import ROOT
from support.verifying import classifier, node_of, with_weights_changed
from tidlcheck.cli import main

DOCS = ROOT / "docs"
EXAMPLES = re.findall(
    r"```console\n\$ tidlcheck (verify .*)\n([^`]*)```", (DOCS / "verify-examples.md").read_text("utf-8")
)
HAS_TVM = importlib.util.find_spec("tvm") is not None


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    runpy.run_path(str(ROOT / "examples" / "verify_cases.py"))["main"](folder)
    return folder


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_the_worked_examples_say_what_the_page_shows(cases, monkeypatch, capsys, command, shown):
    monkeypatch.chdir(cases)
    assert main(shlex.split(command if HAS_TVM else command.replace("--backend tvm", ""))) == 1
    causes = [re.findall(r"(?m)^(?!layers|note)[a-z -]+: .{20}", text) for text in (capsys.readouterr().out, shown)]
    assert causes[0] == causes[1] != []


def test_the_page_has_all_its_examples():
    assert len(EXAMPLES) == 6


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = classifier()
    node_of(model, "conv1").name = "conv\x1b[2J\n1"
    onnx.save(model, "a.onnx")
    onnx.save(with_weights_changed(model, "conv\x1b[2J\n1"), "b.onnx")
    np.save("x.npy", random_feeds(model)["image"])
    np.save("y.npy", run(model)[0])
    return tmp_path


def test_json_and_exit_statuses(files, capsys):
    assert main(["verify", "a.onnx", "a.onnx", "--format", "json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["schema"], document["first_divergence"], document["diagnoses"]) == (1, None, [])
    assert main(["verify", "a.onnx", "b.onnx", "--format", "json"]) == 1
    document = json.loads(capsys.readouterr().out)
    assert (document["first_divergence"]["node"], document["first_divergence"]["output"]) == ("conv\x1b[2J\n1", "t4")
    assert {"name", "message", "help"} <= set(document["diagnoses"][0])


def test_names_cannot_steer_the_terminal(files, capsys):
    assert main(["verify", "a.onnx", "b.onnx", "-v"]) == 1
    text = capsys.readouterr().out
    assert "\x1b" not in text and "conv\\x1b[2J\\n1" in text


def test_it_says_when_no_hypothesis_fits(files, capsys):
    np.save("other.npy", np.sin(np.load("y.npy")))
    assert main(["verify", "y.npy", "other.npy"]) == 1
    assert "no diagnosis" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("dtype", "flags"), [("float32", []), ("float16", []), ("float64", ["--raw-dtype", "FLOAT64"])]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_bare_buffer_takes_its_form_from_the_other_side(files, dtype, flags, order):
    np.load("y.npy").astype(dtype).tofile("y.BIN")
    assert main(["verify", *["y.npy", "y.BIN"][::order], *flags]) == 0
    assert main(["verify", *["a.onnx", "y.BIN"][::order], "--data", "x.npy", *flags]) == 0


def test_two_bare_buffers_are_floats(files, capsys):
    np.load("y.npy").tofile("y.bin")
    (np.load("y.npy") * 3).tofile("z.bin")
    assert main(["verify", "y.bin", "z.bin"]) == 1
    assert "is the reference x 3\n" in capsys.readouterr().out


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", 0)])
def test_a_bare_buffer_of_bytes(files, capsys, dtype, zero):
    values = np.load("y.npy")
    np.rint(values / np.abs(values).max() * 127 + zero).astype(dtype).tofile("y.bin")
    assert main(["verify", "y.npy", "y.bin"]) == 1
    assert f"holds {dtype} values that were never" in capsys.readouterr().out


def test_one_buffer_may_hold_all_outputs(files):
    net = Net()
    x = net.input(1, 3, 12, 12)
    model = net.model(net("Sin", x), net("GlobalMaxPool", x))
    onnx.save(model, "two.onnx")
    np.concatenate([values.ravel() for values in run(model)]).tofile("both.raw")
    assert main(["verify", "two.onnx", "both.raw", "--data", "x.npy"]) == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.onnx absent.npy", "absent.npy: no such file"),
        ("absent.onnx y.npy", "absent.onnx: cannot read"),
        ("y.npy text.npy", "not a sound .npy"),
        ("y.npy text.npz", "not a sound .npy"),
        ("y.npy pickled.npy", "not a sound .npy"),
        ("y.npy words.npy", "not real numbers"),
        ("y.npy empty.bin", "holds 0 bytes"),
        ("y.npy folder", "no traces"),
        ("y.npy y.npy --data x.npy", "nothing to feed"),
        ("y.npy y.npy --backend tvm", "need no back end"),
        ("a.onnx a.onnx --backend onnxrt", "did you mean 'onnxruntime'"),
        ("a.onnx a.onnx --backend litert", "does not run this format"),
        ("a.onnx a.onnx --data y.npy", "the input is [1,3,12,12]"),
        ("a.onnx a.onnx --image text.npy", "not a sound .npy"),
        ("a.onnx a.onnx --image i.png --mean 1,2", "3 channels"),
        ("a.onnx a.onnx --image i.png --std 0", "no 0"),
        ("a.onnx a.onnx --mean 3", "apply to --image"),
        ("a.onnx a.onnx --tolerance nan", "--tolerance"),
        ("a.onnx a.onnx --indices t1", "did you mean 't10'"),
        ("a.onnx a.onnx --input-shape img=1,3", "did you mean 'image'"),
        ("a.onnx y.npy --save-inputs y.npy", "will not overwrite"),
        ("a.onnx other.onnx", "fits none"),
    ],
)
def test_bad_input_gets_one_line(files, capsys, arguments, words):
    for name in ("text.npy", "text.npz"):
        Path(name).write_text("1,2,3")
    np.save("pickled.npy", np.array([{}]))
    np.save("words.npy", np.array(["a"]))
    Path("empty.bin").touch()
    Path("folder").mkdir()
    onnx.save(classifier(side=8), "other.onnx")
    assert main(["verify", *arguments.split()]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert words in output.err
