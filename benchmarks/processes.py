"""What a whole process costs: CPU time, which a busy machine disturbs less than the clock, and peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_ENVIRONMENT = {
    **os.environ,
    "OPENBLAS_NUM_THREADS": "1",  # Idle threads spin, which would pad both sides of a ratio and flatter it.
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # An installed package has bytecode; an editable one gets it from a first run.
}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    """User and system, with those of the process's own children."""
    megabytes: float


def python(*arguments: str | Path) -> Command:
    return [sys.executable, *arguments]


def tidlcheck(*arguments: str | Path) -> Command:
    return python("-m", "tidlcheck", *arguments, "--isolated")


def floor(model: Path) -> Command:
    """The least that any tool built on `onnx` does."""
    return python("-c", "import sys, onnx; onnx.load(sys.argv[1])", model)


def run_once(command: Command, statuses: Sequence[int] = (0, 1)) -> Cost:
    """A run that gave up would look fast, so it raises. A child's peak is never below ours, so import little here."""
    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=_ENVIRONMENT)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        complaints = errors.read()
    if child.returncode not in statuses or "Traceback" in complaints:
        raise subprocess.CalledProcessError(child.returncode, command, stderr=complaints)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def compare(commands: Sequence[Command], repeats: int) -> list[Cost]:
    """The commands take turns, and each is given its best run."""
    rounds = [[run_once(command) for command in commands] for _ in range(repeats)]
    return [
        Cost(min(cost.seconds for cost in costs), min(cost.megabytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]
