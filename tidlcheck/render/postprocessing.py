"""The findings in a detector's post-processing, as one entry with the commands that deal with them all."""

import shlex
from collections.abc import Sequence

from tidlcheck.findings import Finding, Report
from tidlcheck.target import Target

_SHOWN_CODES = 6
_TARGET_FLAGS = ("device", "release", "flow", "bits")


def split_findings(report: Report) -> tuple[list[Finding], list[Finding]]:
    """The findings to list, and those that the entry stands for: the refusals in the post-processing.

    A wrong result or an unknown one is always listed.
    """
    nodes = set(report.postprocessing.nodes) if report.postprocessing else set()
    listed, summed_up = [], []
    for finding in report.findings:
        if finding.output in nodes and finding.effect in ("partial", "fails"):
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
    on_cpu = {finding.output for finding in refusals} - failing
    outcomes = []
    if failing:
        outcomes.append(f"the import fails on {len(failing):,} of them")
    if on_cpu:
        verb = "runs" if len(on_cpu) == 1 else "run"
        outcomes.append(f"{len(on_cpu):,} of them {verb} on the CPU")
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
    if postprocessing.has_prototxt is False:
        return [("No prototxt can be written for it, so cut it off, to run on the CPU as a second model", cut)]
    layer = "Have TIDL's detection layer replace it, by a prototxt"
    if postprocessing.has_prototxt is None:
        layer += " if one fits"
    return [(layer, config), ("Or cut it off, to run on the CPU as a second model", cut)]


def _target_flags(target: Target) -> list[str]:
    default = Target()
    changed = [name for name in _TARGET_FLAGS if getattr(target, name) != getattr(default, name)]
    return [word for name in changed for word in (f"--{name}", str(getattr(target, name)))]
