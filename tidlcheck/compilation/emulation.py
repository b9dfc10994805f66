"""Holding the results of TI's PC emulation against the float model, and against our simulation of fixed point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.compare import TOLERANCES
from tidlcheck.compilation.detections import count_matches
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Graph
from tidlcheck.quantization.device import CalibratedDevice
from tidlcheck.quantization.outputs import judge_outputs
from tidlcheck.quantization.simulator import Simulator
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.toolchain.config.byte_inputs import with_byte_inputs
from tidlcheck.toolchain.config.calibration import InputFeeding, calibration_frames
from tidlcheck.toolchain.config.plan import CompilePlan
from tidlcheck.toolchain.config.standalone import takes_pixels
from tidlcheck.toolchain.meta_arch.write import MetaArch
from tidlcheck.toolchain.results import EmulatedOutput, Emulation
from tidlcheck.verification.comparer import CompareOptions, Comparer
from tidlcheck.verification.inputs import Inputs
from tidlcheck.verification.models import Model
from tidlcheck.verification.results import PredictedOutput
from tidlcheck.verification.saved import from_arrays
from tidlcheck.verification.sides import Sides

_LEAST_MATCHED = 0.9
"""Of the boxes of TIDL's detection layer. It rounds in its own way, which the simulation does not follow."""


@dataclass
class EmulationCheck:
    """The outcome of the comparison. `emulation` is None if there was nothing to compare with."""

    emulation: Emulation | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_emulation(plan: CompilePlan, results: Mapping[int, Frame], min_snr: float | None) -> EmulationCheck:
    """`results` has the outputs by the number of the calibration frame."""
    check = EmulationCheck()
    graph, frames = _as_compiled(plan)
    fed = [frames[number] for number in results]
    try:
        model = Model(graph, "the float model", None)
        real_inputs = [{name: model.real(name, values) for name, values in frame.items()} for frame in fed]
        floats = [model.run(frame) for frame in real_inputs]
        device = _simulated_device(plan, graph, frames, check.notes)
        if plan.meta_arch is not None and plan.profile.is_osrt:
            heads = floats if device is None else [device.run(frame, graph.outputs) for frame in fed]
            _check_detections(check, plan.meta_arch, heads, list(results.values()), device is not None)
        else:
            _check_outputs(check, model, real_inputs, floats, list(results.values()), device, min_snr)
    except CannotRun as error:
        check.notes.append(
            f"TI's emulation ran, but the float model does not, so they were not compared: {error.reason}."
        )
    return check


def _as_compiled(plan: CompilePlan) -> tuple[Graph, Sequence[Frame]]:
    """The graph that computes what the artefacts do, up to any detection layer, and its calibration frames."""
    graph, feeding = plan.graph, plan.feeding
    if plan.profile.is_osrt:
        if plan.meta_arch is not None:
            graph = region(graph, graph.inputs, plan.meta_arch.block.heads, infer_shapes(graph).types)
        return graph, plan.frames
    if takes_pixels(plan) and graph.format == "onnx" and feeding.inputs[0].dtype == "float32":
        as_bytes = [
            {name: np.clip(np.rint(values), 0, 255).astype(np.uint8) for name, values in frame.items()}
            for frame in plan.frames
        ]
        return with_byte_inputs(graph, feeding.inputs, feeding.in_network), as_bytes
    options = plan.compile_options
    return graph, calibration_frames(options.calibration, InputFeeding(feeding.inputs, {}), options.preprocessing)


def _simulated_device(
    plan: CompilePlan, graph: Graph, frames: Sequence[Frame], notes: list[str]
) -> CalibratedDevice | None:
    if plan.compile_options.as_float:
        return None
    try:
        return CalibratedDevice(Simulator(graph, plan.profile, None), frames)
    except (CannotRun, ModelError, SettingsError) as error:
        reason = error.reason if isinstance(error, CannotRun) else str(error)
        notes.append(f"TI's emulation is compared with the float model alone, as there is no simulation: {reason}.")
        return None


def _check_outputs(
    check: EmulationCheck,
    model: Model,
    inputs: Sequence[Frame],
    floats: Sequence[Frame],
    results: Sequence[Frame],
    device: CalibratedDevice | None,
    min_snr: float | None,
) -> None:
    expected: dict[str, Array] = {}
    actual: dict[str, Array] = {}
    for name in model.graph.outputs:
        pairs = [
            (ours[name], _like(ours[name], theirs[name], model, name))
            for ours, theirs in zip(floats, results, strict=True)
        ]
        if len({ours.shape for ours, _ in pairs}) > 1 or model.types[name].shape is None:
            check.notes.append(f"The output {name!r} was not compared, as its size depends on the input.")
        elif any(ours.size != theirs.size for ours, theirs in pairs):
            message = f"TI's emulation gives {pairs[0][1].size} values for {name!r}, and the model {pairs[0][0].size}"
            check.findings.append(finding("emulation-differs", "wrong", None, message, "measured"))
        else:
            expected[name] = np.stack([ours for ours, _ in pairs])
            actual[name] = np.stack([theirs.reshape(ours.shape) for ours, theirs in pairs])
    if not actual:
        return
    predictions = _predictions(model, inputs, actual, device) if device is not None else {}
    outputs = []
    for result in judge_outputs(expected, actual, min_snr):
        output = EmulatedOutput(result.name, result.snr, result.is_usable)
        if (predicted := predictions.get(result.name)) is not None:
            output = msgspec.structs.replace(
                output,
                snr=predicted.snr,  # Averaged over the frames in the same way as the next.
                fit=predicted.fit,
                predicted_snr=predicted.predicted_snr,
                snr_against_prediction=predicted.snr_against_prediction,
            )
        outputs.append(output)
        if output.fit == "worse":
            message = (
                f"TI's emulation gives {output.name!r} at {output.snr:.1f} dB against the float model, with errors "
                f"that the simulation of fixed point ({output.predicted_snr:.1f} dB) does not explain"
            )
            # Two good results may differ by chance.
            effect: Effect = "warning" if result.is_usable else "wrong"
            check.findings.append(finding("emulation-differs", effect, None, message, "measured"))
        elif not result.is_usable:
            message = f"TI's emulation gives {output.name!r} at {result.worst_snr:.1f} dB against the float model"
            if result.fault:
                message += f": {result.fault}"
            check.findings.append(finding("poor-accuracy", "wrong", None, message, "measured"))
    check.emulation = Emulation(len(results), tuple(outputs))


def _like(expected: Array, actual: Array, model: Model, name: str) -> Array:
    """A runtime gives a quantised output's integers, and a trace gives even labels as floats."""
    if actual.dtype.kind != "f":
        return model.real(name, actual)
    if expected.dtype.kind != "f":
        return np.asarray(np.rint(np.nan_to_num(actual)), expected.dtype)
    return actual


def _predictions(
    model: Model, inputs: Sequence[Frame], actual: Mapping[str, Array], device: CalibratedDevice
) -> dict[str, PredictedOutput]:
    """As `verify --calibration` makes them."""
    if len(inputs) == 1:
        actual = {name: values[0] for name, values in actual.items()}
    sides = Sides(model, from_arrays(actual, "TI's emulation"))
    comparer = Comparer(sides, Inputs(inputs, "calibration frames"), CompareOptions(layers=False, device=device))
    with np.errstate(all="ignore"):
        prediction = comparer.predict(TOLERANCES["16" if device.bits == 16 else "8"])
    return {} if prediction is None else {output.name: output for output in prediction.outputs}


def _check_detections(
    check: EmulationCheck, meta_arch: MetaArch, heads: Sequence[Frame], results: Sequence[Frame], is_simulated: bool
) -> None:
    counts = [count_matches(meta_arch.block, ours, theirs) for ours, theirs in zip(heads, results, strict=True)]
    known = [count for count in counts if count is not None]
    if len(known) < len(counts):
        check.notes.append("TI's emulation ran, but its detections are in a form that was not compared.")
        return
    matched = sum(count.matched for count in known)
    total = sum(count.total for count in known)
    check.emulation = Emulation(len(results), detections=total, matched_detections=matched)
    if not total:
        message = "neither TI's emulation nor the model finds anything in these frames, so nothing was compared"
        help = "Calibrate on pictures with objects, or lower --score-threshold."
        check.findings.append(finding("emulation-differs", "warning", None, message, "measured", help=help))
    elif matched < _LEAST_MATCHED * total:
        source = "simulated" if is_simulated else "float"
        message = f"only {matched} of {total} detections are the same in TI's emulation and from the {source} heads"
        check.findings.append(finding("emulation-differs", "wrong", None, message, "measured"))
