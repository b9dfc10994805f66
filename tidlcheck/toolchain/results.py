"""What the toolchain's commands return. The fields are the keys of their JSON."""

import msgspec

from tidlcheck.findings import Finding, Report
from tidlcheck.fixes.accuracy.results import Accuracy
from tidlcheck.target.settings import FailOn
from tidlcheck.verification.results import Fit


class ConfigResult(msgspec.Struct, frozen=True):
    """The files that `config` wrote, and how to compile with them."""

    files: tuple[str, ...]
    notes: tuple[str, ...]
    """What was changed or assumed, and what is still to be given."""
    command: str
    """For a shell: what compiles the model."""
    report: Report
    """What `lint` says of the model under these files."""


class EmulatedOutput(msgspec.Struct, frozen=True):
    """One output of TI's PC emulation. Figures are in dB, and None where the comparison could not be made."""

    name: str
    snr: float
    """Against the float model."""
    is_usable: bool
    fit: Fit | None = None
    predicted_snr: float | None = None
    """Of tidlcheck's simulation against the float model."""
    snr_against_prediction: float | None = None


class Emulation(msgspec.Struct, frozen=True):
    """What TI's PC emulation gave with the new artefacts, on some of the calibration frames."""

    frames: int
    outputs: tuple[EmulatedOutput, ...] = ()
    detections: int | None = None
    """For a model with a prototxt, in place of `outputs`: how many boxes of TIDL's were checked."""
    matched_detections: int | None = None
    """How many of them the simulated heads give too."""


class ImportResult(msgspec.Struct, frozen=True):
    """What `import` did, and whether TI's tools made sound artefacts."""

    applied: tuple[str, ...]
    """The steps and rewrites of `fix`."""
    config: ConfigResult
    log: str | None
    """The path of the importer's output. None if it was not run."""
    status: int | None
    """The importer's exit status, which proves nothing. Negative for a signal."""
    artifacts: tuple[str, ...]
    report: Report
    """What the log, the artefacts and the emulation show, or, if the importer was not run, why not."""
    accuracy: Accuracy | None = None
    """What `fix` made of the calibration frames."""
    emulation: Emulation | None = None
    board: str | None = None
    """The folder to copy to the board, if this import wrote it."""
    is_pc_only: bool = False
    """Whether no board would run the artefacts: they are in float, or TI's network compiler did not run."""


class Diagnosis(msgspec.Struct, frozen=True):
    """What `doctor` found right, and its findings on what is not."""

    passed: tuple[str, ...]
    findings: tuple[Finding, ...]
    fail_on: FailOn = "fallback"

    def passes(self, fail_on: FailOn | None = None) -> bool:
        """Whether the command would exit 0. `fail_on` overrides the setting."""
        return not any(found.counts(fail_on or self.fail_on) for found in self.findings)
