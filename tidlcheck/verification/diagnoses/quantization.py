"""The diagnoses that come of holding a device's results against a simulation of fixed point."""

from collections.abc import Sequence
from dataclasses import replace

from tidlcheck.compare import TOLERANCES, Tolerance
from tidlcheck.verification.diagnoses.causes import Case, are_settled, diagnose, wrong_feeding
from tidlcheck.verification.layers import Layers
from tidlcheck.verification.prediction import SimulatedDevice, Triple, allowing_for
from tidlcheck.verification.results import MismatchCause, PredictedLoss

QUANTIZATION_LOSS = "quantization-loss"
_GUESSED_MARGIN = 10.0
"""In dB. Calibrating on the inputs themselves flatters a model, and the options of the compilation are not known."""


def faults_beside_quantization(case: Case, device: SimulatedDevice, triples: Sequence[Triple]) -> list[MismatchCause]:
    """The usual hypotheses, with the simulation in the model's place, as the loss would hide them from the model."""
    simulated = replace(_against_the_simulation(case, triples), device=device)
    if not all(pair.measure.matches for pair in simulated.outputs) and are_settled(simulated.outputs):
        return diagnose(simulated, tries_feeding=False)
    if case.first is None and (causes := wrong_feeding(simulated)):
        return causes
    # The simulation may not give the device's very integers, and is too rough to fit a mean or a scale to.
    allowed = [
        replace(triple.measured, tolerance=allowing_for(triple.measured.tolerance, triple.predicted.measure))
        for triple in triples
    ]
    if case.first is None and all(pair.measure.matches for pair in allowed):
        return []
    return wrong_feeding(replace(case, outputs=allowed))


def partial_explanations(case: Case, triples: Sequence[Triple]) -> list[MismatchCause]:
    """What the values show, though it does not account for all: such as that only some columns are wrong."""
    return diagnose(_against_the_simulation(case, triples), tries_feeding=False)


def _against_the_simulation(case: Case, triples: Sequence[Triple]) -> Case:
    residuals = [replace(triple.residual, tolerance=TOLERANCES["8"]) for triple in triples]
    return replace(case, outputs=residuals, layers=Layers(), first=None)


def quantization_loss(loss: PredictedLoss) -> MismatchCause:
    """For results that are no worse than predicted."""
    worst = min(loss.outputs, key=lambda output: output.snr)
    if loss.fit == "reproduced":
        message = f"TIDL's {loss.bits}-bit arithmetic, simulated, makes these very errors; nothing else is at fault"
        remedy = _remedy(loss)
    else:
        message = (
            f"quantization can account for an error of this size: simulated at {loss.bits} bits, {worst.name!r} has "
            f"{worst.predicted_snr:.1f} dB, and here it has {worst.snr:.1f} dB. But they are other errors, so a "
            "smaller fault may hide in the loss"
        )
        remedy = (
            "Check that these are the calibration frames and options of the compilation, and that both sides were "
            f"fed the same; TIDL's traces would show that. {_remedy(loss)}"
        )
    return MismatchCause(QUANTIZATION_LOSS, message, remedy, tuple(output.name for output in loss.outputs))


def likely_loss(loss: PredictedLoss, tolerance: Tolerance) -> list[MismatchCause]:
    """From a simulation that had to guess the calibration: whether it too misses the tolerance, by about as much."""
    worst = min(loss.outputs, key=lambda output: output.snr)
    limit = TOLERANCES[tolerance.precision].min_snr if tolerance.min_snr is None else tolerance.min_snr
    if limit is None or worst.predicted_snr >= limit:
        return []
    if any(output.snr < min(output.predicted_snr - _GUESSED_MARGIN, limit) for output in loss.outputs):
        return []
    message = (
        f"quantization is the likely cause: simulated at {loss.bits} bits, and calibrated on these very inputs, "
        f"{worst.name!r} has only {worst.predicted_snr:.1f} dB; here it has {worst.snr:.1f} dB"
    )
    remedy = f"Give --calibration to rule out other faults. {_remedy(loss)}"
    return [MismatchCause(QUANTIZATION_LOSS, message, remedy, (worst.name,))]


def _remedy(loss: PredictedLoss) -> str:
    remedy = "`tidlcheck simulate` names the layers that make the loss, and their cures."
    return f"{remedy} Or compile with 16 bits." if loss.bits == 8 else remedy


def beyond_quantization(loss: PredictedLoss) -> MismatchCause:
    """For outputs or traces that are worse than predicted, where no hypothesis says why."""
    worse = [output for output in loss.outputs if output.fit == "worse"] or list(loss.outputs)
    worst = min(worse, key=lambda output: output.snr - output.predicted_snr)
    message = f"quantization to {loss.bits} bits does not explain the error in {worst.name!r}; something else is wrong"
    remedy = (
        "Check that the model was compiled with these calibration frames and options, and that both sides were "
        "fed the same. TIDL's traces show the layer at which the error starts."
    )
    return MismatchCause("not-quantization", message, remedy, tuple(output.name for output in worse))
