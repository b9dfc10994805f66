"""`import`, against a stand-in for TI's importer."""

import json
import sys
import time
from pathlib import Path

import onnx
import pytest

import tidlcheck
from support.detectors import ssd, suppressed
from support.models import Net, ops
from support.toolchain import SUCCESS, command, saved, small, tools_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TI's importer runs on Linux only")
STARTED = ("say", "TIDL network file : net.bin")
WELL = (STARTED, ("write", None), ("say", SUCCESS))


def imported(tmp_path, steps, model=None, folder="out", tools="tools", **more):
    tools = tools_folder(tmp_path / tools, *steps)
    return tidlcheck.run_import((model or small()).model(), tmp_path / folder, tools=tools, config=False, **more)


def test_a_clean_import(tmp_path):
    lines = []
    result = imported(tmp_path, WELL, progress=lines.append)
    assert (result.report.verdict, result.status, len(result.artifacts)) == ("accelerated", 0, 2)
    assert lines == Path(result.log).read_text().splitlines() == [STARTED[1], SUCCESS]
    seen = json.loads((tmp_path / "tools/seen.json").read_text())
    assert seen["is_terminal"] and all(seen["found"]) and seen["libraries"].startswith(str(tmp_path / "tools"))
    assert "random frames" in " ".join(result.config.notes)


@pytest.mark.parametrize(
    ("steps", "verdict", "name"),
    [
        ((("say", "Conv Layer c's coeff cannot be found"), *WELL), "wrong", "substitute-weights"),
        ((("say", "Skipping Performance Simulation"), *WELL), "fails", "not-compiled"),
        ((STARTED, ("write", None)), "unknown", "no-outcome"),
        ((STARTED, ("say", SUCCESS)), "fails", "incomplete-artifacts"),
        ((*WELL, ("exit", 255)), "fails", "import-error"),
        ((STARTED, ("signal", "SIGSEGV")), "fails", "importer-crash"),
        ((STARTED, ("signal", "SIGKILL")), "fails", "importer-crash"),
    ],
)
def test_neither_the_exit_status_nor_old_files_prove_anything(steps, verdict, name, tmp_path):
    (tmp_path / "out/artifacts").mkdir(parents=True)
    for stale in ("tidl_net.bin", "tidl_io_1.bin"):
        (tmp_path / "out/artifacts" / stale).write_text("old")
    result = imported(tmp_path, steps, fix=False)
    assert (result.report.verdict, result.report.findings[0].name) == (verdict, name)
    assert STARTED[1] in Path(result.log).read_text()


def test_a_float_import_needs_no_network_compiler(tmp_path):
    assert imported(
        tmp_path, (*WELL[:2], ("say", "Network compiler returned with error")), as_float=True
    ).report.passes()


def test_the_time_limit_ends_what_the_importer_started(tmp_path):
    result = imported(tmp_path, (STARTED, ("hang", None)), timeout=2)
    assert result.report.verdict == "fails" and "time ran out" in result.report.findings[0].message
    state = Path(f"/proc/{(tmp_path / 'tools/child').read_text()}/stat")
    for _ in range(100):
        try:
            if state.read_text().split()[2] == "Z":
                return
        except OSError:
            return
        time.sleep(0.05)
    pytest.fail("the importer's child still runs")


def test_it_fixes_first_and_stops_on_what_remains_unless_forced(tmp_path):
    net = Net()
    net("MaxPool", net.conv(net.input(1, 3, 16, 16), 3, 4), kernel_shape=[5, 5], pads=[2] * 4)
    assert imported(tmp_path, WELL, net, fix=False).log is None and not (tmp_path / "tools/seen.json").exists()
    assert "max-pool-chain" in imported(tmp_path, WELL, net).applied

    net = Net()
    net("Det", net.conv(net.input(1, 3, 8, 8), 3, 4))
    stopped, forced = (imported(tmp_path, WELL, net, force=force) for force in (False, True))
    assert (stopped.log, stopped.report.verdict, forced.status) == (None, "fails", 0)


def test_a_detector_is_imported_as_its_backbone(tmp_path):
    result = tidlcheck.run_import(ssd(ending=suppressed()), tmp_path / "out", tools=tools_folder(tmp_path / "t", *WELL))
    assert result.report.passes() and set(ops(onnx.load(tmp_path / "out/tidl_model.onnx"))) == {"Conv", "Relu"}
    assert json.loads((tmp_path / "t/seen.json").read_text())["config"]["metaArchType"] == "3"


def test_the_importer_sees_only_plain_paths(tmp_path):
    odd = 'a b, "c" #d; $(e)'
    result = imported(tmp_path, WELL, small(name=odd), folder=odd, tools=f"{odd} tools")
    assert result.report.passes() and len(result.artifacts) == 2
    seen = json.loads((tmp_path / f"{odd} tools/seen.json").read_text())
    assert all(seen["found"]) and not set(' "#;$').intersection("".join(seen["config"].values()))


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TIDL_TOOLS_PATH", raising=False)
    model, tools = saved(small(), tmp_path / "m.onnx"), tools_folder(tmp_path / "tools", *WELL)
    status, out, progress = command(capsys, "import", model, "--tools", "tools")
    assert status == 0 and "Imported m_tidl/artifacts/tidl_net.bin" in out
    assert "Compiled Successfully" in progress and "\x1b" not in progress
    status, out, progress = command(capsys, "import", model, "--tools", tools, "-q", "--format", "json")
    assert (json.loads(out)["models"][0]["verdict"], progress) == ("accelerated", "")
    for arguments in (
        (),
        ("--tools", "."),
        ("--tools", tools, "--flow", "osrt", "--python", "absent"),
        ("--tools", tools, "--timeout", "0"),
    ):
        status, _, error = command(capsys, "import", model, *arguments)
        assert (status, error.count("\n")) == (2, 1)


def other():
    return small(1, 3, 8, 8)


def complaints(folder, **more):
    diagnosis = tidlcheck.doctor(artifacts=folder, flow="standalone", config=False, **more)
    return [found.name for found in diagnosis.findings]


@pytest.mark.parametrize("steps", [(STARTED, ("signal", "SIGSEGV")), (STARTED, ("write", None), ("exit", 1))])
def test_good_artefacts_outlast_a_bad_import_and_are_known_to_be_stale(steps, tmp_path):
    imported(tmp_path, WELL)
    artifacts = tmp_path / "out/artifacts"
    before = {path.name: path.stat().st_ino for path in artifacts.iterdir()}
    assert complaints(artifacts) == []
    result = imported(tmp_path, steps, other())
    assert {path.name: path.stat().st_ino for path in artifacts.iterdir()} == before
    assert all(Path(path).parent.name == "rejected" for path in result.artifacts)
    assert complaints(artifacts) == ["stale-artifacts"]
    assert not result.artifacts or complaints(tmp_path / "out/rejected") == ["stale-artifacts"]
    assert imported(tmp_path, WELL, other()).report.passes() and complaints(artifacts) == []
    assert not list(tmp_path.glob("out/rejected/*")) and not list(tmp_path.glob("out/.*"))


def test_a_refused_import_leaves_no_log_that_passes(tmp_path):
    imported(tmp_path, WELL)
    net = Net()
    net("Det", net.conv(net.input(1, 3, 8, 8), 3, 4))
    assert imported(tmp_path, WELL, net).log is None
    assert not tidlcheck.log(tmp_path / "out/import.log", config=False).passes()
    assert complaints(tmp_path / "out/artifacts") == ["stale-artifacts"]


def test_doctor_knows_the_model_of_the_artefacts(tmp_path):
    model, tools = saved(small(), tmp_path / "m.onnx"), tools_folder(tmp_path / "tools", *WELL)
    tidlcheck.run_import(model, tmp_path / "out", tools=tools, config=False)
    for path in (model, tmp_path / "out/tidl_model.onnx"):
        assert complaints(tmp_path / "out/artifacts", model=path) == []
    assert complaints(tmp_path / "out/artifacts", model=saved(other(), model)) == ["stale-artifacts"]


def test_artefacts_made_by_hand_are_stale_once_the_job_changes(tmp_path):
    def configure(net):
        tidlcheck.write_config(net.model(), tmp_path, flow="standalone", config=False)

    configure(small())
    for name in ("tidl_net.bin", "tidl_io_1.bin"):
        (tmp_path / "artifacts" / name).write_text("binary")
    configure(small())
    assert complaints(tmp_path / "artifacts") == []
    configure(other())
    assert complaints(tmp_path / "artifacts") == ["stale-artifacts"]


@pytest.mark.parametrize("name", ["import.cfg", "import.log", "artifacts/tidl_net.bin"])
def test_a_users_file_is_replaced_only_by_force(name, tmp_path):
    imported(tmp_path, WELL)
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(tidlcheck.ModelError, match="will not overwrite"):
        imported(tmp_path, WELL)
    assert (tmp_path / "out" / name).read_text() == "mine"
    assert imported(tmp_path, WELL, force=True).report.passes()
    assert (tmp_path / "out" / name).read_text() != "mine"


def test_an_unverified_change_is_not_imported_unasked(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    net = Net()
    net("MaxPool", net.conv(net.input(1, 3, 16, 16), 3, 4), kernel_shape=[5, 5], pads=[2] * 4)
    for force in (False, True):
        result = imported(tmp_path, WELL, net, force=force)
        assert (result.log, result.report.passes(), result.report.findings[0].name) == (None, False, "unverified-fix")
    assert imported(tmp_path, WELL, net, require_verified=False).report.passes()
    assert imported(tmp_path, WELL).report.passes()
