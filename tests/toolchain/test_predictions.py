"""What `log` and `import` take over from `lint`, where TI's tools show no error."""

import sys

import numpy as np
import pytest

import tidlcheck
from support.models import Net
from support.toolchain import SUCCESS, small, tools_folder
from tidlcheck.compilation import run_import
from tidlcheck.compilation.emulation import EmulationCheck

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="TI's importer runs on Linux only")


def log_of(model, tools="11_02_04_00", **settings):
    text = f"| TIDL Tools Version | {tools} |\nTIDL network file : net.bin\n{SUCCESS}\n"
    return tidlcheck.log(text=text, model=model, config=False, **settings)


def import_of(model, folder, **more):
    tools = tools_folder(folder / "tools", ("say", "TIDL network file : net.bin"), ("write", None), ("say", SUCCESS))
    return tidlcheck.run_import(model, folder / "job", tools=tools, fix=False, config=False, **more)


def doubtful():
    """TIDL reads uninitialised memory in place of the pads that this ConvTranspose leaves out."""
    net = Net()
    weights = net.constant(net.random(4, 4, 2, 2))
    net("ConvTranspose", net.conv(net.input(1, 3, 8, 8), 3, 4), weights, kernel_shape=[2, 2], strides=[2, 2])
    model = net.model()
    assert tidlcheck.lint(model, flow="standalone", config=False).verdict == "unknown"
    return model


def silently_wrong():
    """The model, and the name of its fault."""
    net = Net()
    net.conv(net.batch_norm(net("Tanh", net.input(1, 3, 8, 8)), 3), 3, 4)
    model = net.model()
    return model, tidlcheck.lint(model, flow="standalone", config=False).findings[0].name


def test_a_clean_log_does_not_settle_a_doubt_about_the_results():
    report = log_of(doubtful())
    assert (report.verdict, report.passes("error")) == ("unknown", False)
    assert "uninitialised" in report.findings[0].message


def test_a_clean_log_settles_whether_an_operator_is_taken(tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('[onnx]\nRelu.supported = "unknown"\n')
    model = small().model()
    assert tidlcheck.lint(model, flow="standalone", rules=rules, config=False).verdict == "unknown"
    assert log_of(model, rules=rules).verdict == "accelerated"


def test_an_ignored_fault_counts_in_the_verdict_of_a_log():
    model, fault = silently_wrong()
    report = log_of(model, ignore=[fault])
    assert (report.verdict, report.passes(), [item.name for item in report.ignored]) == ("wrong", True, [fault])


def test_the_users_tag_refines_the_line_that_the_log_names():
    model = small().model()
    assert log_of(model, "11_02_16_00", release="11_02_16_00").target.release == "11.2.16"
    assert log_of(model, "10_01_04_00", release="11_02_16_00").target.release == "10.1"


def test_the_users_rules_hold_for_the_release_that_the_log_names(tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('[onnx.Relu.rules.ours]\ncheck = "never"\nstage = "silent"\nlimits.why = "ours is broken"\n')
    assert log_of(small().model(), "10_01_04_00").verdict == "accelerated"
    assert log_of(small().model(), "10_01_04_00", rules=rules).verdict == "wrong"


@on_linux
def test_an_import_keeps_a_doubt_and_its_artefacts(tmp_path):
    result = import_of(doubtful(), tmp_path)
    assert (result.report.verdict, result.report.passes()) == ("unknown", False)
    assert (tmp_path / "job/artifacts/tidl_net.bin").exists()


@on_linux
def test_a_matching_emulation_settles_a_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr(run_import, "_emulate", lambda *_: EmulationCheck(tidlcheck.Emulation(frames=2)))
    frames = np.random.default_rng(0).normal(size=(2, 3, 8, 8))
    assert import_of(doubtful(), tmp_path, calibration=frames).report.passes()


@on_linux
def test_an_ignored_fault_counts_in_the_verdict_of_an_import(tmp_path):
    net = Net()
    weights = net.constant(net.random(8, 2, 2, 2))
    features = net.conv(net.input(1, 3, 8, 8), 3, 8)
    net("ConvTranspose", features, weights, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4, group=2)
    faults = [item.name for item in tidlcheck.lint(net.model(), flow="standalone", config=False).findings]
    report = import_of(net.model(), tmp_path, ignore=faults).report
    assert (report.verdict, report.passes()) == ("wrong", True)
