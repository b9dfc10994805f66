"""Naming a release, the evidence behind its answers, and the commands that show several."""

import json
import subprocess
import sys
from dataclasses import replace

import onnx
import pytest

import tidlcheck
from support.linting import lint, named
from support.models import Net
from tidlcheck.checks import rulebook
from tidlcheck.cli import main
from tidlcheck.graph import FORMATS
from tidlcheck.target import Target, resolve, tables

ALL = ["1.0", "8.2", "8.6", "9.0", "9.1", "9.2", "10.0", "10.1", "11.0", "11.1", "11.2", "11.2.12", "11.2.16", "12.0"]


def chain(*ops, opset=9):
    net = Net(opset, 4)
    x = net.input(1, 4, 8, 8)
    for op in ops:
        x = net(op, x)
    return net.model()


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, model, *flags):
        onnx.save(model, tmp_path / "m.onnx")
        return main([command, str(tmp_path / "m.onnx"), "--isolated", *flags]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("given", "release"),
    [
        ("9.2", "9.2"),
        ("09_02_09_00", "9.2"),
        ("09.02", "9.2"),
        (" v9.2 ", "9.2"),
        (9.2, "9.2"),
        (10, "10.0"),
        (10.0, "10.0"),
        ("01.00.00.00", "1.0"),
        ("06.01.00.15", "1.0"),
        ("tidl_j721e_08_02_00_11", "8.2"),
        ("TIDL 11.02.04", "11.2"),
        ("10_00_07_00", "10.0"),
        ("08_05_00_11", "8.5"),
        ("11_02_14_00", "11.2.14"),
        ("11_02_16_00", "11.2.16"),
        ("11_02_17_00", "11.2.17"),
        ("12_00_02_00", "12.0"),
    ],
)
def test_a_release_answers_to_what_users_have_at_hand(given, release):
    assert lint(chain("Relu"), release=given).target.release == release


@pytest.mark.parametrize("given", ["0.9", "12.1", "latest", "", "9.2.", "9.2,x", "1.2.3.4.5", "٩.٢"])
def test_a_release_that_no_table_reaches_is_an_error(given):
    with pytest.raises(tidlcheck.SettingsError, match="unknown release"):
        lint(chain("Relu"), release=given)


@pytest.mark.parametrize("release", ALL)
def test_every_table_binds_and_says_how_well_it_is_known(release):
    profile = resolve(Target(release=release), flow_is_chosen=False)
    for format in FORMATS:
        book = rulebook(replace(profile, format=format))
        evidence = {rule.evidence for op in profile.release.operators(format) for rule in book.all_rules(op)}
        assert ("measured" in evidence) == (release == "11.2")
    basis = lint(chain("Relu"), release=release).basis
    assert (basis.evidence == "measured") == (release == "11.2")
    assert tables.releases() == ALL


def test_a_fault_measured_on_11_2_is_likely_elsewhere():
    net = Net(9, 4)
    net.conv(net.batch_norm(net.input(1, 4, 8, 8), 4), 4, 4)
    for release in ALL:
        (found,) = named(lint(net, release=release), "shift-before-padded-conv")
        expected = ("measured", False) if release == "11.2" else ("inferred", True)
        assert (found.effect, found.evidence, "likely" in found.message) == ("wrong", *expected)


def test_a_fact_keeps_its_evidence_where_its_table_states_it():
    net = Net(9, 4)
    net("PRelu", net.input(1, 4, 8, 8), net.random(4, 1, 1))
    assert [lint(net, release=release).findings[0].evidence for release in ("9.2", "8.2")] == ["source", "inferred"]
    assert lint(chain("Abs"), release="10.0").findings[0].evidence == "documented"


def test_between_two_tables_only_what_both_say_holds():
    assert lint(chain("Relu"), release="8.5").verdict == "accelerated"
    assert lint(chain("Softplus"), release="8.5").verdict == "partial"
    report = lint(chain("Relu", "Tanh"), release="8.5")
    assert (report.verdict, report.passes("error"), report.basis.neighbours) == ("unknown", False, ("8.2", "8.6"))
    assert [node.placement for node in report.nodes] == ["accelerator", "unknown"]
    assert report.findings[0].message.startswith("in 8.2, but not in 8.6: ")


def test_a_release_with_one_flow_defaults_to_it():
    assert lint(chain("Relu"), release="1.0").target.flow == "standalone"
    with pytest.raises(tidlcheck.SettingsError, match="has no osrt flow"):
        lint(chain("Relu"), release="1.0", flow="osrt")
    assert lint(chain("Relu"), release="7.3").verdict == "accelerated"
    assert lint(chain("Relu"), release="7.3", flow="osrt").verdict == "unknown"


def test_the_gate_holds_for_every_release_named():
    assert tidlcheck.check(chain("Abs"), release="10.1,11.2", config=False).verdict == "accelerated"
    with pytest.raises(tidlcheck.CheckFailed, match=r"TIDL 10\.0"):
        tidlcheck.check(chain("Abs"), release=["11.2", "10.0"], config=False)
    flows = [report.target.flow for report in tidlcheck.lint_releases(chain("Abs"), flow="osrt", config=False)]
    assert flows == ["standalone", *["osrt"] * 13]


def test_all_releases_are_one_table(run):
    status, out, _ = run("lint", chain("Relu", "Abs", "Relu"), "--release", "all")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()[4:18]}
    assert (status, list(rows)) == (1, ALL)
    assert rows["10.0"] == ["osrt", "partial", "2", "documented", "O301", "Abs"]
    assert "as it is on 10.1, 11.0, 11.1, 11.2, 11.2.16, 12.0." in out
    status, out, _ = run("lint", chain("Relu"), "--release", "all", "--format", "json")
    assert (status, [model["target"]["release"] for model in json.loads(out)["models"]]) == (0, ALL)


def test_a_report_says_how_well_its_release_is_known(run):
    assert "Release 8.5: answered from 8.2 and 8.6" in run("lint", chain("Relu"), "--release", "8.5")[1]


def test_targets_lists_devices_and_releases(capsys):
    assert main(["targets"]) == 0
    out = capsys.readouterr().out
    assert "dra829" in out and "09_02_09_00" in out
    assert main(["targets", "--format", "json"]) == 0
    releases = {release["name"]: release for release in json.loads(capsys.readouterr().out)["releases"]}
    assert (list(releases), releases["1.0"]["flows"], releases["9.2"]["max_opset"]) == (ALL, ["standalone"], 18)


@pytest.mark.parametrize(
    ("topic", "release", "says"),
    [
        ("Sub", "11.2", "11.2 no longer refused: neither operand is a constant"),
        ("Sub", "8.2", "TIDL 8.2 has no layer"),
        ("Min", "11.1", "11.0: no layer; 11.2: taken"),
        ("Clip", "1.0", "Nothing says whether"),
        ("tflite:SUB", "9.2", "10.0 taken"),
        ("F512", "11.2", "Shown for release: 1.0"),
        ("Concat", "9.2", "09_02_09_00"),
        ("GroupQueryAttention", "11.2", "12.0 not known"),
    ],
)
def test_explain_shows_how_a_rule_changed(capsys, topic, release, says):
    assert main(["explain", topic, "--release", release, "--isolated"]) == 0
    assert says in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("format", ["onnx", "tflite", "tensorflow"])
def test_every_table_binds_in_a_process_that_has_seen_no_other_format(format):
    program = f"""
from tidlcheck.manual.history import own_tables
from tidlcheck.checks import rulebook
for profile in own_tables({format!r}):
    rulebook(profile).validate()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
