"""What both sides of a comparison are fed: seeded values, the user's arrays, or images."""

import dataclasses
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.formats.output import staged
from tidlcheck.graph import Array, Shape, TensorType, format_shape
from tidlcheck.numeric.conform import TO_NCHW, TO_NHWC, permuted, reshaped
from tidlcheck.numeric.feeds import Data, Feeds, seeded_feeds, user_feeds
from tidlcheck.numeric.images import Preprocessing, read_image
from tidlcheck.numeric.models import Model
from tidlcheck.numeric.pairing import Sample
from tidlcheck.numeric.runtime import CannotRun
from tidlcheck.numeric.saved import RAW_SUFFIXES, Saved, read_raw


@dataclass(frozen=True)
class Inputs:
    samples: Sequence[Feeds]
    """Real values, under the names of the model for which they were made."""
    description: str
    is_seeded: bool = False
    preprocessing: Preprocessing | None = None


def seeded_sample(model: Model, seed: int) -> Feeds:
    """The first seeded input on which the model gives finite results."""
    usable, errors = [], []
    for drawn in seeded_feeds(model.graph, model.types, seed):
        feeds = {name: model.real(name, values) for name, values in drawn.items()}
        try:
            results = model.run(feeds)
        except CannotRun as error:
            errors.append(error)
            continue
        if all(np.isfinite(values).all() for values in results.values()):
            return feeds
        usable.append(feeds)
    if not usable:
        raise errors[0]
    return usable[0]


def from_data(model: Model, data: Data) -> Inputs:
    """A quantised input takes its own integers, or real values as floats."""
    graph = model.graph
    label = os.fspath(data) if isinstance(data, str | os.PathLike) else "the given arrays"
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in RAW_SUFFIXES:
        data = _from_buffer(model, Path(data))
    try:
        given = user_feeds(data, graph)
        samples = [{name: model.real(name, values) for name, values in feeds.items()} for feeds in given]
    except SettingsError:
        floats = {n: TensorType("float32", graph.stored[n].dims) for n in graph.inputs if model.is_quantized(n)}
        if not floats:
            raise
        samples = user_feeds(data, dataclasses.replace(graph, stored={**graph.stored, **floats}))
    return Inputs(samples, label if len(samples) == 1 else f"{len(samples)} samples of {label}")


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
        return dataclasses.replace(from_data(model, arrays), description=f"those saved in {saved.source.path}")
    except SettingsError as error:
        raise SettingsError(f"the inputs saved in {saved.source.path} do not fit the model: {error}") from error


def _sole_input(model: Model, flag: str) -> tuple[str, Shape]:
    if len(inputs := model.graph.inputs) != 1:
        raise SettingsError(f"{flag} serves a model with one input, and this has {len(inputs)}; give a .npz file")
    return inputs[0], model.types[inputs[0]].shape or ()


def _from_buffer(model: Model, path: Path) -> Array:
    name, shape = _sole_input(model, "a bare buffer")
    values = read_raw(path, str(model.types[name].dtype))
    if values.size % max(int(np.prod(shape)), 1):
        raise SettingsError(
            f"--data {path} holds {values.nbytes} bytes; the input is {format_shape(shape)} of {values.dtype.name}"
        )
    return values.reshape(-1, *shape)


def from_images(model: Model, paths: Sequence[str | os.PathLike[str]], how: Preprocessing) -> Inputs:
    name, shape = _sole_input(model, "--image")
    label = os.fspath(paths[0]) if len(paths) == 1 else f"{len(paths)} images"
    return Inputs([{name: read_image(path, shape, how)} for path in paths], f"{label} ({how})", preprocessing=how)


def write_inputs(model: Model, inputs: Inputs, path: Path, protected: Sequence[str]) -> None:
    """In the model's own types, so that another program can feed them as they are."""
    stacks = {name: [model.native(name, feeds[name]) for feeds in inputs.samples] for name in model.graph.inputs}
    arrays = {name: stack[0] if len(stack) == 1 else np.stack(stack) for name, stack in stacks.items()}
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".npy", *RAW_SUFFIXES):
        raise SettingsError(f"--save-inputs writes .npz, .npy or a bare .bin, and not {path.name}")
    if suffix != ".npz":
        _sole_input(model, f"a {suffix} file")
    with staged([path], protected) as folder, (folder / path.name).open("wb") as file:
        if suffix == ".npz":
            _write_npz(file, arrays)
        elif suffix == ".npy":
            np.save(file, arrays[model.graph.inputs[0]])
        else:
            file.write(b"".join(values.tobytes() for values in arrays.values()))


def _write_npz(file: BinaryIO, arrays: Feeds) -> None:
    """`np.savez` takes names as keywords, and an input may be called `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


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

    def __call__(self, feeds: Mapping[str, Array]) -> Feeds:
        ways = self._ways.items()
        return {name: feeds[offer].transpose(order) if order else feeds[offer] for name, (offer, order) in ways}


def _ordered(shape: Shape | None, order: Shape | None) -> Shape | None:
    if shape is None or order is None:
        return shape
    return permuted(shape, order) if len(shape) == len(order) else (-1,)
