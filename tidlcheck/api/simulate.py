"""`simulate`: what the device will compute, at 8 or 16 bits."""

import dataclasses
import math

from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.frames.loader import Sources, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing_from
from tidlcheck.graph import Graph
from tidlcheck.keywords import FrameKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.results import USABLE_SNR, Simulation
from tidlcheck.quantization.simulator import Progress, Simulator
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.target.settings import Settings

__all__ = ["Simulation", "simulate", "simulate_with"]


@public
def simulate(
    model: ModelSource,
    calibration: Sources,
    data: Sources | None = None,
    *,
    min_snr: float = USABLE_SNR,
    input_shapes: InputShapes | None = None,
    progress: Progress | None = None,
    **keywords: Unpack[FrameKeywords],
) -> Simulation:
    """Calibrate an ONNX or float TFLite model as TIDL does, and run it on `data` in the device's fixed point.

    `calibration` and `data` are arrays with the frames on a new first axis, or files or folders of arrays or images.
    Without `data`, the calibration frames are run. `progress` is called with a stage, its steps done, and their number.
    """
    how = preprocessing_from(keywords)
    settings = checked_settings(keywords)
    graph, pins = pinned(read_model(model), input_shapes or {})
    simulation = simulate_with(graph, settings, calibration, data, how, min_snr, progress)
    return dataclasses.replace(simulation, notes=(*(f"The input {pin}." for pin in pins), *simulation.notes))


def simulate_with(
    graph: Graph,
    settings: Settings,
    calibration: Sources,
    data: Sources | None,
    how: Preprocessing,
    min_snr: float = USABLE_SNR,
    progress: Progress | None = None,
) -> Simulation:
    """For a graph whose inputs have fixed shapes."""
    if settings.further:
        raise SettingsError("a simulation is for one release; name only that one")
    if not math.isfinite(min_snr):
        raise SettingsError(f"min_snr is {min_snr}; it must be a number of dB")
    simulator = Simulator(graph, settings.profile, progress)
    calibration_frames = load_frames(calibration, graph, how, is_calibration=True)
    frames = calibration_frames if data is None else load_frames(data, graph, how)
    try:
        simulation = simulator.simulate(calibration_frames, frames)
    except CannotRun as error:
        raise ModelError(f"the model cannot be simulated: {error.reason}; {error.remedy}") from error
    notes = [*calibration_frames.notes, *frames.notes, *simulation.notes]
    if data is None:
        notes.append("It was run on the calibration frames themselves, which flatters it.")
    return dataclasses.replace(simulation, min_snr=min_snr, notes=tuple(dict.fromkeys(notes)))
