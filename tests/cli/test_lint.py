"""The command line and the gate, on the sample models."""

import json
import runpy
import subprocess
import sys

import onnx
import pytest

import tidlcheck
from support.linting import single
from support.models import Net, assert_same_results, ops
from support.paths import ROOT
from tidlcheck.cli import main
from tidlcheck.findings import codes
from tidlcheck.target import resolve

SAMPLES = ROOT / "sample_models"
CLEAN, SEGMENTER = str(SAMPLES / "clean.onnx"), str(SAMPLES / "segmenter.onnx")


@pytest.fixture
def saved(tmp_path):
    def save(net):
        onnx.save(net.model(), tmp_path / "model.onnx")
        return str(tmp_path / "model.onnx")

    return save


def test_the_samples_are_what_their_script_makes():
    script = runpy.run_path(str(SAMPLES / "make.py"))
    assert {path.stem for path in SAMPLES.glob("*.onnx")} == set(script["SAMPLES"])
    for name, faults in script["SAMPLES"].items():
        assert onnx.load(SAMPLES / f"{name}.onnx").graph.node == script["segmenter"](**faults).graph.node


@pytest.mark.parametrize(
    ("name", "osrt", "standalone"),
    [("prelu_unsqueeze", "fails", "wrong"), ("separate_pads", "wrong", "wrong"), ("identity_bias", "fails", "fails"),
     ("segmenter", "fails", "fails")],
)  # fmt: skip
def test_each_faulty_sample_is_stopped_and_then_cured(name, osrt, standalone, tmp_path):
    path, fixed = SAMPLES / f"{name}.onnx", tmp_path / "fixed.onnx"
    assert [tidlcheck.lint(path, flow=flow).verdict for flow in ("osrt", "standalone")] == [osrt, standalone]
    assert main(["lint", str(path)]) == 1
    assert main(["fix", str(path), "-o", str(fixed), "--require-verified"]) == 0
    assert main(["lint", str(fixed)]) == main(["lint", str(fixed), "--flow", "standalone"]) == 0
    assert not {"Unsqueeze", "Pad", "Identity"} & set(ops(onnx.load(fixed)))
    assert_same_results(onnx.load(path), onnx.load(fixed))


def test_the_text_leads_with_the_verdict_and_names_the_route(capsys):
    main(["lint", SEGMENTER])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"{SEGMENTER}: fails") and len(lines) < 25
    assert any("'stem.act.weight' through Unsqueeze 'stem.act.unsqueeze'" in line for line in lines)


def test_a_thousand_knock_on_effects_take_one_line_after_their_cause(saved, capsys):
    net = Net()
    x = net.input("batch", 4)
    for _ in range(1000):
        x = net("Tanh", x)
    assert main(["lint", saved(net)]) == 1
    text = capsys.readouterr().out
    assert text.count("\n") <= 10 and text.index("dynamic-input") < text.index("1,000 nodes, whose shapes")
    main(["lint", saved(net), "--verbose"])
    assert capsys.readouterr().out.count("unknown-shape") == 1000


def test_json_has_every_model_even_if_one_is_unreadable(capsys):
    assert main(["lint", CLEAN, "absent.onnx", SEGMENTER, "--format", "json"]) == 2
    document = json.loads(capsys.readouterr().out)
    clean, absent, segmenter = document["models"]
    assert document["schema"] == 1
    assert (clean["verdict"], absent["verdict"], segmenter["verdict"]) == ("accelerated", "unreadable", "fails")
    assert clean["target"] == {"device": "tda4vm", "release": "11.2", "flow": "osrt", "bits": 8}
    assert (clean["path"], clean["subgraphs"]) == (CLEAN, 1)
    assert clean["nodes"][0] == {
        "name": "stem.conv", "op": "Conv", "output": "stem.conv_out", "placement": "accelerator", "subgraph": 0,
    }  # fmt: skip
    first = segmenter["findings"][0]
    assert first.keys() >= {"code", "name", "severity", "node", "output", "message", "help", "evidence", "fix"}
    assert (first["severity"], first["fix"]) == ("error", {"name": "fold-constants", "safety": "exact"})


@pytest.mark.parametrize(
    ("net", "flags", "statuses"),
    [
        (single("Relu", (1, 4)), [], [0, 0, 0]),
        (single("Relu", (1, 4)), ["--device", "am62a", "--release", "11.2"], [0, 0, 1]),
        (single("Softplus", (1, 4)), [], [0, 1, 1]),
        (single("Softplus", (1, 4)), ["--flow", "standalone"], [1, 1, 1]),
        (single("Gather", (4, 4), [0, 2]), [], [1, 1, 1]),
    ],
    ids=["clean", "warning", "fallback", "error", "unknown"],
)
def test_exit_status_by_threshold(net, flags, statuses, saved):
    path = saved(net)
    assert [main(["lint", path, *flags, "--fail-on", level]) for level in ("error", "fallback", "warning")] == statuses
    assert main(["lint", path, *flags]) == statuses[1]


def test_option_flags_reach_the_prediction(capsys):
    main(
        [
            "lint",
            CLEAN,
            "--deny-types",
            "Concat, PRelu",
            "--deny-types",
            "Conv",
            "--max-num-subgraphs",
            "1",
            "--format",
            "json",
        ]
    )
    (report,) = json.loads(capsys.readouterr().out)["models"]
    assert report["subgraphs"] == 1
    assert {found["op"] for found in report["findings"] if found["name"] == "denied-node"} == {
        "Concat",
        "PRelu",
        "Conv",
    }


@pytest.mark.parametrize(
    "arguments", [[], ["lint"], ["lint", CLEAN, "--bits", "4"], ["lint", CLEAN, "--device", "x"], ["explain", "Konv"]]
)
def test_wrong_usage_is_one_line_and_status_2(arguments):
    done = subprocess.run([sys.executable, "-m", "tidlcheck", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_name_cannot_steer_the_terminal(form, saved, capsys):
    net = Net()
    net("Softplus", net.input(1, 4), name="a\x1b[2J\nerror: forged\u202e")
    main(["lint", saved(net), "--format", form])
    text = capsys.readouterr().out
    assert "forged" in text and not any(bad in text for bad in ("\x1b", "\nerror: forged", "\u202e"))


def test_the_gate_raises_with_the_findings_and_prints_nothing(capfd):
    assert tidlcheck.check(onnx.load(CLEAN)).verdict == "accelerated"
    with pytest.raises(tidlcheck.CheckFailed, match=r"stem\.act\.unsqueeze") as caught:
        tidlcheck.check(SEGMENTER)
    assert caught.value.report.verdict == "fails"
    assert tidlcheck.check(single("Softplus", (1, 4)).model(), fail_on="error").verdict == "partial"
    assert capfd.readouterr() == ("", "")


def test_lint_needs_no_runtime():
    script = f"import sys, tidlcheck; tidlcheck.lint({SEGMENTER!r}); sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_every_code_is_explained_with_an_example_a_cure_and_its_source(capsys):
    for code in codes().values():
        assert main(["explain", code.code.lower()]) == 0
        text = capsys.readouterr().out
        assert all(part in text for part in (code.name, "Example:", "Cure:", "Evidence", "Source:")), code.name


def test_operators_are_explained_from_the_tables(capsys):
    for op in (*resolve().release.onnx, "softplus"):
        assert main(["explain", op]) == 0
    text = capsys.readouterr().out
    assert "1024" in text and "Softplus\n\nTIDL 11.2 has no layer" in text


def test_the_report_on_an_unreadable_file_names_the_settings(tmp_path):
    settings = tmp_path / "tidlcheck.toml"
    settings.write_text('fail_on = "warning"\n')
    report = tidlcheck.lint(tmp_path / "absent.onnx", config=settings)
    assert (report.verdict, report.fail_on, report.settings_file) == ("unreadable", "warning", str(settings))
