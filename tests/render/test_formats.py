"""The formats for CI, each read back by a parser of its own."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt

import tidlcheck
from support.models import assert_same_results
from support.reports import CLEAN, HOSTILE, SAMPLES, SEGMENTER, pooled, run, saved
from tidlcheck.cli.output import FORMATS
from tidlcheck.errors import plain


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def three(tmp_path):
    """A pass, a fallback and an unreadable file."""
    (tmp_path / "empty.onnx").touch()
    saved(pooled("pool"), tmp_path / "my models" / "a,b.onnx")
    return CLEAN, "my models/a,b.onnx", "empty.onnx"


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_never_changes_the_exit_status(format, three, capsys):
    assert [run(capsys, "lint", model, "--format", format)[0] for model in three] == [0, 1, 2]
    assert run(capsys, "fix", three[1], "--dry-run", "--format", format)[0] == 0


def test_sarif(three, capsys):
    document = json.loads(run(capsys, "lint", *three, "--format", "sarif")[1])
    (sarif,) = document["runs"]
    pool, empty = sarif["results"]
    assert (document["version"], pool["ruleId"], pool["level"], empty["ruleId"]) == ("2.1.0", "O307", "error", "M101")
    assert [sarif["tool"]["driver"]["rules"][found["ruleIndex"]]["id"] for found in (pool, empty)] == ["O307", "M101"]
    assert pool["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "my%20models/a%2Cb.onnx"
    assert sarif["invocations"] == [{"executionSuccessful": False}]


@pytest.mark.parametrize(("flag", "levels"), [("--fail-on=error", ["warning"]), ("--ignore=O307", [])])
def test_sarif_follows_what_counts(three, capsys, flag, levels):
    results = json.loads(run(capsys, "lint", three[1], "--format=sarif", flag)[1])["runs"][0]["results"]
    assert [result["level"] for result in results] == levels


def test_junit(three, capsys):
    suite = ElementTree.fromstring(run(capsys, "lint", *three, "--format", "junit")[1]).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(case.get("name"), case[0].tag) for case in suite] == list(
        zip(three, ("system-out", "failure", "error"), strict=True)
    )


def test_github(three, capsys):
    lines = run(capsys, "lint", three[1], "--format", "github")[1].splitlines()
    assert [line.split(",")[0] for line in lines] == [
        f"::{level} file=my models/a%2Cb.onnx" for level in ("notice", "error")
    ]
    assert "MaxPool 'pool'%0Ait has kernel 5x5" in lines[1]


def test_markdown(three, capsys):
    page = MarkdownIt("js-default").render(run(capsys, "lint", *three, "--format", "markdown")[1])
    assert re.findall(r"<td>(\w+)</td>\n<td>(?:<strong>)?(yes|no)", page) == [
        ("accelerated", "yes"),
        ("partial", "no"),
        ("unreadable", "no"),
    ]


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text_in_every_format(name, tmp_path, capsys):
    model = saved(pooled(name), tmp_path / "model.onnx")
    out = {format: run(capsys, "lint", model, "--format", format)[1] for format in FORMATS}
    shown = f"MaxPool '{plain(name)}'"
    assert all(text.replace("\n", "").isprintable() for text in out.values())
    assert shown in out["text"]
    assert name in [found["node"] for found in json.loads(out["json"])["models"][0]["findings"]]
    assert shown in ElementTree.fromstring(out["junit"]).find(".//failure").text

    results = json.loads(out["sarif"])["runs"][0]["results"]
    assert name in [place["name"] for found in results for place in found["locations"][0].get("logicalLocations", ())]
    assert not any(re.search(r"\]\(|(?<!\{)\{\d", found["message"]["text"]) for found in results)

    commands = [re.fullmatch(r"::\w+ file=[^:,]*,title=[^:,]*::(.*)", line) for line in out["github"].splitlines()]
    assert any(shown in command[1].replace("%0A", "\n").replace("%25", "%") for command in commands) and all(commands)

    inline = [token for block in MarkdownIt().parse(out["markdown"]) for token in block.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert shown in [token.content for token in inline if token.type == "code_inline"]

    assert out["html"].count("<script") == out["html"].count("</script") == 2 and "<img" not in out["html"]
    data = json.loads(re.search(r'application/json">(.*?)</script>', out["html"])[1])
    assert plain(name) in [box["name"] for box in data["views"][0]["boxes"]]


@pytest.mark.parametrize(("file", "start"), [("r.sarif", '{"$schema'), ("R.XML", "<?xml"), ("r.txt", CLEAN)])
def test_a_file_gets_the_format_of_its_suffix_and_the_text_is_still_printed(file, start, tmp_path, capsys):
    for _ in range(2):
        assert "accelerated (every node" in run(capsys, "lint", CLEAN, "-o", file)[1]
    assert (tmp_path / file).read_text().startswith(start)


@pytest.mark.parametrize("victim", ["model.onnx", "other.onnx", "weights.data", "settings.toml", "no/such/report"])
def test_a_report_replaces_no_input(victim, tmp_path, capsys):
    for name in ("model.onnx", "other.onnx", "weights.data"):
        saved(pooled(), tmp_path / name)
    (tmp_path / "settings.toml").write_text("# empty\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, error = run(capsys, "lint", "model.onnx", "--rules", "settings.toml", "-o", victim)
    assert (status, out, error.count("\n")) == (2, "", 1) and victim in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_fix_refuses_one_name_for_the_model_and_the_report(tmp_path, capsys):
    assert run(capsys, "fix", CLEAN, "-o", "out", "--report", "./out")[0] == 2
    assert not list(tmp_path.iterdir())


def test_an_annotated_model_has_the_findings_and_computes_the_same(tmp_path, capsys):
    assert run(capsys, "lint", SEGMENTER, "--annotate", "seen.onnx")[0] == 1
    model, original = onnx.load(tmp_path / "seen.onnx"), onnx.load(SEGMENTER)
    pad = next(node for node in model.graph.node if node.name == "[tidlcheck W606] stem.pad")
    assert "error W606 pad-merge: TIDL merges it" in pad.doc_string and ": fails" in model.doc_string
    onnx.checker.check_model(model)
    assert_same_results(original, model)


def test_annotating_leaves_a_model_in_memory_alone_and_stores_its_shapes(tmp_path):
    model = pooled(HOSTILE[0]).model(shapes=False)
    before = model.SerializeToString()
    assert tidlcheck.annotate(model, tmp_path / "seen.onnx", config=False).verdict == "partial"
    assert model.SerializeToString() == before
    assert len(onnx.load(tmp_path / "seen.onnx").graph.value_info) == len(model.graph.node) - 1


@pytest.mark.parametrize(
    ("models", "out", "cause"),
    [
        (["model.onnx"], "model.onnx", "it is the input"),
        (["model.onnx", CLEAN], "seen.onnx", "takes one model"),
        ([SAMPLES / "converted_from_onnx.pb"], "seen.onnx", "only an ONNX model"),
    ],
)
def test_what_cannot_be_annotated(models, out, cause, tmp_path, capsys):
    saved(pooled(), tmp_path / "model.onnx")
    status, _, error = run(capsys, "lint", *models, "--annotate", out)
    assert status == 2 and cause in error and not (tmp_path / "seen.onnx").exists()


def test_the_file_is_written_though_nobody_reads_the_text(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tidlcheck", "lint", SEGMENTER, "--isolated", "-o", tmp_path / "r.json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
    assert json.loads((tmp_path / "r.json").read_text())["models"][0]["verdict"] == "fails"
