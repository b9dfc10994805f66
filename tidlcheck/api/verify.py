"""`tidlcheck.verify`."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, TypeGuard

import msgspec
import numpy as np
import numpy.typing as npt
from typing_extensions import Unpack

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.api.signatures import public
from tidlcheck.api.simulate import simulator_for
from tidlcheck.errors import ModelError, Option, SettingsError, unknown_name
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.onnx.save import data_files
from tidlcheck.frames.files import files_behind
from tidlcheck.frames.loader import Frames, Sources, as_list, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing_from
from tidlcheck.graph import Array, Graph
from tidlcheck.keywords import File, FrameKeywords, SettingKeywords, pick
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.device import CalibratedDevice
from tidlcheck.quantization.simulator import Progress
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.target.settings import load_settings
from tidlcheck.toolchain.traces import has_traces, read_traces
from tidlcheck.verification.comparer import CompareOptions, Comparer
from tidlcheck.verification.diagnoses.quantization import likely_loss
from tidlcheck.verification.inputs import Inputs, from_frames, from_saved, seeded_sample, write_inputs
from tidlcheck.verification.models import Model
from tidlcheck.verification.results import Comparison
from tidlcheck.verification.saved import RAW_TYPES, Saved, from_arrays, is_saved, read_saved
from tidlcheck.verification.sides import Side, Sides
from tidlcheck.verification.tolerances import ToleranceOptions

__all__ = ["Comparison", "verify"]

_QUICK_FRAMES = 8

SideSource: TypeAlias = ModelSource | Array | Mapping[str, npt.ArrayLike]


@public
def verify(
    reference: SideSource,
    candidate: SideSource,
    *,
    reference_backend: str | None = None,
    candidate_backend: str | None = None,
    data: Sources | None = None,
    images: File | Sequence[File] = (),
    seed: int = 0,
    input_shapes: InputShapes | None = None,
    save_inputs: File | None = None,
    force: bool = False,
    precision: str | int | None = None,
    tolerance: float | None = None,
    min_snr: float | None = None,
    indices: Iterable[str] = (),
    any_layout: bool = False,
    layers: bool | None = None,
    layer_info: File | Sequence[File] = (),
    raw_dtype: str | None = None,
    calibration: Sources | None = None,
    progress: Progress | None = None,
    **keywords: Unpack[FrameKeywords],
) -> Comparison:
    """Compare two runs of a model, and say where and why they part.

    Each side is a model, saved results (a path, an array, or arrays by name), or a folder of TIDL's traces.
    With the `calibration` frames and the settings of the compilation, it tells whether the candidate's results are
    what fixed point predicts for the reference. `progress` is then called as by `simulate`.
    The keywords are the command's flags, with `images` for --image.
    Raises ModelError or SettingsError if the comparison cannot be made.
    """
    limits = ToleranceOptions(None if precision is None else str(precision).lower(), tolerance, min_snr)
    how = preprocessing_from(keywords)
    pictures, tables = _files(images), [Path(table) for table in _files(layer_info)]
    _check_flags(data, pictures, calibration, seed, raw_dtype, keywords)
    read = [_read(reference, "reference", tables, raw_dtype), _read(candidate, "candidate", tables, raw_dtype)]
    shapes = input_shapes or {}
    known = [name for found, _ in read if isinstance(found, Graph) for name in found.inputs]
    for name in shapes.keys() - known:
        raise ModelError(f"--input-shape: {unknown_name('input', str(name), known)}")
    first = _side(*read[0], reference_backend, shapes)
    # The candidate's open dims take the reference's sizes.
    sides = Sides(first, _side(*read[1], candidate_backend, shapes, first), in_order=layers is True)
    try:
        frames = _frames(sides, pictures or data, how, save_inputs is not None)
        inputs = _inputs(sides, frames, how, seed)
        if save_inputs is not None and sides.model is not None:
            given = [os.fspath(path) for path in (reference, candidate, *frames.files, *tables) if _is_path(path)]
            given += [file for found, _ in read if isinstance(found, Graph) for file in data_files(found)]
            if calibration is not None:
                given += files_behind([os.fspath(source) for source in as_list(calibration) if _is_path(source)])
            write_inputs(sides.model, inputs, Path(save_inputs), given, force)
        options = CompareOptions(limits, layers is not False, tuple(indices), any_layout)
        if calibration is None:
            result = _with_likely_loss(Comparer(sides, inputs, options).compare(), sides, inputs, options)
        else:
            result = _compare_calibrated(sides, inputs, options, calibration, keywords, progress)
        return msgspec.structs.replace(result, notes=tuple(dict.fromkeys([*frames.notes, *result.notes])))
    except CannotRun as error:
        raise ModelError(f"{error.reason}; {error.remedy}") from error
    except MemoryError as error:
        raise ModelError("there is not enough memory for this comparison") from error


def _compare_calibrated(
    sides: Sides,
    inputs: Inputs,
    options: CompareOptions,
    calibration: Sources,
    keywords: FrameKeywords,
    progress: Progress | None,
) -> Comparison:
    model = sides.reference
    if not isinstance(model, Model) or not isinstance(sides.candidate, Saved):
        raise SettingsError(
            Option("calibration"), " needs the model as the reference, and the device's results as the candidate"
        )
    if inputs.is_seeded:
        raise SettingsError(Option("calibration"), " needs the inputs behind the device's results: ", Option("data"))
    settings = checked_settings(keywords)
    try:
        simulator = simulator_for(model.graph, settings, progress)
        frames = load_frames(calibration, model.graph, preprocessing_from(keywords), is_calibration=True)
        device = CalibratedDevice(simulator, frames)
    except ModelError as error:
        raise ModelError(f"{model.source.path}: ", *error.args) from error
    limits = options.limits
    if limits.precision is None:
        limits = dataclasses.replace(limits, precision=str(device.bits))
    result = Comparer(sides, inputs, dataclasses.replace(options, limits=limits, device=device)).compare()
    notes = [*frames.notes, *result.notes]
    if settings.file is not None:
        notes.append(f"the settings come from {settings.file}")
    return msgspec.structs.replace(result, notes=tuple(notes))


def _with_likely_loss(result: Comparison, sides: Sides, inputs: Inputs, options: CompareOptions) -> Comparison:
    """Where nothing explains a device's results, a quick calibration on the inputs shows what quantisation costs."""
    model, precision = sides.reference, result.tolerance.precision
    is_of_a_device = isinstance(sides.candidate, Saved) and precision != "float"
    if result.matches or result.diagnoses or inputs.is_seeded or not is_of_a_device or not isinstance(model, Model):
        return result
    settings = load_settings(config=False, bits=int(precision), calibration_iterations=1)
    try:
        device = CalibratedDevice(simulator_for(model.graph, settings), inputs.samples[:_QUICK_FRAMES])
        prediction = Comparer(sides, inputs, dataclasses.replace(options, device=device)).predict(result.tolerance)
    except (ModelError, CannotRun):
        # Not every model can be simulated, and nobody asked for that.
        return result
    if prediction is None:
        return result
    return msgspec.structs.replace(result, diagnoses=tuple(likely_loss(prediction, result.tolerance)))


def _is_path(source: object) -> TypeGuard[File]:
    return isinstance(source, str | os.PathLike)


def _files(given: File | Sequence[File]) -> list[File]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _check_flags(
    data: Sources | None,
    images: list[File],
    calibration: Sources | None,
    seed: int,
    raw_dtype: str | None,
    keywords: FrameKeywords,
) -> None:
    if data is not None and images:
        raise SettingsError("give either --data or --image")
    if data is None and not images and calibration is None and preprocessing_from(keywords).needs_frames:
        raise SettingsError("--mean, --scale, --std, --bgr and --resize apply to --image or --data")
    settings = [name for name in pick(SettingKeywords, keywords) if name != "config"]
    if settings and calibration is None:
        raise SettingsError(Option(settings[0]), " applies only with ", Option("calibration"))
    if seed < 0:
        raise SettingsError(Option("seed"), " must be 0 or more")
    if raw_dtype is not None and raw_dtype not in RAW_TYPES:
        raise unknown_name("type", raw_dtype, RAW_TYPES)


def _read(source: SideSource, role: str, tables: list[Path], raw_dtype: str | None) -> tuple[Graph | Saved, str]:
    if isinstance(source, np.ndarray | Mapping):
        return from_arrays(source, f"<{role}>"), f"<{role}>"
    label = os.fspath(source) if _is_path(source) else f"<{role}>"
    try:
        if _is_path(source) and has_traces(Path(source)):
            return read_traces(Path(source), tables), label
        if _is_path(source) and is_saved(Path(source)):
            return read_saved(Path(source), raw_dtype), label
        if _is_path(source) and os.path.isdir(source) and not any(Path(source).glob("saved_model.pb*")):
            raise ModelError("this folder holds no traces of TIDL, no .npy or .bin files, and no SavedModel")
        return read_model(source), label
    except (ModelError, OSError) as error:
        raise ModelError(f"{label}: {getattr(error, 'strerror', None) or error}") from error


def _side(found: Graph | Saved, label: str, backend: str | None, shapes: InputShapes, like: Side | None = None) -> Side:
    if isinstance(found, Saved):
        if backend is not None:
            raise SettingsError(f"{label} holds saved results, which need no back end")
        return found
    own = {name: shapes[name] for name in found.inputs if name in shapes}
    for name in found.inputs:
        if isinstance(like, Model) and name in like.graph.inputs and found.stored[name].shape is None:
            own.setdefault(name, like.types[name].shape or ())
    try:
        graph, _ = pinned(found, own)
    except ModelError as error:
        raise ModelError(f"{label}: ", *error.args) from error
    return Model(graph, label, backend)


def _frames(sides: Sides, sources: Sources | None, how: Preprocessing, saves: bool) -> Frames:
    if sides.model is None and (sources is not None or saves):
        raise SettingsError("neither side is a model, so there is nothing to feed")
    if sides.model is None or sources is None:
        return Frames()
    return load_frames(sources, sides.model.graph, how)


def _inputs(sides: Sides, frames: Frames, how: Preprocessing, seed: int) -> Inputs:
    if (model := sides.model) is None:
        return Inputs([{}], "")
    if frames:
        return from_frames(model, frames, how)
    if isinstance(sides.secondary, Saved) and (found := from_saved(model, sides.secondary, sides.common)):
        return found
    return Inputs([seeded_sample(model, seed)], f"seeded (seed {seed})", is_seeded=True)
