"""Judging what the device gives for each output: its SNR, its parts, and the decisions that it leads to."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from tidlcheck.compare import TOLERANCES, Channels, Measure, compare, is_dead
from tidlcheck.compare.agreement import Agreement, mask_agreement, top_1_agreement
from tidlcheck.compare.detections import detections_kept
from tidlcheck.compare.measure import decibels
from tidlcheck.compare.scales import channel_groups
from tidlcheck.compare.statistics import dot
from tidlcheck.graph import Array, Shape

USABLE_SNR = 20.0
"""In dB. A healthy network reaches 27 to 34 at 8 bits."""
LOWEST_SNR = 10.0
"""Below it, the scores themselves are too far off, whichever of them is the largest."""
USABLE_AGREEMENT = 0.95
LOWEST_AGREEMENT = 0.5
MIN_DECISIONS = 30
"""Fewer frames or detections are too few to overrule the SNR."""
_MOST_COMPARED_VALUES = 8_000_000
"""The comparator holds several copies, so it is given only some frames of a larger stack."""


@dataclass(frozen=True)
class OutputPart:
    """Channels or columns of like size, such as the boxes or the scores of a detector."""

    channels: Channels
    snr: float
    is_lost: bool
    """Whether the device gives one value throughout, where the float model's values vary."""


@dataclass(frozen=True)
class OutputResult:
    """One output of the device, against the float model's, over all frames."""

    name: str
    snr: float
    """In dB."""
    shape: Shape
    is_usable: bool
    parts: tuple[OutputPart, ...] = ()
    """Empty unless its channels differ widely in size."""
    agreement: Agreement | None = None
    is_decided_by_agreement: bool = False
    """Whether the agreement overruled the SNR, one way or the other."""
    fault: str = ""
    """What is wrong with it, though its SNR as a whole is enough."""
    is_dead: bool = False
    """Whether the float model gave one value throughout, so that nothing was tried."""

    @property
    def worst_snr(self) -> float:
        """Of the whole and its parts."""
        return min([self.snr, *(part.snr for part in self.parts)])


def judge_outputs(
    reference: Mapping[str, Array], arrays: Mapping[str, Array], min_snr: float | None = None
) -> tuple[OutputResult, ...]:
    """Both have the frames on their first axis. With `min_snr`, no agreement overrules the SNR."""
    pairs = {name: _same_shape(reference[name], values) for name, values in arrays.items()}
    with np.errstate(all="ignore"):
        return tuple(_judge(name, pairs, min_snr) for name in pairs)


def _judge(name: str, pairs: Mapping[str, tuple[Array, Array]], min_snr: float | None) -> OutputResult:
    expected, actual = pairs[name]
    limit = USABLE_SNR if min_snr is None else min_snr
    snr = _snr(expected, actual)
    measure = _measure(expected, actual, limit)
    fault = ""
    parts: tuple[OutputPart, ...] = ()
    if measure.equal is not None:
        agreement: Agreement | None = Agreement("labels", int((expected == actual).sum()), expected.size)
        is_usable = measure.matches
        fault = measure.fault
    else:
        parts = _parts(expected, actual)
        others = [pair for other, pair in pairs.items() if other != name]
        agreement = _agreement(expected, actual, others, has_parts=bool(parts))
        is_usable = measure.matches and snr >= limit
        if min_snr is not None and measure.channels and not _is_lost(actual, measure.channels):
            # The user's limit is one for the whole and its parts. One noisy channel among its like does not break it.
            is_usable = all(value >= limit for value in (snr, *(part.snr for part in parts)))
        if snr >= limit and not is_usable:
            fault = measure.fault

    is_overruled = False
    if min_snr is None and agreement is not None:
        worst_snr = min([snr, *(part.snr for part in parts)])
        is_overruled = _overrules(agreement, is_usable, worst_snr)
    if is_overruled:
        is_usable = not is_usable
        fault = ""
    return OutputResult(
        name, snr, expected.shape[1:], is_usable, parts, agreement, is_overruled, fault, is_dead(_sample(expected))
    )


def _overrules(agreement: Agreement, is_usable: bool, snr: float) -> bool:
    if agreement.total < MIN_DECISIONS:
        return False
    if is_usable:
        return agreement.kind in ("top-1", "detections") and agreement.share < LOWEST_AGREEMENT
    if not agreement.is_telling or agreement.share < USABLE_AGREEMENT:
        return False
    return agreement.kind == "detections" or snr >= LOWEST_SNR


def _measure(expected: Array, actual: Array, min_snr: float) -> Measure:
    tolerance = msgspec.structs.replace(TOLERANCES["8"], min_snr=min_snr)
    expected, actual = _sample(expected), _sample(actual)
    if expected.dtype.kind == "f":
        # Fixed point has no infinity, so where the model gives one there is nothing to compare.
        is_finite = np.isfinite(expected)
        expected, actual = np.where(is_finite, expected, 0), np.where(is_finite, actual, 0)
    return compare(expected, actual, tolerance, is_stack=True)


def _parts(expected: Array, actual: Array) -> tuple[OutputPart, ...]:
    if expected.dtype.kind != "f" or not expected.size:
        return ()
    parts = []
    for channels in channel_groups(np.nan_to_num(_sample(expected), posinf=0, neginf=0)):
        wanted, got = (values.take(channels.indices, channels.axis + 1) for values in (expected, actual))
        parts.append(OutputPart(channels, _snr(wanted, got), _is_lost(actual, channels) and not is_dead(wanted)))
    return tuple(parts)


def _is_lost(actual: Array, channels: Channels) -> bool:
    return is_dead(actual.take(channels.indices, channels.axis + 1))


def _agreement(expected: Array, actual: Array, others: list[tuple[Array, Array]], has_parts: bool) -> Agreement | None:
    if not expected.size:
        return None
    if has_parts:
        # Channels of different size are no scores of classes.
        return detections_kept(expected, actual, others)
    return (
        top_1_agreement(expected, actual)
        or detections_kept(expected, actual, others)
        or mask_agreement(expected, actual)
    )


def _snr(expected: Array, actual: Array) -> float:
    """A frame at a time. Where the model's result is not finite, nothing is counted."""
    signal = noise = 0.0
    for wanted, got in zip(expected, actual, strict=True):
        wanted, got = np.ravel(wanted).astype(np.float64), np.ravel(got).astype(np.float64)
        is_finite = np.isfinite(wanted)
        error = (got - wanted)[is_finite]
        signal += dot(wanted[is_finite], wanted[is_finite])
        noise += dot(error, error)
    return decibels(signal, noise) if np.isfinite(noise) else decibels(0, 1)


def _sample(stack: Array) -> Array:
    return stack[:: 1 + stack.size // _MOST_COMPARED_VALUES]


def _same_shape(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Behind NonMaxSuppression and its like, the two runs give results of different sizes. Zeros fill the shorter."""
    if expected.shape == actual.shape:
        return expected, actual
    shape = np.maximum(expected.shape, actual.shape)
    expected, actual = (np.pad(array, [(0, extra) for extra in shape - array.shape]) for array in (expected, actual))
    return expected, actual
