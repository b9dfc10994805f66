"""The findings in a detector's post-processing, as one entry with the commands that deal with them all."""

import shlex
from collections.abc import Sequence

from tidlcheck.findings import Finding, Report
from tidlcheck.target import Target

_SHOWN_CODES = 6
_DONE_BY_CONFIG = ("pin-shapes", "write-shapes", "inline-data")
_TARGET_FLAGS = ("device", "release", "flow", "bits")


def split_findings(report: Report) -> tuple[list[Finding], list[Finding]]:
    """The findings to list, and those that the entry stands for: the refusals in the post-processing.

    A result that is wrong, or may be, is always listed.
    """
    nodes = set(report.postprocessing.nodes) if report.postprocessing else set()
    listed, summed_up = [], []
    for finding in report.findings:
        may_be_refused = finding.effect == "unknown" and finding.group not in ("wrong-result", "quantization")
        if finding.output in nodes and (finding.effect in ("partial", "fails") or may_be_refused):
            summed_up.append(finding)
        else:
            listed.append(finding)
    return listed, summed_up


def postprocessing_summary(report: Report, refusals: Sequence[Finding]) -> str:
    """What is wrong with it, in one sentence."""
    total = len(report.postprocessing.nodes) if report.postprocessing else 0
    subject = f"the model is a detector, and its last {total:,} nodes are post-processing"
    if not refusals:
        return subject
    codes = list(dict.fromkeys(finding.code for finding in refusals))
    named = ", ".join(codes[:_SHOWN_CODES]) + (", ..." if len(codes) > _SHOWN_CODES else "")
    failing = {finding.output for finding in refusals if finding.effect == "fails"}
    on_cpu = {finding.output for finding in refusals if finding.effect == "partial"} - failing
    unknown = {finding.output for finding in refusals} - failing - on_cpu
    outcomes = []
    if failing:
        outcomes.append(f"the import fails on {len(failing):,} of them")
    if on_cpu:
        verb = "runs" if len(on_cpu) == 1 else "run"
        outcomes.append(f"{len(on_cpu):,} of them {verb} on the CPU")
    if unknown:
        outcomes.append(f"it is unknown whether TIDL takes {len(unknown):,} of them")
    return f"{subject}; {', and '.join(outcomes)} ({named})"


def postprocessing_remedies(report: Report) -> list[tuple[str, str]]:
    """Each way out, with its command."""
    postprocessing = report.postprocessing
    if postprocessing is None:
        return []
    model = report.path or "MODEL"
    if model.startswith("-"):
        model = f"./{model}"
    flags = _target_flags(report.target)
    for name in postprocessing.dynamic_inputs:
        flags += ["--input-shape", f"{name}=SHAPE"]
    cut = shlex.join(["tidlcheck", "fix", model, "-o", "backbone.onnx", "--cut-postprocessing", *flags])
    config = shlex.join(["tidlcheck", "config", model, "-o", "job", *flags])
    if _has_cures_in_the_backbone(report):
        # Not &&, as `fix` exits 1 for the post-processing that it leaves.
        fix = shlex.join(["tidlcheck", "fix", model, "-o", "fixed.onnx", *flags])
        config = shlex.join(["tidlcheck", "config", "fixed.onnx", "-o", "job", *_target_flags(report.target)])
        config = f"{fix}; {config}"
    if postprocessing.has_prototxt is False:
        return [("No prototxt can be written for it, so cut it off, to run on the CPU as a second model", cut)]
    layer = "Have TIDL's detection layer replace it, by a prototxt"
    if postprocessing.has_prototxt is None:
        layer += " if one fits"
    return [(layer, config), ("Or cut it off, to run on the CPU as a second model", cut)]


def _has_cures_in_the_backbone(report: Report) -> bool:
    """Whether `fix` has work outside the post-processing that `config` does not do by itself."""
    inside = set(report.postprocessing.nodes) if report.postprocessing else set()
    outside = (found for found in report.findings if found.output not in inside and found.severity != "note")
    return any(found.fix and found.has_exact_fix and found.fix.name not in _DONE_BY_CONFIG for found in outside)


def _target_flags(target: Target) -> list[str]:
    default = Target()
    changed = [name for name in _TARGET_FLAGS if getattr(target, name) != getattr(default, name)]
    return [word for name in changed for word in (f"--{name}", str(getattr(target, name)))]
