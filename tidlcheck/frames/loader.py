"""The one loader of the user's frames, behind `--data`, `--image`, `--calibration` and the generated script."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
import numpy.typing as npt

from tidlcheck.errors import SettingsError
from tidlcheck.frames.arrays import ArrayStack, StoredArray, open_buffer, open_numpy
from tidlcheck.frames.checks import InputCheck
from tidlcheck.frames.convert import Converter, normalisations
from tidlcheck.frames.files import NUMPY_SUFFIXES, FileFinder, is_array_file, some_of
from tidlcheck.frames.frame import Frame
from tidlcheck.frames.images import ImageStack
from tidlcheck.frames.inputs import Input, inputs_of
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.graph import Array, Graph

Source: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, npt.ArrayLike]
"""A file, a folder or a list of files; the array for a model's one input; or arrays by input name."""
Sources: TypeAlias = Source | Sequence[Source]
_Stack: TypeAlias = ArrayStack | ImageStack


@dataclass(frozen=True)
class _Column:
    """All the frames of one input."""

    converter: Converter
    stacks: Sequence[_Stack]

    def read(self, start: int) -> Iterator[Array]:
        for stack in self.stacks:
            if start < stack.count:
                for values in stack.read(start):
                    yield self.converter.convert(values, stack.is_image, stack.label)
            start = max(start - stack.count, 0)


@dataclass(frozen=True, eq=False)
class Frames(Sequence[Frame]):
    """Frames that are ready for a model: pre-processed, and in its inputs' own types and shapes.

    Each is read from its file when it is asked for, so they can be gone through many times with one in memory.
    """

    columns: Sequence[_Column] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()
    """What was passed over or assumed, for the user to read."""
    files: tuple[Path, ...] = ()
    """The files that were read, which no output may replace."""
    are_images: bool = False
    label: str = ""
    """What they were read from, in a few words."""

    def __len__(self) -> int:
        return sum(stack.count for stack in self.columns[0].stacks) if self.columns else 0

    def __iter__(self) -> Iterator[Frame]:
        return self._from(0)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return next(self._from(range(len(self))[index]))

    def _from(self, start: int) -> Iterator[Frame]:
        names = [column.converter.input.name for column in self.columns]
        for arrays in zip(*(column.read(start) for column in self.columns), strict=True):
            yield dict(zip(names, arrays, strict=True))


def load_frames(
    sources: Sources,
    model: Graph | Sequence[Input],
    how: Preprocessing | None = None,
    *,
    is_calibration: bool = False,
    leave_out: Collection[Path] = (),
) -> Frames:
    """Find the frames and read each once, so that a bad one raises SettingsError here and not in the midst of a run.

    `leave_out` names what is not to be searched inside the given folders. Frames that are loaded already pass through.
    """
    if isinstance(sources, Frames):
        return sources
    how = how or Preprocessing()
    inputs = inputs_of(model) if isinstance(model, Graph) else list(model)
    if not inputs:
        raise SettingsError("the model has no input to feed")
    normalised = normalisations(inputs, how)
    collector = _Collector(inputs, how, FileFinder(leave_out))
    given = as_list(sources)
    if not given:
        raise SettingsError("the list of frames is empty")
    for source in given:
        collector.add(source)
    columns = [
        _Column(Converter(input, normalised.get(input.name), how.is_stated), collector.stacks[input.name])
        for input in inputs
    ]
    kinds = [{stack.is_image for stack in column.stacks} for column in columns]
    if {True, False} in kinds:
        raise SettingsError("give images or arrays, not both: the same mean and scale would apply to each")
    notes = collector.notes
    if skipped := sorted(map(str, collector.finder.skipped)):
        notes.append(f"Not taken as frames: {some_of(skipped)}.")
    if normalised and len(normalised) < len(inputs):
        labels = [repr(input.label) for input in inputs if input.name in normalised]
        notes.append(f"--mean and --scale apply only to {some_of(labels)}.")
    if {False} in kinds and {True} not in kinds and (how.bgr or how.resize != "stretch"):
        notes.append("--bgr and --resize apply only to images; the arrays keep their channels' order and their size.")
    for column in columns:
        notes += _check(column, how, is_calibration)
    are_images = all(kind == {True} for kind in kinds)
    label = some_of([os.fspath(s) if isinstance(s, str | os.PathLike) else "the given arrays" for s in given])
    return Frames(columns, tuple(dict.fromkeys(notes)), tuple(collector.finder.files), are_images, label)


def as_list(sources: Sources) -> list[Source]:
    if isinstance(sources, str | os.PathLike | np.ndarray | Mapping):
        return [sources]
    given: list[Any] = list(sources) if isinstance(sources, Sequence) else [sources]
    if all(isinstance(source, str | os.PathLike | np.ndarray | Mapping) for source in given):
        return given
    # Nested lists of numbers, or a tensor of another library.
    return [_as_array(sources, "the given array")]


def _as_array(values: object, label: str) -> Array:
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{label} is no array of numbers") from error


def _check(column: _Column, how: Preprocessing, is_calibration: bool) -> list[str]:
    check, notes = InputCheck(column.converter, how, is_calibration), []
    for stack in column.stacks:
        for values in stack.read():
            check.add(values, stack.is_image, stack.label)
        notes += stack.notes()
    return [*notes, *check.finish()]


class _Collector:
    """Sorts what the sources hold to the model's inputs."""

    def __init__(self, inputs: Sequence[Input], how: Preprocessing, finder: FileFinder) -> None:
        self.stacks: dict[str, list[_Stack]] = {input.name: [] for input in inputs}
        self.notes: list[str] = []
        self.finder = finder
        self._inputs = inputs
        self._how = how

    def add(self, source: Source) -> None:
        if isinstance(source, np.ndarray):
            self._add_arrays({"": source}, self._inputs, "the given array")
        elif isinstance(source, Mapping):
            arrays = {name: _as_array(values, repr(name)) for name, values in source.items()}
            self._add_arrays(arrays, self._inputs, "the given data")
        elif entries := self._entry_for_each_input(Path(source)):
            for input, entry in zip(self._inputs, entries, strict=True):
                for path in self.finder.find(entry):
                    self._add_file(path, [input])
            self._require_equal_counts(os.fspath(source))
        else:
            for path in self.finder.find(Path(source)):
                self._add_file(path, self._inputs)

    def _entry_for_each_input(self, folder: Path) -> list[Path]:
        """For a model with several inputs, a folder may hold a subfolder or a file under the name of each."""
        if len(self._inputs) == 1 or not os.path.isdir(folder) or not os.access(folder, os.R_OK):
            return []
        paths = sorted(folder.iterdir())
        entries = []
        for input in self._inputs:
            named = [path for path in paths if input.label in (path.name, path.stem)]
            if len(named) != 1:
                return []
            entries += named
        self.finder.skipped += [path for path in paths if path not in entries]
        return entries

    def _add_file(self, path: Path, inputs: Sequence[Input]) -> None:
        if path.suffix.lower() in NUMPY_SUFFIXES:
            self._add_arrays(open_numpy(path), inputs, str(path))
            return
        if len(inputs) > 1:
            raise SettingsError(
                f"{path} serves a model with one input, and this has {len(inputs)}; give .npz files, "
                "or a folder with a subfolder under the name of each input"
            )
        input = inputs[0]
        if is_array_file(path):
            self.stacks[input.name].append(ArrayStack(open_buffer(path, input), input, str(path)))
        else:
            self.stacks[input.name].append(ImageStack(path, input, self._how))

    def _add_arrays(self, arrays: Mapping[str, Array | StoredArray], inputs: Sequence[Input], label: str) -> None:
        keys = self._keys(list(arrays), inputs, label)
        for input, key in zip(inputs, keys, strict=True):
            where = label if len(arrays) == 1 else f"{key!r} in {label}"
            self.stacks[input.name].append(ArrayStack(arrays[key], input, where))
        if unused := [repr(key) for key in arrays if key not in keys]:
            self.notes.append(f"These arrays are for no input, and are not used: {some_of(unused)}.")
        if len(inputs) > 1:
            self._require_equal_counts(label)

    def _keys(self, names: Sequence[str], inputs: Sequence[Input], label: str) -> list[str]:
        """The name of the array for each input."""
        if len(names) == len(inputs) == 1:
            return list(names)
        keys = [input.label if input.label in names else input.name for input in inputs]
        if set(keys) <= set(names):
            return keys
        wanted = ", ".join(repr(input.label) for input in inputs)
        unnamed = [f"arr_{at}" for at in range(len(inputs))]
        if set(names) == set(unnamed):
            self.notes.append(f"Arrays that were saved without names go to the inputs in order: {wanted}.")
            return unnamed
        raise SettingsError(f"{label} must hold one array for each input, by name: {wanted}")

    def _require_equal_counts(self, label: str) -> None:
        counts = {sum(stack.count for stack in stacks) for stacks in self.stacks.values()}
        if len(counts) > 1:
            raise SettingsError(f"{label} holds more frames for some inputs than for others")
