"""The results of `config`, `import` and `doctor`, as text or JSON."""

from collections.abc import Iterator

import msgspec

from tidlcheck.errors import plain
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.text import counted, render_report
from tidlcheck.toolchain.results import ConfigResult, Diagnosis, ImportResult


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
    lines = [*_files(result), f"To compile: {result.command}", ""]
    return "\n".join([*map(plain, lines), render_report(result.report, verbose)])


def render_import(result: ImportResult, verbose: bool) -> str:
    lines = list(_files(result.config))
    if result.applied:
        lines.insert(0, f"Applied: {', '.join(result.applied)}")
    if result.log is None:
        is_unverified = any(found.name == "unverified-fix" for found in result.report.findings)
        flag = "--no-require-verified" if is_unverified else "--force"
        lines.append(f"The importer was not run, for the reasons below. {flag} runs it all the same.")
    elif result.report.passes("error"):
        lines += [f"Imported {name}" for name in result.artifacts]
    elif result.artifacts:
        lines.append(f"The importer left files that must not be used: {', '.join(result.artifacts)}")
    if not result.report.passes("error"):
        lines.append("Anything in the folder's artifacts is of an earlier import.")
    return "\n".join([*map(plain, lines), "", render_report(result.report, verbose)])


def render_diagnosis(diagnosis: Diagnosis) -> str:
    lines = [f"ok: {text}" for text in diagnosis.passed]
    for found in diagnosis.findings:
        label = "unknown" if found.effect == "unknown" else found.severity
        lines += [f"{label} {found.code} {found.name}: {found.message}", f"    help: {found.help}"]
    return "\n".join(map(plain, lines))
