"""What `fix --calibration` won and what it costs, as text."""

from collections.abc import Iterator

from tabulate import tabulate

from tidlcheck.estimate.results import Estimate
from tidlcheck.fixes.accuracy.results import Accuracy, AccuracyStep


def accuracy_lines(accuracy: Accuracy) -> list[str]:
    return [accuracy_headline(accuracy), *_table(accuracy), *accuracy_conclusions(accuracy)]


def accuracy_headline(accuracy: Accuracy) -> str:
    verdict = "meets" if accuracy.is_met else "DOES NOT MEET"
    return (
        f"Simulated at {accuracy.bits} bits: {accuracy.snr_before:.1f} dB before, {accuracy.snr_after:.1f} dB after, "
        f"which {verdict} the goal of {accuracy.goal:g} dB."
    )


def accuracy_conclusions(accuracy: Accuracy) -> Iterator[str]:
    total = accuracy.calibration_frames + accuracy.held_out_frames
    yield (
        f"Calibrated on {accuracy.calibration_frames} of {total} frames "
        f"and judged on the other {accuracy.held_out_frames}, "
        f"by the worst output. Calibrated on all: {accuracy.snr_with_all_frames:.1f} dB."
    )
    if len(accuracy.steps) == 1:
        yield "No step made it better, so the model and its options stay as they were."
    else:
        yield "Compile it with the same frames: 'tidlcheck config' and 'tidlcheck import' read the model's options."
    for doubt in accuracy.doubts:
        yield f"IN DOUBT: {doubt}."
    if accuracy.remedy:
        yield accuracy.remedy


def _table(accuracy: Accuracy) -> list[str]:
    earlier_steps = (None, *accuracy.steps[:-1])
    rows = [_row(step, earlier) for step, earlier in zip(accuracy.steps, earlier_steps, strict=True)]
    headers = ["step", "SNR dB", "won", "layers", "16-bit MACs", "estimated ms", ""]
    alignment = ("left", *("right",) * 5, "left")
    table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True, colalign=alignment)
    return [f"  {line}".rstrip() for line in table.splitlines()]


def _row(step: AccuracyStep, earlier: AccuracyStep | None) -> list[str]:
    won = "" if earlier is None else f"{step.snr - earlier.snr:+.1f}"
    share = f"{step.share_16bit:.0%}"
    return [step.name, f"{step.snr:.1f}", won, str(step.layers), share, _milliseconds(step.estimated_ms), step.summary]


def _milliseconds(estimate: Estimate | None) -> str:
    return "unknown" if estimate is None else f"{estimate.low:.2f} to {estimate.high:.2f}"
