"""What an output may replace, and what it may not."""

import json
import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest

import tidlcheck
from support.models import Net
from support.toolchain import command, saved, small
from tidlcheck.errors import ModelError
from tidlcheck.formats.output import staged_folder, write_bytes
from tidlcheck.formats.search import find_models
from tidlcheck.linting.baseline import Baseline

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links and modes")
WRITERS = [
    ("lint m.onnx -o", "out.json"),
    ("lint m.onnx --annotate", "out.onnx"),
    ("profile m.onnx -o", "out.csv"),
    ("extract m.onnx -o", "out.onnx"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    saved(small(), "m.onnx")


def run(capsys, line):
    if line.startswith("extract"):  # It reads no settings.
        return tidlcheck.cli.main(line.split()), *capsys.readouterr()
    return command(capsys, *line.split())


@pytest.mark.parametrize(("start", "name"), WRITERS)
def test_our_own_file_is_replaced_and_an_edited_one_is_not(start, name, capsys):
    line, output = f"{start} {name}", Path(name)
    output.touch()
    assert run(capsys, line)[0] < 2
    first = output.read_bytes()
    saved(small(1, 3, 8, 8), "m.onnx")
    assert run(capsys, line)[0] < 2 and output.read_bytes() != first
    output.write_bytes(first + b" ")
    status, _, error = run(capsys, line)
    assert (status, output.read_bytes()) == (2, first + b" ") and "--force" in error
    assert run(capsys, f"{line} --force")[0] < 2 and output.read_bytes() != first + b" "
    assert sorted(os.listdir()) == ["m.onnx", name]


@pytest.mark.parametrize("start", [start for start, _ in WRITERS])
@pytest.mark.parametrize("name", ["m.onnx", "weights", "link"])
def test_not_even_force_replaces_an_input(start, name, capsys):
    onnx.save(small().model(), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    os.symlink("weights", "link")
    before = Path(name).read_bytes()
    assert run(capsys, f"{start} {name} --force")[0] == 2
    assert Path(name).read_bytes() == before


def test_the_settings_file_is_an_input_and_is_named(capsys):
    Path("tidlcheck.toml").write_text("bits = 16\n")
    assert tidlcheck.cli.main(["lint", "m.onnx", "-o", "tidlcheck.toml", "--force"]) == 2
    tidlcheck.cli.main(["lint", "m.onnx"])
    assert f"Settings: {Path.cwd() / 'tidlcheck.toml'}" in capsys.readouterr().out


def test_the_search_for_settings_stops_at_the_repository():
    Path("../tidlcheck.toml").write_text("bits = 16\n")
    Path("pyproject.toml").write_text("{% a template %}\n")
    assert tidlcheck.lint("m.onnx").target.bits == 16
    Path(".git").write_text("gitdir: elsewhere\n")
    report = tidlcheck.lint("m.onnx")
    assert (report.target.bits, report.settings_file) == (8, None)
    Path("pyproject.toml").write_text("[tool.tidlcheck\n")
    with pytest.raises(tidlcheck.SettingsError):
        tidlcheck.lint("m.onnx")


@pytest.mark.parametrize("has_home", [True, False])
def test_without_extended_attributes(has_home, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", unsupported, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ("state" if has_home else "work/m.onnx/state")))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for data in (b"one", b"two"):
        write_bytes(Path("out"), data)
    records = list(tmp_path.glob("state/tidlcheck/written/*" if has_home else "tidlcheck-written-*/*"))
    assert records and not any(record.read_bytes() for record in records)
    Path("out").write_bytes(b"mine")
    with pytest.raises(ModelError, match="edited"):
        write_bytes(Path("out"), b"three")


def test_a_copy_under_another_name_is_the_users():
    write_bytes(Path("out"), b"one")
    shutil.copy2("out", "best")
    write_bytes(Path("best"), b"one")  # Nothing is lost by this.
    shutil.copy2("out", "kept")
    with pytest.raises(ModelError, match="did not write"):
        write_bytes(Path("kept"), b"two")


def test_a_link_is_followed_and_the_mode_stays():
    os.mkdir("store")
    os.symlink("store/target", "link")
    write_bytes(Path("link"), b"one")
    os.chmod("link", 0o640)
    write_bytes(Path("link"), b"two")
    assert os.path.islink("link") and Path("store/target").read_bytes() == b"two"
    assert os.stat("link").st_mode & 0o777 == 0o640
    os.symlink("loop", "loop")
    os.mkfifo("pipe")
    for name in ("loop", "pipe", "x" * 300, "a\0b"):
        with pytest.raises(ModelError, match="cannot write"):
            write_bytes(Path(name), b"one", force=True)


def test_a_folder_is_written_whole_or_not_at_all():
    def write(content, *names):
        with staged_folder(Path("job"), (), outdated=["*.npz"]) as scratch:
            for name in names:
                (scratch / name).write_text(content)

    write("old", "a", "b", "0.npz", "1.npz")
    Path("job/1.npz").write_text("mine")
    write("new", "a", "b")
    assert sorted(os.listdir("job")) == ["1.npz", "a", "b"]
    Path("job/b").write_text("mine")
    with pytest.raises(ModelError, match="job/b"):
        write("newer", "a", "b")
    assert Path("job/a").read_text() == "new"


def faulty(path):
    net = Net()
    net("Det", net.conv(net.input(1, 3, 8, 8), 3, 4))
    return saved(net, path)


def test_two_writers_of_a_baseline_keep_each_others_entries(capsys):
    writers = {name: Baseline("b.json", missing_ok=True) for name in ("a.onnx", "b.onnx")}
    for name, baseline in writers.items():
        baseline.accept(tidlcheck.lint(faulty(name), config=False))
        baseline.save()
    assert {entry["model"] for entry in json.loads(Path("b.json").read_text())["accepted"]} == set(writers)
    assert run(capsys, "lint m.onnx -o b.json")[0] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_baseline_holds_a_name_that_is_not_utf8(capsys):
    name = faulty(os.fsdecode(b"caf\xe9.onnx"))
    assert run(capsys, f"lint {name} --write-baseline b.json")[0] == 0
    assert run(capsys, f"lint {name} --baseline b.json")[0] == 0


def test_a_search_follows_links_and_says_what_it_skips():
    for name in ("models/a.onnx", "models/.old/b.onnx", "models/.git/HEAD", "store/c.onnx", "models/tf/d.tflite"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    for name in ("saved_model.pb", "fingerprint.pb"):
        Path("models/tf", name).touch()
    for target, link in (("../store", "released"), (".", "loop"), ("tf", "alias"), ("../unmounted", "gone")):
        os.symlink(target, f"models/{link}")
    skipped = {}
    found = find_models(["models"], skipped.__setitem__)
    assert found == ["models/a.onnx", "models/tf", "models/tf/d.tflite", "models/released/c.onnx"]
    assert set(skipped) == {"models/.old", "models/gone"}


def test_what_an_import_config_names_is_an_input(capsys):
    Path("frames.bin").write_bytes(b"frames")
    Path("import.cfg").write_text('modelType = 2\ninputNetFile = "m.onnx"\ninData = "frames.bin"\n')
    status, _, error = run(capsys, "lint --import-config import.cfg -o frames.bin --force")
    assert (status, Path("frames.bin").read_bytes()) == (2, b"frames") and "another input" in error


def test_a_baseline_from_a_checkout_is_updated_without_force(capsys):
    entry = {"model": "old.onnx", "target": "tda4vm/11.2/osrt/8", "output": "y", "code": "O301", "effect": "partial"}
    Path("b.json").write_text(json.dumps({"schema": 1, "accepted": [entry]}))
    faulty("new.onnx")
    assert run(capsys, "lint new.onnx --write-baseline b.json")[0] == 0
    new, old = json.loads(Path("b.json").read_text())["accepted"]
    assert (new["model"], old) == ("new.onnx", entry)
