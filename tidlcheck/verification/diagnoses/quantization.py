"""The diagnoses that come of holding a device's results against a simulation of fixed point."""

from collections.abc import Sequence
from dataclasses import replace

from tidlcheck.compare import TOLERANCES
from tidlcheck.verification.diagnoses.causes import Case, diagnose, wrong_feeding
from tidlcheck.verification.layers import Layers
from tidlcheck.verification.prediction import SimulatedDevice, Triple, allowing_for
from tidlcheck.verification.results import MismatchCause, PredictedLoss

QUANTIZATION_LOSS = "quantization-loss"
_CLEAR_SNR = 6.0
"""In dB. A predicted error above half the signal is as large as that of most faults, which it may hide."""


def faults_beside_quantization(case: Case, device: SimulatedDevice, triples: Sequence[Triple]) -> list[MismatchCause]:
    """The usual hypotheses, with the simulation in the model's place, as the loss would hide them from the model."""
    residuals = [replace(triple.residual, tolerance=TOLERANCES["8"]) for triple in triples]
    simulated = replace(case, outputs=residuals, layers=Layers(), first=None, device=device)
    if case.first is None and (causes := wrong_feeding(simulated)):
        return causes
    # The simulation may not give the device's very integers, and is too rough to fit a mean or a scale to.
    allowed = [
        replace(triple.measured, tolerance=allowing_for(triple.measured.tolerance, triple.predicted.measure))
        for triple in triples
    ]
    if not all(pair.measure.matches for pair in allowed) and (causes := wrong_feeding(replace(case, outputs=allowed))):
        return causes
    return diagnose(simulated, tries_feeding=False)


def quantization_loss(loss: PredictedLoss) -> MismatchCause:
    """For results that are no worse than predicted."""
    worst = min(loss.outputs, key=lambda output: output.snr)
    if loss.fit == "reproduced":
        message = f"TIDL's {loss.bits}-bit arithmetic, simulated, makes these very errors; nothing else is at fault"
    else:
        message = (
            f"quantization is the likely cause: simulated at {loss.bits} bits, {worst.name!r} has "
            f"{worst.predicted_snr:.1f} dB, and here it has {worst.snr:.1f} dB. The errors are not the very same"
        )
        if worst.predicted_snr < _CLEAR_SNR:
            message += ", and so large a loss can hide another fault"
    remedy = "`tidlcheck simulate` names the layers that make the loss, and their cures."
    if loss.bits == 8:
        remedy += " Or compile with 16 bits."
    return MismatchCause(QUANTIZATION_LOSS, message, remedy, tuple(output.name for output in loss.outputs))


def beyond_quantization(loss: PredictedLoss) -> MismatchCause:
    """For results that are worse than predicted, where no hypothesis says why."""
    worse = [output for output in loss.outputs if output.fit == "worse"]
    worst = min(worse, key=lambda output: output.snr - output.predicted_snr)
    message = f"quantization to {loss.bits} bits does not explain the error in {worst.name!r}; something else is wrong"
    remedy = (
        "Check that the model was compiled with these calibration frames and options, and that both sides were "
        "fed the same. TIDL's traces show the layer at which the error starts."
    )
    return MismatchCause("not-quantization", message, remedy, tuple(output.name for output in worse))
