"""No traceback and no orphan, whatever the machine does."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.toolchain import command, saved, small, tools_folder

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TIDLCHECK_TRACEBACK")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    saved(small(), "m.onnx")


def start(*arguments, **more):
    return subprocess.Popen([sys.executable, "-m", "tidlcheck", *arguments], stderr=subprocess.PIPE, text=True, **more)


def ended(process):
    error = process.communicate(timeout=120)[1]
    return process.returncode, error


def small_disk(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("arguments", [["targets"], ["--help"]])
def test_a_full_standard_output(arguments, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("report", "w") as report:
        status, error = ended(start(*arguments, stdout=report, preexec_fn=small_disk(10)))
    assert (status, error) == (2, "tidlcheck: error: cannot write to the standard output: File too large\n")


def test_closed_streams():
    assert ended(start("targets", preexec_fn=lambda: os.close(1))) == (0, "")
    assert ended(start("explain", "nothing", preexec_fn=lambda: os.close(2))) == (2, "")
    status, error = ended(start("log", preexec_fn=lambda: os.close(0)))
    assert status == 2 and "standard input is closed" in error


def test_the_disk_fills_during_an_import():
    tools_folder(Path("tools"), *[("say", "progress" * 100)] * 200)
    status, error = ended(start("import", "m.onnx", "--tools", "tools", "-q", preexec_fn=small_disk(100_000)))
    assert (status, error.count("\n")) == (2, 1) and "import.log: File too large" in error


def test_a_bug_is_called_ours(capsys, monkeypatch):
    monkeypatch.setattr("tidlcheck.linting.run.reports_on", lambda *_, **__: {}["key"])
    status, _, error = command(capsys, "lint", "m.onnx")
    assert (status, error.count("\n")) == (2, 1) and "a bug in tidlcheck: KeyError" in error
    monkeypatch.setenv("TIDLCHECK_TRACEBACK", "1")
    assert "Traceback" in command(capsys, "lint", "m.onnx")[2]


def test_a_lack_of_memory_is_no_bug(capsys, monkeypatch):
    monkeypatch.setattr("tidlcheck.linting.run.reports_on", lambda *_, **__: bytearray(2**62))
    status, _, error = command(capsys, "lint", "m.onnx")
    assert status == 2 and "out of memory" in error


@pytest.mark.parametrize(("name", "number"), [("import", signal.SIGTERM), ("bisect", signal.SIGHUP)])
def test_a_signal_leaves_no_child_and_no_temporary_file(name, number):
    child = Path("tools/child")
    tools_folder(child.parent, ("hang", None))
    more = ["--tools", "tools"] if name == "import" else ["--check", f"sleep 60 & echo $! > {child}; wait # {{}}"]
    process = start(name, "m.onnx", *more, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_for(lambda: child.exists() and child.read_text())
    process.send_signal(number)
    assert ended(process) == (128 + number, "")
    wait_for(lambda: not is_running(child.read_text().strip()))
    assert not os.listdir("tmp") and not list(Path().rglob(".tidlcheck-*"))


def test_a_signal_ends_a_long_native_call():
    script = """if True:
        import hashlib, tempfile
        from tidlcheck.cli.signals import StopSignals
        StopSignals().install()
        with tempfile.TemporaryDirectory():
            print(flush=True)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.terminate()
            assert ended(process) == (143, b"")
        finally:
            process.kill()
    assert not os.listdir("tmp")
