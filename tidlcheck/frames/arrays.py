"""Arrays in .npy, .npz and bare files, read a frame at a time, and how they fit an input."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.frames.inputs import Input
from tidlcheck.graph import Array, Shape, format_shape


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, of which only the header has been read."""

    path: Path
    member: str | None
    """Its name in a .npz file."""
    shape: Shape
    dtype: np.dtype[np.generic]
    offset: int = 0
    fortran_order: bool = False

    def pieces(self, size: int, start: int) -> Iterator[Array]:
        """Its values in C order, `size` at a time, from the piece `start` on."""
        total = math.prod(self.shape)
        with _opened(self.path, self.member) as file:
            if self.fortran_order:
                # Each frame is then spread over the whole file.
                yield from np.lib.format.read_array(file, allow_pickle=False).reshape(-1, size)[start:]
                return
            piece_bytes = size * self.dtype.itemsize
            file.seek(self.offset + start * piece_bytes)
            for _ in range(start, total // size):
                yield np.frombuffer(file.read(piece_bytes), self.dtype, size)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise SettingsError(f"cannot read {path}: there is not enough memory") from error
    except Exception as error:  # NumPy hands a header to Python's parser, and zipfile has errors for each codec.
        reason = getattr(error, "strerror", None) or "it is not a sound .npy or .npz file of numbers"
        raise SettingsError(f"cannot read {path}: {reason}") from error


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _refusing_damage(path):
        if member is None:
            with path.open("rb") as file:
                yield file
        else:
            with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
                yield packed


def open_numpy(path: Path) -> dict[str, StoredArray]:
    """The arrays of a .npz file by name, or that of a .npy file under the empty name."""
    with _refusing_damage(path):
        with path.open("rb") as file:
            is_single = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        members = []
        if not is_single:
            with zipfile.ZipFile(path) as archive:
                members = archive.namelist()
    if is_single:
        return {"": _read_header(path, None)}
    return {member.removesuffix(".npy"): _read_header(path, member) for member in members}


def _read_header(path: Path, member: str | None) -> StoredArray:
    with _opened(path, member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(file)
        return StoredArray(path, member, shape, dtype, file.tell(), fortran_order)


def open_buffer(path: Path, input: Input) -> StoredArray:
    """A file of bare values in the input's own type."""
    dtype = np.dtype(input.dtype)
    with _refusing_damage(path):
        size = path.stat().st_size
    count, rest = divmod(size, max(math.prod(input.shape) * dtype.itemsize, 1))
    if rest or not count:
        raise SettingsError(f"{path} holds {size} bytes; the input is {format_shape(input.shape)} of {dtype.name}")
    return StoredArray(path, None, (count, *input.shape), dtype)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """`np.savez` takes names as keywords, and an input may be called `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, values)


class ArrayStack:
    """An array as the frames for one input: a single frame, or several on a new first axis or along the batch.

    Where it fits only with its channels at the other end, they are moved.
    """

    is_image = False

    def __init__(self, array: Array | StoredArray, input: Input, label: str) -> None:
        self.label = label
        self._array = array
        self._input = input
        if array.dtype.kind not in "fiub":
            raise SettingsError(f"{label} is not a sound array of numbers: its type is {array.dtype.name}")
        self._move = self._channel_move()
        self.count = math.prod(array.shape) // math.prod(input.shape)

    def _channel_move(self) -> tuple[int, int] | None:
        """From which axis to which the channels must go, if at all. Raises if the array does not fit either way."""
        given, shape, axis = self._array.shape, self._input.shape, self._input.channel_axis
        if _is_stack(given, shape):
            return None
        if axis is not None:
            other = len(shape) - 3 if axis == len(shape) - 1 else len(shape) - 1
            if _is_stack(given, _moved(shape, axis, other)):
                return other, axis
            if shape[axis] == 1 and _is_stack(given, shape[:axis] + shape[axis + 1 :]):
                return None
        raise SettingsError(
            f"{self.label} is {format_shape(given)}; the input is {format_shape(shape)}, "
            f"so that is no stack of frames for {self._input.label!r}"
        )

    def notes(self) -> list[str]:
        if self._move is None:
            return []
        source, target = self._move
        given, wanted = ("last", "first") if source > target else ("first", "last")
        return [f"The arrays have their channels {given} and {self._input} has them {wanted}, so they are transposed."]

    def read(self, start: int = 0) -> Iterator[Array]:
        shape = self._input.shape
        size = math.prod(shape)
        if isinstance(self._array, StoredArray):
            pieces = self._array.pieces(size, start)
        else:
            pieces = iter(self._array.reshape(-1, size)[start:])
        for piece in pieces:
            if self._move is None:
                yield piece.reshape(shape)
            else:
                source, target = self._move
                yield np.moveaxis(piece.reshape(_moved(shape, target, source)), source, target)


def _moved(shape: Shape, source: int, target: int) -> Shape:
    dims = list(shape)
    dims.insert(target, dims.pop(source))
    return tuple(dims)


def _is_stack(given: Shape, frame: Shape) -> bool:
    if any(size <= 0 for size in given):
        return False
    if frame in (given, given[1:]):
        return True
    if not frame or not frame[0]:
        return False
    lacks_batch = frame[0] == 1 and given == frame[1:]
    is_joined = len(given) == len(frame) and given[1:] == frame[1:] and given[0] % frame[0] == 0
    return lacks_batch or is_joined
