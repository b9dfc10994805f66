"""What `fix --calibration` won and what it costs, as text."""

from collections.abc import Iterator

from tabulate import tabulate

from tidlcheck.estimate.results import Estimate
from tidlcheck.fixes.accuracy.results import Accuracy, AccuracyStep
from tidlcheck.quantization.outputs import LOWEST_SNR, MIN_DECISIONS, USABLE_AGREEMENT
from tidlcheck.render.simulate import agreement_text, decibel_text


def accuracy_lines(accuracy: Accuracy) -> list[str]:
    return [accuracy_headline(accuracy), *_table(accuracy), *accuracy_conclusions(accuracy)]


def accuracy_headline(accuracy: Accuracy) -> str:
    figures = f"{decibel_text(accuracy.snr_before)} before, {decibel_text(accuracy.snr_after)} after"
    return f"Simulated at {accuracy.bits} bits: {figures}{_verdict(accuracy)}."


def _verdict(accuracy: Accuracy) -> str:
    if accuracy.is_decided_by_agreement and accuracy.agreement is not None:
        outcome = "usable" if accuracy.is_met else "NOT USABLE"
        return f". It is {outcome}, with {agreement_text(accuracy.agreement)}"
    if accuracy.fault:
        return f". It is NOT USABLE: {accuracy.fault}"
    verdict = f"{'meets' if accuracy.is_met else 'DOES NOT MEET'} the goal of {accuracy.goal:g} dB"
    if (accuracy.snr_after >= accuracy.goal) == accuracy.is_met:
        return f", which {verdict}"
    if accuracy.snr_on_data is not None and (accuracy.snr_on_data >= accuracy.goal) == accuracy.is_met:
        return f". On --data it has {decibel_text(accuracy.snr_on_data)}, which {verdict}"
    return f". Calibrated on all frames it has {decibel_text(accuracy.snr_with_all_frames)}, which {verdict}"


def accuracy_conclusions(accuracy: Accuracy) -> Iterator[str]:
    total = accuracy.calibration_frames + accuracy.held_out_frames
    yield (
        f"Calibrated on {accuracy.calibration_frames} of {total} frames "
        f"and judged on the other {accuracy.held_out_frames}, "
        f"by the worst output. Calibrated on all: {accuracy.snr_with_all_frames:.1f} dB."
    )
    yield from _decisions(accuracy)
    if len(accuracy.steps) == 1:
        yield "No step made it clearly better, so the model stays as the other fixes left it."
    else:
        yield "Compile it with the same frames: 'tidlcheck config' and 'tidlcheck import' read the model's options."
    for doubt in accuracy.doubts:
        yield f"IN DOUBT: {doubt}."
    if accuracy.remedy:
        yield accuracy.remedy


def _decisions(accuracy: Accuracy) -> Iterator[str]:
    """What the SNR means for the classes, mask or detections."""
    agreement = accuracy.agreement
    if accuracy.snr_on_data is not None:
        frames = "1 frame" if accuracy.data_frames == 1 else f"{accuracy.data_frames} frames"
        decisions = ""
        if agreement is not None and not accuracy.is_decided_by_agreement:
            decisions = f", and {agreement_text(agreement)}"
        yield f"On {frames} of --data: {decibel_text(accuracy.snr_on_data)}{decisions}."
    elif agreement is not None and not accuracy.is_decided_by_agreement:
        yield f"Against the float model on the calibration frames, which flatter it: {agreement_text(agreement)}."
    is_classifier = agreement is not None and agreement.kind == "top-1"
    lacks_frames = accuracy.data_frames < MIN_DECISIONS and LOWEST_SNR <= accuracy.snr_after < accuracy.goal
    if is_classifier and lacks_frames and not accuracy.is_met and not accuracy.is_goal_given:
        yield (
            f"A classifier is also usable if {USABLE_AGREEMENT:.0%} of its top-1 classes hold on other frames: "
            f"give {MIN_DECISIONS} or more with --data, here or to 'tidlcheck simulate'."
        )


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
