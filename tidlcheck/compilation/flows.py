"""`import` in each of TI's two flows: what it runs, what that must leave, and how the result is emulated."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.errors import Option, SettingsError
from tidlcheck.findings import Finding, finding
from tidlcheck.frames.arrays import write_npz
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.keywords import File
from tidlcheck.toolchain.artifacts import check_artifacts
from tidlcheck.toolchain.config.folder import model_name
from tidlcheck.toolchain.config.osrt import INFER, OPTIONS, SCRIPT, options_of, script_text
from tidlcheck.toolchain.config.plan import CompilePlan
from tidlcheck.toolchain.config.standalone import CONFIG, DESCRIPTOR, NETWORK, RAW_FRAMES, standalone_files
from tidlcheck.toolchain.facts import config_facts, installation_facts
from tidlcheck.toolchain.installation import file_fault
from tidlcheck.toolchain.provenance import ARTIFACTS, BOARD
from tidlcheck.toolchain.run import environment_for, run_importer
from tidlcheck.toolchain.traces import read_traces

_EMULATED_FRAMES = 20
_REFERENCE_KERNELS = 1
"""As `flowCtrl`: the PC's kernels, with the ranges as they were calibrated."""
_PROBE_SECONDS = 120
_PROBES = {
    "onnx": (
        "import numpy, onnxruntime\n"
        "if 'TIDLCompilationProvider' not in onnxruntime.get_available_providers():\n"
        '    raise SystemExit("its onnxruntime is not TI\'s")'
    ),
    "tflite": "import numpy, tflite_runtime.interpreter",
}


@dataclass(frozen=True)
class Workplace:
    """A temporary folder for TI's tools alone, so that they cannot harm the last good artefacts."""

    folder: Path
    tools: Path
    timeout: float

    def run(self, command: Sequence[str], log: Path) -> None:
        """Raises EmulationFailed unless the program ends well."""
        log.touch()
        ending = run_importer(command, self.folder, self.tools, log, self.timeout, None)
        if ending.stopped:
            raise EmulationFailed(f"it was stopped, as {ending.stopped}")
        if ending.status:
            raise EmulationFailed(last_line(log.read_text(errors="replace")) or f"its exit status is {ending.status}")


class EmulationFailed(Exception):
    """TI's PC emulation gave no results. The message says why."""


class Flow(Protocol):
    """One way through TI's tools."""

    def own_files(self, plan: CompilePlan, place: Workplace) -> dict[str, bytes]:
        """Those that differ in the workplace from the job's."""

    def command(self, place: Workplace) -> list[str]: ...

    def artifacts(self, place: Workplace) -> list[Path]:
        """The files that a board needs."""

    def missing_artifacts(self, plan: CompilePlan, place: Workplace) -> Iterator[Finding]: ...

    def emulate(self, plan: CompilePlan, place: Workplace) -> dict[int, Frame]:
        """The real values of the outputs, by the number of the calibration frame. Raises EmulationFailed."""


def last_line(text: str) -> str:
    lines = text.strip().splitlines()
    return lines[-1].strip() if lines else ""


class StandaloneFlow:
    """`tidl_model_import.out`, and the test bench that it calibrates with."""

    def __init__(self, tools: Path) -> None:
        importer = tools / installation_facts().importer
        if fault := file_fault(importer):
            raise SettingsError(f"{importer} {fault}; 'tidlcheck doctor --flow standalone' checks the whole folder")

    def own_files(self, plan: CompilePlan, place: Workplace) -> dict[str, bytes]:
        return standalone_files(plan, str(place.folder / model_name(plan)), str(place.folder), str(place.tools))

    def command(self, place: Workplace) -> list[str]:
        (place.folder / ARTIFACTS).mkdir()
        return [str(place.tools / installation_facts().importer), CONFIG]

    def artifacts(self, place: Workplace) -> list[Path]:
        return [path for path in self._binaries(place) if path.is_file()]

    def missing_artifacts(self, plan: CompilePlan, place: Workplace) -> Iterator[Finding]:
        if absent := [path.name for path in self._binaries(place) if file_fault(path)]:
            message = f"the log shows success, but the importer left no {' and no '.join(absent)}"
            yield finding("incomplete-artifacts", "fails", None, message, "measured", help="Check the free disk space.")

    def _binaries(self, place: Workplace) -> list[Path]:
        return [place.folder / NETWORK, place.folder / f"{DESCRIPTOR}1.bin"]

    def emulate(self, plan: CompilePlan, place: Workplace) -> dict[int, Frame]:
        """Only traces give real values, and each frame's replace those before, so the first frame alone is run."""
        tables = list((place.folder / ARTIFACTS).glob("*layer_info.txt"))
        if not tables:
            raise EmulationFailed("the importer left no layer_info.txt, which names the outputs")
        traces = place.folder / "traces"
        traces.mkdir()
        network, descriptor = self._binaries(place)
        entries = {
            "netBinFile": network,
            "ioConfigFile": descriptor,
            "inFileFormat": 1,
            "inData": place.folder / RAW_FRAMES,
            "numFrames": 1,
            "outData": place.folder / "outputs.bin",
            "writeTraceLevel": 3,
            "traceDumpBaseName": traces / "trace",
            "flowCtrl": _REFERENCE_KERNELS,
        }
        (place.folder / "infer.cfg").write_text("".join(f"{key} = {value}\n" for key, value in entries.items()))
        program = place.tools / config_facts().companions["tidlStatsTool"].file
        try:
            place.run([str(program), "s:infer.cfg"], place.folder / "emulation.log")
            loaders = read_traces(traces, tables).loaders
            return {0: {name: _as_in_model(plan, name, loaders[name]()) for name in _traced(plan, loaders)}}
        except SettingsError as error:
            raise EmulationFailed(str(error)) from error


def _traced(plan: CompilePlan, traced: Container[str]) -> Sequence[str]:
    """With a prototxt, the graph ends in the heads."""
    if absent := [name for name in plan.graph.outputs if name not in traced]:
        raise EmulationFailed(f"no trace has the name of the output {absent[0]!r}")
    return plan.graph.outputs


def _as_in_model(plan: CompilePlan, name: str, trace: Array) -> Array:
    """Traces have their channels first, as only ONNX has."""
    if plan.graph.format == "onnx" or trace.squeeze().ndim < 2:
        return trace
    channels_last = np.moveaxis(trace, -3, -1)
    shape = infer_any_shapes(plan.graph).types[name].shape
    if shape != (channels_last.shape[0], *channels_last.shape[-3:]):
        raise EmulationFailed(f"the layout of the trace of {name!r} is not known")
    return channels_last


class RuntimeFlow:
    """The scripts that `config` writes, in the Python that has TI's ONNX Runtime or TFLite."""

    def __init__(self, tools: Path, python: File | None, format: str) -> None:
        if not tools.is_dir():
            raise SettingsError(f"{tools} is not a folder; 'tidlcheck doctor' checks TI's tools")
        if format not in _PROBES:
            raise SettingsError("TI's runtimes take no frozen graph; give --flow standalone")
        found = shutil.which(python or sys.executable)
        if found is None:
            raise SettingsError(Option("python"), f": {python} is not there, or is no program")
        # Links stay as they are, since a virtual environment's Python is one.
        self._python = os.path.abspath(found)
        self._require_runtime(tools, format)

    def _require_runtime(self, tools: Path, format: str) -> None:
        """Asked first, as fixing may take minutes."""
        command = [self._python, "-c", _PROBES[format]]
        try:
            done = subprocess.run(
                command,
                env=environment_for(tools),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SettingsError(f"cannot run {self._python}: {getattr(error, 'strerror', 'it hangs')}") from error
        if done.returncode:
            reason = last_line(done.stderr.decode(errors="replace")) or f"its exit status is {done.returncode}"
            message = f"{self._python} cannot compile for TIDL ({reason}); name the Python of TI's environment with "
            raise SettingsError(message, Option("python"))

    def own_files(self, plan: CompilePlan, place: Workplace) -> dict[str, bytes]:
        """The script works in the folder where it lies, so a link will not do."""
        options = {**options_of(plan), "tidl_tools_path": str(place.tools)}
        return {SCRIPT: script_text(SCRIPT), OPTIONS: json.dumps(options).encode()}

    def command(self, place: Workplace) -> list[str]:
        return [self._python, SCRIPT]

    def artifacts(self, place: Workplace) -> list[Path]:
        folder = place.folder / ARTIFACTS
        return sorted(path for pattern in ("*.bin", "*.txt") for path in folder.glob(pattern))

    def missing_artifacts(self, plan: CompilePlan, place: Workplace) -> Iterator[Finding]:
        (place.folder / ARTIFACTS).mkdir(exist_ok=True)
        for result in check_artifacts(place.folder / ARTIFACTS, True, plan.graph.format):
            if isinstance(result, Finding):
                yield result

    def emulate(self, plan: CompilePlan, place: Workplace) -> dict[int, Frame]:
        """Through the board's own folder, so that this tries all that goes to the board."""
        count = min(len(plan.frames), _EMULATED_FRAMES)
        numbers = [at * len(plan.frames) // count for at in range(count)]
        files = [place.folder / f"emulated-{number}.npz" for number in numbers]
        for number, path in zip(numbers, files, strict=True):
            with path.open("wb") as file:
                write_npz(file, plan.frames[number])
        command = [self._python, f"{BOARD}/{INFER}", "--prepared", "--split", "-o", "results.npz", *map(str, files)]
        place.run(command, place.folder / "emulation.log")
        results = {}
        for at, number in enumerate(numbers):
            try:
                with np.load(place.folder / f"results-{at:04}.npz") as saved:
                    results[number] = {name: saved[plan.original_names.get(name, name)] for name in plan.graph.outputs}
            except (OSError, KeyError) as error:
                raise EmulationFailed(f"its results are not whole: {error}") from error
        return results
