"""What both sides of a comparison are fed: seeded values, the user's arrays, or images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from tidlcheck.compare import is_dead
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.formats.output import staged
from tidlcheck.frames.arrays import write_npz
from tidlcheck.frames.frame import Frame
from tidlcheck.frames.loader import Frames, load_frames
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.frames.seeded import EVER_TAMER, CannotSeed, Kind, seeded_frame
from tidlcheck.graph import Array, Shape, format_shape
from tidlcheck.runtimes.errors import CannotRun, TimedOut
from tidlcheck.verification.models import Model
from tidlcheck.verification.output_pairing import Sample
from tidlcheck.verification.reshaping import TO_NCHW, TO_NHWC, permuted, reshaped
from tidlcheck.verification.saved import RAW_SUFFIXES, Saved


@dataclass(frozen=True)
class Inputs:
    samples: Sequence[Frame]
    """Real values, under the names of the model for which they were made."""
    description: str
    is_seeded: bool = False
    preprocessing: Preprocessing | None = None


def seeded_sample(model: Model, seed: int) -> Frame:
    """The first seeded input on which the model's outputs are finite and alive; failing that, the first that runs."""
    finite, others, errors = [], [], []
    for kind in (*EVER_TAMER, "pixels"):
        frame = seeded_real_values(model, kind, seed)
        try:
            outputs = model.run(frame).values()
        except TimedOut:
            raise
        except CannotRun as error:
            errors.append(error)
            continue
        if not all(np.isfinite(values).all() for values in outputs):
            others.append(frame)
        elif any(map(is_dead, outputs)):
            finite.append(frame)
        else:
            return frame
    if not finite and not others:
        raise errors[0]
    return (finite or others)[0]


def seeded_real_values(model: Model, kind: Kind, seed: int = 0) -> Frame:
    try:
        frame = seeded_frame(model.graph, model.types, kind, seed)
    except CannotSeed as error:
        raise CannotRun(error.reason, error.remedy) from error
    return {name: model.real(name, values) for name, values in frame.items()}


class _RealValues(Sequence[Frame]):
    """Frames with the quantisation of the inputs undone, one at a time."""

    def __init__(self, model: Model, frames: Frames) -> None:
        self._model = model
        self._frames = frames

    def __len__(self) -> int:
        return len(self._frames)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return {name: self._model.real(name, values) for name, values in self._frames[index].items()}


def from_frames(model: Model, frames: Frames, how: Preprocessing) -> Inputs:
    samples = _RealValues(model, frames)
    if frames.are_images:
        label = frames.label if len(frames) == 1 else f"{len(frames)} images"
        # Without the user's word, pixels fill a quantised input's range, whatever mean and scale that amounts to.
        is_known = how.is_stated or not any(map(model.is_quantized, model.graph.inputs))
        return Inputs(samples, f"{label} ({how})", preprocessing=how) if is_known else Inputs(samples, label)
    label = frames.label if len(frames) == 1 else f"{len(frames)} samples of {frames.label}"
    return Inputs(samples, label)


def from_saved(model: Model, saved: Saved, names: Mapping[str, str]) -> Inputs | None:
    """The inputs, if they were saved with the results. Of traces, only those in float tell the real values."""
    if not model.graph.inputs or not all(name in names for name in model.graph.inputs):
        return None
    arrays = {}
    for name in model.graph.inputs:
        like = np.zeros(model.types[name].shape or (), model.types[name].dtype)
        values = Sample(saved).load(names[name], [like])
        if saved.source.kind == "traces" and values.dtype.kind != "f":
            return None
        arrays[name] = reshaped(values, like, any_layout=saved.source.kind == "traces")
    try:
        frames = load_frames(arrays, model.graph, Preprocessing(is_stated=True, allow_nan=True))
        return Inputs(_RealValues(model, frames), f"those saved in {saved.source.path}")
    except SettingsError as error:
        raise SettingsError(f"the inputs saved in {saved.source.path} do not fit the model: {error}") from error


def _sole_input(model: Model, flag: str) -> tuple[str, Shape]:
    if len(inputs := model.graph.inputs) != 1:
        raise SettingsError(f"{flag} serves a model with one input, and this has {len(inputs)}; give a .npz file")
    return inputs[0], model.types[inputs[0]].shape or ()


def write_inputs(model: Model, inputs: Inputs, path: Path, protected: Sequence[str], force: bool = False) -> None:
    """In the model's own types, so that another program can feed them as they are."""
    stacks = {name: [model.native(name, feeds[name]) for feeds in inputs.samples] for name in model.graph.inputs}
    arrays = {name: stack[0] if len(stack) == 1 else np.stack(stack) for name, stack in stacks.items()}
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".npy", *RAW_SUFFIXES):
        raise SettingsError(f"--save-inputs writes .npz, .npy or a bare .bin, and not {path.name}")
    if suffix != ".npz":
        _sole_input(model, f"a {suffix} file")
    with staged([path], protected, force=force) as folder, (folder / path.name).open("wb") as file:
        if suffix == ".npz":
            write_npz(file, arrays)
        elif suffix == ".npy":
            np.save(file, arrays[model.graph.inputs[0]])
        else:
            file.write(b"".join(values.tobytes() for values in arrays.values()))


class Adapter:
    """Hands one model's inputs to another, whose own may have other names, or the other of NCHW and NHWC."""

    def __init__(self, first: Model, second: Model) -> None:
        self.notes: list[str] = []
        self._ways: dict[str, tuple[str, Shape | None]] = {}
        spare = [name for name in first.graph.inputs if name not in second.graph.inputs]
        for name in second.graph.inputs:
            shape = second.types[name].shape
            offers = [
                (offer, order)
                for order in (None, TO_NHWC, TO_NCHW)
                for offer in ([name] if name in first.graph.inputs else spare)
                if _ordered(first.types[offer].shape, order) == shape
            ]
            if not offers:
                have = ", ".join(f"{n!r} {format_shape(first.types[n].dims)}" for n in first.graph.inputs)
                raise ModelError(
                    f"{second.source.path}: its input {name!r} {format_shape(shape)} fits none of the other "
                    f"model's: {have}"
                )
            offer, order = self._ways[name] = offers[0]
            if offer in spare:
                spare.remove(offer)
            if order:
                layout = "NHWC" if order == TO_NHWC else "NCHW"
                self.notes.append(f"the candidate's input {name!r} is {layout}, and was fed transposed")

    def __call__(self, feeds: Mapping[str, Array]) -> Frame:
        ways = self._ways.items()
        return {name: feeds[offer].transpose(order) if order else feeds[offer] for name, (offer, order) in ways}


def _ordered(shape: Shape | None, order: Shape | None) -> Shape | None:
    if shape is None or order is None:
        return shape
    return permuted(shape, order) if len(shape) == len(order) else (-1,)
