"""`simulate`: what the device will compute, at 8 or 16 bits."""

import dataclasses
import math
import os
from collections.abc import Iterator

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.carried import carried_by, with_carried
from tidlcheck.frames.loader import Sources, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import FrameKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.attribution import find_culprits
from tidlcheck.quantization.caveats import caveats_of_frames
from tidlcheck.quantization.fitness import frame_problems
from tidlcheck.quantization.hazards import find_hazards
from tidlcheck.quantization.results import Simulation
from tidlcheck.quantization.simulator import Progress, Simulator
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.target.settings import Settings

__all__ = ["Simulation", "simulate", "simulate_with", "simulator_for"]


@public
def simulate(
    model: ModelSource,
    calibration: Sources,
    data: Sources | None = None,
    *,
    min_snr: float | None = None,
    input_shapes: InputShapes | None = None,
    progress: Progress | None = None,
    **keywords: Unpack[FrameKeywords],
) -> Simulation:
    """Calibrate an ONNX or float TFLite model as TIDL does, and run it on `data` in the device's fixed point.

    `calibration` and `data` are arrays with the frames on a new first axis, or files or folders of arrays or images.
    Without `data`, the calibration frames are run. `progress` is called with a stage, its steps done, and their number.
    `min_snr` is the SNR in dB that every output, and each part of one, must reach, in place of the default rule.
    """
    how = preprocessing_from(keywords)
    settings = checked_settings(keywords)
    return simulate_with(model, settings, calibration, data, how, min_snr, input_shapes, progress)


def simulate_with(
    model: ModelSource,
    settings: Settings,
    calibration: Sources,
    data: Sources | None,
    how: Preprocessing,
    min_snr: float | None = None,
    input_shapes: InputShapes | None = None,
    progress: Progress | None = None,
) -> Simulation:
    if min_snr is not None and not math.isfinite(min_snr):
        raise SettingsError(Option("min_snr"), f" is {min_snr}; it must be a finite number of dB")
    graph, pins = pinned(read_model(model), input_shapes or {})
    try:
        simulator = simulator_for(graph, settings, progress)
        calibration_frames = load_frames(calibration, graph, how, is_calibration=True)
        frames = calibration_frames if data is None else load_frames(data, graph, how)
        network = simulator.calibrate(simulator.run_in_float(calibration_frames))
        simulation = dataclasses.replace(simulator.measure(network, frames), min_snr=min_snr)
        culprits = find_culprits(network, simulation, frames)
    except CannotRun as error:
        raise ModelError(f"the model cannot be simulated: {error.reason}; {error.remedy}") from error
    notes = [*(f"The input {pin}." for pin in pins), *calibration_frames.notes, *frames.notes, *simulation.notes]
    notes += _options_left_out(simulator)
    if not simulation.layers:
        notes.append("No node runs on the accelerator, so all is computed in float; see 'tidlcheck lint'.")
    elif data is None:
        notes.append("It was run on the calibration frames themselves, which flatters it; give others with --data.")
    return dataclasses.replace(
        simulation,
        caveats=(*simulation.caveats, *caveats_of_frames(frames, simulation.outputs)),
        notes=tuple(dict.fromkeys(notes)),
        culprits=culprits,
        frame_problems=tuple(frame_problems(calibration_frames, None if data is None else frames)),
        path=os.fspath(model) if isinstance(model, str | os.PathLike) else None,
        is_tuned=carried_by(graph).calibration_iterations is not None,
    )


def simulator_for(graph: Graph, settings: Settings, progress: Progress | None = None) -> Simulator:
    if settings.further:
        raise SettingsError("a simulation is for one release; name only that one")
    return Simulator(graph, with_carried(settings.profile, graph), progress)


def _options_left_out(simulator: Simulator) -> Iterator[str]:
    prediction = simulator.prediction
    findings = (*prediction.findings, *find_hazards(prediction, prediction.context.profile))
    names = dict.fromkeys(found.name for found in findings if found.effect in ("fails", "wrong"))
    if names:
        yield (
            f"It is simulated without the deny list or other options that 'tidlcheck config' may add against "
            f"{', '.join(names)}; give them here too, or simulate the model that 'tidlcheck fix' writes."
        )
