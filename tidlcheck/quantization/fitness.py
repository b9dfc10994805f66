"""Whether calibration frames are fit for the job: enough of them, varied, and like the data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidlcheck.frames.frame import Frame

ENOUGH_FRAMES = 20
"""TI's default for calibration_frames."""
_ALIKE = 0.02
"""Frames are alike if they differ from the first by less than this share of its own deviation."""
_UNLIKE_FACTOR = 2.0
_UNLIKE_OFFSET = 0.25
"""Of the wider range: how far the middles of two ranges may lie apart."""


@dataclass(frozen=True)
class FrameProblem:
    """A way in which the calibration frames are unfit for the job."""

    name: Literal["few-frames", "alike-frames", "blank-frames", "unlike-data"]
    message: str
    help: str


@dataclass
class _Survey:
    """What the frames hold for one input."""

    lows: list[float]
    highs: list[float]
    differs: bool = False

    @property
    def blank_count(self) -> int:
        return sum(low == high for low, high in zip(self.lows, self.highs, strict=True))

    @property
    def span(self) -> tuple[float, float]:
        """Of a typical frame, as TIDL too takes the mean of the frames' extremes."""
        return float(np.mean(self.lows)), float(np.mean(self.highs))


def frame_problems(calibration: Sequence[Frame], data: Sequence[Frame] | None) -> Iterator[FrameProblem]:
    """Only the largest input is judged: a small one may well be a state that starts at zero, or an image's size."""
    first = calibration[0]
    name = max(first, key=lambda name: first[name].size)
    count = len(calibration)
    if count < ENOUGH_FRAMES:
        yield FrameProblem(
            "few-frames",
            f"{count} calibration frame{' is' if count == 1 else 's are'} too few to find the ranges of real inputs",
            f"Give {ENOUGH_FRAMES} or more, which is TI's default, of the scenes that the device will see.",
        )
    if not first[name].size:
        return
    survey = _survey(calibration, name)
    if survey.blank_count and first[name].size > 1:
        yield FrameProblem(
            "blank-frames",
            f"{survey.blank_count} of {count} calibration frames hold only one value, such as zeros, in {name!r}",
            "Leave them out. TIDL averages the ranges over the frames, so blank ones make every range too narrow.",
        )
    elif count > 1 and not survey.differs:
        yield FrameProblem(
            "alike-frames",
            f"the {count} calibration frames are all alike in {name!r}, and count as one",
            "Take frames of different scenes, and not neighbours from one video.",
        )
    if data is not None and survey.blank_count < count:
        span, data_span = survey.span, _survey(data, name).span
        if _are_unlike(span, data_span):
            yield FrameProblem(
                "unlike-data",
                f"{name!r} runs from {span[0]:.3g} to {span[1]:.3g} in the calibration frames, "
                f"and from {data_span[0]:.3g} to {data_span[1]:.3g} in the data",
                "Calibrate on frames like the data, with the same pre-processing.",
            )


def _survey(frames: Iterable[Frame], name: str) -> _Survey:
    survey = _Survey([], [])
    first = None
    for frame in frames:
        values = np.nan_to_num(frame[name].astype(np.float64), posinf=0, neginf=0)
        survey.lows.append(float(values.min()))
        survey.highs.append(float(values.max()))
        if first is None:
            first = values
        elif not survey.differs:
            survey.differs = bool(np.sqrt(np.square(values - first).mean()) > _ALIKE * first.std())
    return survey


def _are_unlike(a: tuple[float, float], b: tuple[float, float]) -> bool:
    narrower, wider = sorted([a[1] - a[0], b[1] - b[0]])
    offset = abs(sum(a) - sum(b)) / 2
    return wider > 0 and (wider > _UNLIKE_FACTOR * narrower or offset > _UNLIKE_OFFSET * wider)
