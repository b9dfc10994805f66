"""Whether the result of the search meets the goal, by the rule of `simulate`, on frames that it was not fitted to."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tidlcheck.compare.agreement import Agreement
from tidlcheck.fixes.accuracy.judging import Candidate, Judge
from tidlcheck.frames.frame import Frame
from tidlcheck.quantization.caveats import caveats_of_frames
from tidlcheck.quantization.outputs import MIN_DECISIONS, OutputResult


@dataclass(frozen=True)
class Verdict:
    """The fields are those of `Accuracy`."""

    is_met: bool
    data_frames: int
    snr_on_data: float | None
    agreement: Agreement | None
    is_decided_by_agreement: bool
    fault: str
    doubts: tuple[str, ...]


def verdict_on(judge: Judge, result: Candidate, with_all_frames: Candidate, data: Sequence[Frame]) -> Verdict:
    """Enough frames of `data` decide alone. Fewer must agree with the held-out frames, under both calibrations."""
    unseen = _without(data, judge.frames)
    trials = [result, with_all_frames]
    if unseen:
        widest = judge.on_frames(with_all_frames, unseen)
        trials = [widest] if len(unseen) >= MIN_DECISIONS else [*trials, widest]
    else:
        widest = judge.on_every_frame(with_all_frames)
    deciding = _worst([output for trial in trials for output in trial.simulation.outputs])
    shown = deciding if deciding.is_decided_by_agreement else _worst(widest.simulation.outputs)
    caveats = (*widest.simulation.caveats, *caveats_of_frames(unseen or judge.frames, widest.simulation.outputs))
    return Verdict(
        is_met=deciding.is_usable,
        data_frames=len(unseen),
        snr_on_data=widest.snr if unseen else None,
        agreement=shown.agreement,
        is_decided_by_agreement=deciding.is_decided_by_agreement,
        fault=f"the output {deciding.name!r} {deciding.fault}" if deciding.fault and not deciding.is_usable else "",
        doubts=tuple(caveat.message for caveat in caveats if caveat.prevents_a_pass),
    )


def _worst(outputs: Sequence[OutputResult]) -> OutputResult:
    return min(outputs, key=lambda output: (output.is_usable, output.worst_snr))


def _without(frames: Sequence[Frame], others: Sequence[Frame]) -> list[Frame]:
    """The same folder is easily given for both, and a frame that comes twice is no more evidence than one."""
    if not frames:
        return []
    known = set(map(_digest, others))
    kept = []
    for frame in frames:
        digest = _digest(frame)
        if digest not in known:
            known.add(digest)
            kept.append(frame)
    return kept


def _digest(frame: Frame) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(frame):
        digest.update(frame[name].tobytes())
    return digest.digest()
