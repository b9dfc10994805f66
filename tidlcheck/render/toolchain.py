"""The results of `config`, `import` and `doctor`, as text or JSON."""

import os
import shlex
from collections.abc import Iterator

import msgspec

from tidlcheck.errors import plain
from tidlcheck.render.accuracy import accuracy_headline
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.text import counted, render_report
from tidlcheck.toolchain.results import ConfigResult, Diagnosis, Emulation, ImportResult

_FITS = {"reproduced": "with the same errors", "plausible": "with other errors", "worse": "which does not explain it"}


def render_json(result: ConfigResult | ImportResult | Diagnosis) -> str:
    """A report goes under `models`, as in the JSON of `lint`."""
    fields = msgspec.structs.asdict(result)
    report = fields.pop("report", None)
    return dumps({"schema": SCHEMA, **fields, **({"models": [report]} if report else {})})


def _files(result: ConfigResult) -> Iterator[str]:
    frames = [name for name in result.files if name.rsplit("/", 2)[-2:-1] == ["calibration"]]
    yield from (f"Wrote {name}" for name in result.files if name not in frames)
    if frames:
        yield f"Wrote {counted(len(frames), 'frame')} in {frames[0].rpartition('/')[0]}"
    yield from (f"note: {note}" for note in result.notes)


def render_config(result: ConfigResult, verbose: bool) -> str:
    lines = list(_files(result))
    has_cures = any(found.has_exact_fix and found.severity != "note" for found in result.report.findings)
    if has_cures and result.report.path in result.files:
        lines.append(
            "note: The findings below are of the job's copy. Fix the original, and run 'config' on the result."
        )
    lines += [f"To compile: {result.command}", ""]
    return "\n".join([*map(plain, lines), render_report(result.report, verbose)])


def render_import(result: ImportResult, verbose: bool) -> str:
    lines = list(_files(result.config))
    if result.applied:
        lines.insert(0, f"Applied: {', '.join(result.applied)}")
    if result.accuracy is not None:
        lines.append(accuracy_headline(result.accuracy))
    if result.emulation is not None:
        lines += _emulation_lines(result.emulation)
    if result.log is None:
        is_unverified = any(found.name == "unverified-fix" for found in result.report.findings)
        flag = "--no-require-verified" if is_unverified else "--force"
        lines.append(f"The importer was not run, for the reasons below. {flag} runs it all the same.")
    elif result.report.passes("error"):
        lines += [f"Imported {name}" for name in result.artifacts]
        lines += _board_lines(result)
    elif {item.name for item in result.report.findings if item.severity == "error"} == {"not-compiled"}:
        lines.append(f"These run only on a PC, as TI's network compiler did not run: {', '.join(result.artifacts)}")
        lines.append("To keep them for TI's emulation, give --ignore not-compiled.")
    elif result.artifacts:
        lines.append(f"The importer left files that must not be used: {', '.join(result.artifacts)}")
    if not result.report.passes("error"):
        lines.append("Anything in the folder's artifacts is of an earlier import.")
    return "\n".join([*map(plain, lines), "", render_report(result.report, verbose)])


def _emulation_lines(emulation: Emulation) -> Iterator[str]:
    yield f"TI's PC emulation, on {counted(emulation.frames, 'calibration frame')}:"
    if emulation.detections is not None:
        yield f"  {emulation.matched_detections} of its {emulation.detections} best detections are those of the heads"
    for output in emulation.outputs:
        line = f"  {output.name}: {output.snr:.1f} dB against the float model"
        if output.fit is not None:
            line += f"; the simulation gives {output.predicted_snr:.1f} dB, {_FITS[output.fit]}"
        yield line


def _board_lines(result: ImportResult) -> Iterator[str]:
    if result.is_pc_only:
        yield "NOT FOR A BOARD: these artefacts run only on a PC, as TI's network compiler did not run."
    if result.board is None:
        return
    command = shlex.join(["python3", os.path.join(result.board, "infer.py")])
    if result.is_pc_only:
        yield f"To run them in TI's emulation: {command} PICTURE..."
    else:
        yield f"Copy {result.board} to the board, and run there: python3 infer.py PICTURE..."


def render_diagnosis(diagnosis: Diagnosis) -> str:
    lines = [f"ok: {text}" for text in diagnosis.passed]
    for found in diagnosis.findings:
        label = "unknown" if found.effect == "unknown" else found.severity
        lines += [f"{label} {found.code} {found.name}: {found.message}", f"    help: {found.help}"]
    return "\n".join(map(plain, lines))
