"""Tables with a row for each release: what each takes, and what each does with a model."""

from collections import Counter
from collections.abc import Sequence

from tabulate import tabulate

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, Report
from tidlcheck.findings.order import is_knock_on
from tidlcheck.manual.results import DeviceSummary, ReleaseSummary, Targets
from tidlcheck.render.text import render_report

_IN_FULL = 3
_SHOWN_BLOCKERS = 3
DEVICE_HEADER = ("Device", "Title", "Other names")
RELEASE_HEADER = ("Release", "Tools", "Devices", "Flows", "Opsets", "IR up to", "ONNX Runtime", "TFLite", "Evidence")


def device_rows(targets: Targets) -> tuple[tuple[str, ...], ...]:
    return tuple((device.name, _device_title(device), " ".join(device.other_names)) for device in targets.devices)


def _device_title(device: DeviceSummary) -> str:
    return device.title if device.accelerator else f"{device.title}, no accelerator"


def release_row(release: ReleaseSummary) -> tuple[str, ...]:
    opsets = ", ".join(map(str, release.opsets)) or f"up to {release.max_opset}"
    runtimes = (str(fact or "-") for fact in (release.max_ir, release.onnx_runtime, release.tflite_runtime))
    evidence = "neighbours" if release.basis.neighbours else release.basis.evidence
    flows = "both" if len(release.flows) > 1 else release.flows[0]
    return release.name, release.tools, " ".join(release.devices), flows, opsets, *runtimes, evidence


def render_targets(targets: Targets) -> str:
    devices = tabulate(device_rows(targets), DEVICE_HEADER)
    releases = tabulate(list(map(release_row, targets.releases)), RELEASE_HEADER, disable_numparse=True)
    note = "--release also takes a tools tag, a release between two of these, a list such as 9.2,11.2, or all."
    return f"{devices}\n\n{releases}\n\n{note}"


def render_model(reports: Sequence[Report], verbose: bool = False) -> str:
    """One model's reports, oldest release first: a few in full, and several as a table."""
    parts = [render_report(report, verbose) for report in reports] if verbose or len(reports) <= _IN_FULL else []
    return "\n\n".join([*parts, _comparison(reports)] if len(reports) > 1 else parts)


def _comparison(reports: Sequence[Report]) -> str:
    target = reports[0].target
    header = ("Release", "Flow", "Verdict", "Subgraphs", "Evidence", "Blockers")
    title = plain(f"{reports[0].path or 'model'} on {target.device.upper()}, {target.bits} bits")
    if reports[0].settings_file is not None:
        title += "\n" + plain(f"Settings: {reports[0].settings_file}")
    table = tabulate([tuple(map(plain, _row(report))) for report in reports], header, disable_numparse=True)
    return f"{title}\n\n{table}\n\n{_conclusion(reports)}"


def _row(report: Report) -> tuple[str, ...]:
    basis, target = report.basis, report.target
    evidence = "" if basis is None else "neighbours" if basis.neighbours else basis.evidence
    subgraphs = "-" if report.verdict == "fails" else str(report.subgraphs)
    counts = Counter(_label(found) for found in report.findings if _blocks(found))
    shown = [f"{label} x{count}" if count > 1 else label for label, count in counts.items()][:_SHOWN_BLOCKERS]
    more = f" and {len(counts) - len(shown)} more" if len(counts) > len(shown) else ""
    return target.release, target.flow, report.verdict, subgraphs, evidence, ", ".join(shown) + more


def _blocks(found: Finding) -> bool:
    is_cause = found.effect not in ("warning", "note") and not is_knock_on(found)
    return is_cause or found.name in ("unsupported-device", "dynamic-input")


def _label(found: Finding) -> str:
    return f"{found.code} {found.op if found.group == 'operator' and found.op else found.name}"


def _conclusion(reports: Sequence[Report]) -> str:
    whole = [
        report.target.release
        for report in reports
        if report.verdict == "accelerated" and all(found.name != "unsupported-device" for found in report.findings)
    ]
    verdict = f"Accelerated as it is on {', '.join(whole)}." if whole else "No release accelerates it as it is."
    return f"{verdict} 'lint --release R' has the findings, and 'fix --release R' may cure them."
