"""Whether a device's results are what fixed point predicts, so that quantisation is told apart from a fault.

Three runs are held against each other: the float model, the simulation and the device. If the device is far nearer to
the simulation than to the float model, its errors are the predicted ones. But a lossy network turns the least
difference in rounding or calibration into other errors, and then only their size can be predicted.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import msgspec

from tidlcheck.compare import MAX_SNR, Measure, Tolerance, closeness
from tidlcheck.frames.frame import Frame
from tidlcheck.verification.results import Fit, LayerComparison, PredictedOutput
from tidlcheck.verification.tensor_pair import Pair

MARGIN = 3.0
"""In dB: how far an SNR may fall below the predicted one."""
_LAYER_MARGIN = 6.0
"""Wider, as a layer is judged on one sample, and among many."""
_REPRODUCED_GAIN = 10.0
_GOOD_SNR = 60.0
"""No result that is this near to another needs explaining."""
FITS: tuple[Fit, ...] = ("worse", "plausible", "reproduced")
"""The worst first."""


class SimulatedDevice(Protocol):
    """A calibrated model in fixed point."""

    @property
    def bits(self) -> int: ...

    @property
    def doubts(self) -> Sequence[str]:
        """Why the device itself may compute something else."""

    def run(self, frame: Frame, names: Collection[str]) -> Frame:
        """The real values of those of these tensors that it has. Raises CannotRun."""


@dataclass(frozen=True)
class Triple:
    """One output on one sample, in each pair of the three runs."""

    measured: Pair
    """The float model and the device."""
    predicted: Pair
    """The float model and the simulation."""
    residual: Pair
    """The simulation and the device."""


def triples(pairs: Sequence[Pair], simulated: Frame) -> list[Triple]:
    """`pairs` hold the float model's values as expected, and the device's as actual."""
    found = []
    for pair in pairs:
        if (values := simulated.get(pair.name)) is None:
            continue
        if values.size == pair.expected.size:
            values = values.reshape(pair.expected.shape)
        found.append(Triple(pair, replace(pair, actual=values), replace(pair, expected=values)))
    return found


class OutputTally:
    """The measures of one output over the samples."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._measured: list[Measure] = []
        self._predicted: list[Measure] = []
        self._residual: list[Measure] = []

    def add(self, triple: Triple) -> None:
        self._measured.append(triple.measured.measure)
        self._predicted.append(triple.predicted.measure)
        self._residual.append(triple.residual.measure)

    def result(self) -> PredictedOutput:
        snr, predicted, residual = map(_mean_snr, (self._measured, self._predicted, self._residual))
        is_near = residual >= min(snr + _REPRODUCED_GAIN, _GOOD_SNR)
        # Wrong channels can hide in an SNR of the whole.
        has_new_fault = any(
            measured.fault and expected.matches and not left.matches
            for measured, expected, left in zip(self._measured, self._predicted, self._residual, strict=True)
        )
        fit: Fit = "plausible"
        if is_near and not any(left.fault for left in self._residual):
            fit = "reproduced"
        elif has_new_fault or snr < min(predicted - MARGIN, _GOOD_SNR):
            fit = "worse"
        return PredictedOutput(self._name, fit, snr, predicted, residual)


def _mean_snr(measures: Sequence[Measure]) -> float:
    """That of the mean noise, which the worst samples decide."""
    noise = sum(10 ** (-closeness(measure) / 10) for measure in measures) / len(measures)
    return min(-10 * math.log10(noise), MAX_SNR)


def allowing_for(tolerance: Tolerance, predicted: Measure) -> Tolerance:
    """The tolerance that the predicted error would meet."""
    if predicted.equal is not None:
        return msgspec.structs.replace(tolerance, min_equal=min(tolerance.min_equal, predicted.equal))
    return msgspec.structs.replace(tolerance, max_error=None, min_snr=min(closeness(predicted) - MARGIN, _GOOD_SNR))


def first_departure(layers: Sequence[LayerComparison]) -> LayerComparison | None:
    """The first tensor that is plainly worse than predicted."""
    for layer in layers:
        if layer.predicted_snr is None:
            continue
        if closeness(layer.measure) < min(layer.predicted_snr - _LAYER_MARGIN, _GOOD_SNR):
            return layer
    return None
