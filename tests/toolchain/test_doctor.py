"""`doctor`, on installations and artefacts that are made up here."""

import importlib.util
import json
import platform
import shutil
import struct
import types

import pytest

import tidlcheck
from support.models import Net
from support.toolchain import command, tools_folder
from tidlcheck.toolchain import installation


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One that is ready to compile for release 11.2."""
    site, tools = tmp_path / "site", tools_folder(tmp_path / "tools")
    (site / "onnxruntime/capi").mkdir(parents=True)
    library = site / "onnxruntime/capi/state.so"
    library.write_bytes(b"..TIDLCompilationProvider..")
    (site / "onnxruntime_tidl-1.15.0.dist-info").mkdir()
    record = site / "onnxruntime_tidl-1.15.0.dist-info/METADATA"
    record.write_text("Name: onnxruntime_tidl\nVersion: 1.15.0\n")
    spec = types.SimpleNamespace(origin=str(site / "onnxruntime/__init__.py"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: spec)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(installation, "CPU_INFO", tmp_path / "cpuinfo")
    (tmp_path / "cpuinfo").write_text("flags : sse avx avx2 fma\n")
    monkeypatch.setenv("TIDL_TOOLS_PATH", str(tools))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/usr/lib:{tools}/")
    monkeypatch.delenv("TIDL_RT_AVX_REF", raising=False)
    return types.SimpleNamespace(tools=tools, library=library, record=record, root=tmp_path, patch=monkeypatch)


def messages(**more):
    return [found.message for found in tidlcheck.doctor(config=False, **more).findings]


def dangle(path):
    path.unlink()
    path.symlink_to("../build/absent")


def test_a_ready_machine_passes_and_nothing_is_run(machine, capsys):
    status, out, _ = command(capsys, "doctor")
    assert status == 0 and "TI's 1.15.0, which goes with tools 10_01_00_01 to 11_02_16_00" in out
    assert json.loads(command(capsys, "doctor", "--format", "json")[1])["findings"] == []
    assert not (machine.tools / "seen.json").exists()


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda m: (m.tools / "ti_cnnperfsim.out").unlink(), "the network compiler, is missing"),
        (lambda m: dangle(m.tools / "libvx_tidl_rt.so"), "a link to '../build/absent'"),
        (lambda m: (m.tools / "ti_cnnperfsim.out").chmod(0o644), "is not executable"),
        (lambda m: (m.tools / "libvx_tidl_rt.so").write_text("<html>"), "is no program"),
        (lambda m: (m.tools / "libvx_tidl_rt.so").write_bytes(b"\x7fELF" + bytes(14) + b"\xb7\0"), "another processor"),
        (lambda m: (m.tools / "device_config.cfg").write_text("DEVICE_NAME = 260\n"), "for AM62A or AM67A, not TDA4VM"),
        (lambda m: m.patch.setenv("TIDL_TOOLS_PATH", str(m.root)), "holds none of TI's tools"),
        (lambda m: m.patch.delenv("TIDL_TOOLS_PATH"), "no tools folder is given"),
        (lambda m: m.patch.delenv("LD_LIBRARY_PATH"), "does not hold the tools folder"),
        (lambda m: m.patch.setenv("LD_LIBRARY_PATH", f"{tools_folder(m.root / 'old')}:{m.tools}"), "other tools first"),
        (lambda m: m.library.write_bytes(b"stock"), "has overwritten TI's"),
        (
            lambda m: m.record.write_text("Name: onnxruntime-tidl\nVersion: 1.14.0+10000005\n"),
            "tidlcheck assumes 11_02_04_00",
        ),
        (lambda m: m.patch.setattr(importlib.util, "find_spec", lambda _: None), "no ONNX Runtime"),
        (lambda m: (m.root / "cpuinfo").write_text("flags : avx\n"), "lacks AVX2, FMA"),
        (lambda m: m.patch.setattr(platform, "machine", lambda: "aarch64"), "Linux on aarch64"),
    ],
)
def test_each_fault_is_found_alone(machine, harm, words):
    harm(machine)
    assert [words in message for message in messages()] == [True]


def test_remedies_and_what_a_flow_does_not_need(machine):
    (machine.root / "cpuinfo").write_text("flags : sse\n")
    machine.patch.setenv("TIDL_RT_AVX_REF", "0")
    machine.record.write_text("Name: onnxruntime-tidl\nVersion: 1.14.0+10000000\n")
    assert not messages(release="09_02_09_00")
    machine.library.unlink()
    machine.patch.delenv("LD_LIBRARY_PATH")
    assert not messages(flow="standalone")


@pytest.fixture
def artifacts(tmp_path):
    """Those of `split()`, with the runtime's nodes in another order than the file's."""
    (tmp_path / "tempDir").mkdir()
    (tmp_path / "allowedNode.txt").write_bytes(b"2\r\n1\r\n2\r\n1\r\n0\r\n")
    (tmp_path / "onnxrtMetaData.txt").write_text("0:subGraphName=subgraph_0\n1:subGraphName=subgraph_1\n")
    rows = ("0 last Conv", "1 odd one Softplus", "2 first Conv")
    (tmp_path / "tempDir/graphvizInfo.txt").write_text("3\n" + "".join(f"{row} outputAdjNodes 0 y\n" for row in rows))
    for name in ("0_tidl_net", "0_tidl_io_1", "1_tidl_net", "1_tidl_io_1"):
        (tmp_path / f"subgraph_{name}.bin").write_text("binary")
    return tmp_path


def split():
    net = Net()
    net.conv(net("Softplus", net.conv(net.input(1, 3, 8, 8), 3, 4, name="first"), name="odd one"), 4, 4, name="last")
    return net.model()


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda f: (f / "allowedNode.txt").unlink(), "no allowedNode.txt"),
        (lambda f: (f / "allowedNode.txt").write_text("2\n1\n2\n9\n0\n"), "cut off"),
        (lambda f: (f / "allowedNode.txt").write_text("0\n"), "lists no subgraph"),
        (lambda f: (f / "allowedNode.txt").write_text("3 1 0 1 1 1 2"), "only 2 of the 3"),
        (lambda f: (f / "onnxrtMetaData.txt").unlink(), "onnxrtMetaData.txt"),
        (lambda f: (f / "subgraph_1_tidl_net.bin").write_text(""), "subgraph_1_tidl_net.bin"),
        (lambda f: [path.unlink() for path in f.glob("*.bin")], "calibration never finished"),
    ],
)
def test_incomplete_artifacts(artifacts, harm, words):
    assert not messages(artifacts=artifacts)
    harm(artifacts)
    assert [words in message for message in messages(artifacts=artifacts)] == [True]


def test_the_placement_is_compared_with_the_prediction(artifacts):
    assert "node by node" in tidlcheck.doctor(artifacts=artifacts, model=split(), config=False).passed[-1]
    assert "offloaded against the prediction: 1 ('last')" in messages(
        artifacts=artifacts, model=split(), deny_nodes="last"
    )
    (artifacts / "tempDir/graphvizInfo.txt").unlink()
    assert not messages(artifacts=artifacts, model=split())
    assert (
        "offloaded 2 nodes, and lint predicts 1" in messages(artifacts=artifacts, model=split(), deny_nodes="last")[0]
    )


def test_the_stand_alone_importer_s_files_serve_no_runtime(tmp_path):
    for name in ("tidl_net.bin", "tidl_io_1.bin"):
        (tmp_path / name).write_text("binary")
    assert not messages(artifacts=tmp_path, flow="standalone")
    assert "--flow standalone" in tidlcheck.doctor(artifacts=tmp_path, config=False).findings[0].help


def effects(**more):
    return [(found.name, found.effect) for found in tidlcheck.doctor(config=False, **more).findings]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("version.yaml", "release_id: 11_02_16_00\nversion: '11.2'\n"),
        ("versions.txt", "Firmware: 11_02_00_00\r\n\r\nTIDL TOOLS: 11.02.16.00\r\n"),
    ],
)
def test_the_tools_own_version_decides_which_runtime_fits(machine, name, text):
    (machine.tools / name).write_text(text)
    machine.record.write_text("Name: onnxruntime_tidl\nVersion: 1.23.0\n")
    assert effects(release="11_02_16_00") == []
    assert effects() == [("release-mismatch", "warning")]
    assert effects(release="10.1") == [("release-mismatch", "fails")]
    machine.record.write_text("Name: onnxruntime_tidl\nVersion: 1.14.0\n")
    assert effects(release="11_02_16_00") == [("wrong-runtime", "fails")]


def test_a_runtime_of_other_tools_fails_only_against_a_release_that_was_given(machine):
    machine.record.write_text("Name: onnxruntime_tidl\nVersion: 1.23.0\n")
    assert effects() == [("wrong-runtime", "warning")]
    assert effects(release="11_02_04_00") == [("wrong-runtime", "fails")]


@pytest.mark.parametrize(
    ("stamp", "device", "board", "effect"),
    [
        (0x20251208, 0, {"release": "11.2", "device": "tda4vm"}, None),
        (0x20211201, 4, {"release": "8.2"}, None),
        (0x20211201, 0, {"release": "11.2"}, "fails"),
        (0x20211201, 0, {}, "warning"),
        (0x20251208, 0, {"release": "9.2"}, "fails"),
        (0x20240401, 0, {"release": "9.2"}, "warning"),
        (0x20240401, 0, {"release": "8.6"}, "fails"),
        (0x20260423, 0, {"release": "11_02_04_00"}, "warning"),
        (0x20251208, 0x104, {"device": "tda4vm"}, "fails"),
        (0x20251208, 0x104, {"device": "am62a", "release": "11.2"}, None),
        (0x20251208, 0, {"device": "am68a"}, "fails"),
    ],
)
def test_artifacts_are_held_against_the_board(artifacts, stamp, device, board, effect):
    for network in artifacts.glob("*_net.bin"):
        network.write_bytes(struct.pack("<II", stamp, device))
    assert effects(artifacts=artifacts, **board) == ([("release-mismatch", effect)] if effect else [])


def test_networks_of_two_releases_in_one_folder(artifacts):
    for network, stamp in zip(artifacts.glob("*_net.bin"), (0x20211201, 0x20251208), strict=True):
        network.write_bytes(struct.pack("<II", stamp, 0))
    assert messages(artifacts=artifacts) == ["the folder mixes networks of release 8.2 and release 11.2"]


def test_a_model_folder_is_looked_into(artifacts, tmp_path_factory):
    zoo = tmp_path_factory.mktemp("zoo")
    shutil.copytree(artifacts, zoo / "first" / "artifacts")
    assert effects(artifacts=zoo / "first") == effects(artifacts=zoo) == []
    shutil.copytree(artifacts, zoo / "second" / "artifacts")
    with pytest.raises(tidlcheck.SettingsError, match="2 models; name one"):
        effects(artifacts=zoo)
