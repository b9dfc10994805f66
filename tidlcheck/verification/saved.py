"""Results that another program saved, as one side of a comparison. Each is read only when it is asked for."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tidlcheck.compare import Precision
from tidlcheck.compare.statistics import correlation
from tidlcheck.errors import SettingsError
from tidlcheck.graph import Array
from tidlcheck.verification.results import ComparedSide

RAW_SUFFIXES = (".bin", ".raw", ".dat", ".y")
_NUMPY_SUFFIXES = (".npy", ".npz")
_NUMPY_MAGIC = b"\x93NUMPY"
RAW_TYPES = ("float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")
_GRID_LEVELS = range(16, 257)


@dataclass(frozen=True)
class Saved:
    source: ComparedSide
    loaders: Mapping[str, Callable[[], Array]]
    raw: frozenset[str] = frozenset()
    """The entries that are bare bytes, of which neither type nor shape is known."""
    is_single: bool = False
    """One array, of which nobody expects that it holds every output."""
    precision: Precision | None = None
    notes: tuple[str, ...] = ()
    lacks_shapes: bool = False
    """Some entries were bare bytes, even if their type was given."""


def is_saved(path: Path) -> bool:
    if path.is_dir():
        return not any(path.glob("saved_model.pb*")) and bool(_files_in(path))
    return path.suffix.lower() in _NUMPY_SUFFIXES + RAW_SUFFIXES


def _files_in(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith("."))
    return [path for path in files if path.suffix.lower() in (".npy", *RAW_SUFFIXES)]


def read_saved(path: Path, raw_dtype: str | None = None) -> Saved:
    source = ComparedSide(str(path), "saved")
    with _refusing(path):
        if not path.is_dir() and not path.is_file():
            raise SettingsError(f"{path}: " + ("this is not a regular file" if path.exists() else "no such file"))
        if path.suffix.lower() == ".npz" and path.is_file():
            with zipfile.ZipFile(path) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist()]
            if not names:
                raise SettingsError(f"{path} holds no arrays")
            return Saved(source, {name: partial(_member, path, name) for name in names})
        paths = _files_in(path) if path.is_dir() else [path]
        files = {file.stem: file for file in paths}
        if len(files) < len(paths):
            twice = next(file.stem for file in paths if files[file.stem] != file)
            raise SettingsError(f"{path} holds two files for {twice!r}; keep one")
        raw = frozenset(name for name, file in files.items() if not _is_numpy(file))
    loaders = {
        name: partial(read_raw, file, raw_dtype or "uint8") if name in raw else partial(_array, file)
        for name, file in files.items()
    }
    return Saved(
        source, loaders, frozenset() if raw_dtype else raw, is_single=not path.is_dir(), lacks_shapes=bool(raw)
    )


def from_arrays(arrays: Array | Mapping[str, npt.ArrayLike], label: str) -> Saved:
    given = arrays if isinstance(arrays, Mapping) else {"array": arrays}
    if not given:
        raise SettingsError(f"{label} holds no arrays")
    loaders = {str(name): partial(_numbers, values, label) for name, values in given.items()}
    return Saved(ComparedSide(label, "saved"), loaders, is_single=not isinstance(arrays, Mapping))


def _is_numpy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_NUMPY_MAGIC)) == _NUMPY_MAGIC or path.suffix.lower() == ".npy"


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except SettingsError:
        raise
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, KeyError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; a bare buffer must be named .bin or .raw" * (path.suffix.lower() == ".npy")
        raise SettingsError(f"{path} is not a sound .npy or .npz file of numbers{hint}") from error


def _array(path: Path) -> Array:
    with _refusing(path), path.open("rb") as file:
        return _numbers(np.lib.format.read_array(file, allow_pickle=False), str(path))


def _member(path: Path, name: str) -> Array:
    with _refusing(path), np.load(path, allow_pickle=False) as archive:
        return _numbers(archive[name], f"{name!r} in {path}")


def _numbers(given: npt.ArrayLike, label: str) -> Array:
    values = np.asarray(given)
    if values.dtype.kind not in "fiub":
        raise SettingsError(f"{label} holds {values.dtype.name}, and not real numbers")
    return values


def read_raw(path: Path, dtype: str) -> Array:
    with _refusing(path):
        size = path.stat().st_size
        if not size or size % np.dtype(dtype).itemsize:
            raise SettingsError(f"{path} holds {size} bytes, which is no array of {dtype}")
        return np.fromfile(path, dtype)


def typed(data: Array, like: Sequence[Array], samples: int = 1) -> Array:
    """Bare bytes as numbers. The type is one that gives the size of an array that they may stand for."""
    readings = [
        (data.view(dtype), other)
        for other in like
        for dtype in dict.fromkeys((other.dtype.name, *RAW_TYPES))
        if other.size * np.dtype(dtype).itemsize * samples == data.size
    ]
    own = [values for values, other in readings if values.dtype == other.dtype]
    if own or not readings:
        dtype = like[0].dtype if like and not data.size % like[0].dtype.itemsize else np.dtype("float32")
        return own[0] if own else data.view(dtype) if not data.size % dtype.itemsize else data
    # Sorted, so that the choice of sign does not hang on the layout.
    with np.errstate(all="ignore"):
        return max(readings, key=lambda pair: _likeness(pair[0][: pair[1].size], pair[1]))[0]


def _likeness(values: Array, other: Array) -> float:
    in_order, in_size = correlation(values, other), correlation(np.sort(values), np.sort(other, None))
    return 2 if np.array_equal(values, other.ravel()) else round(max(in_order, 0) / 2 + in_size / 2, 6)


def precision_of(values: Array) -> Precision:
    """Floats that lie on a grid of at most 256 even steps were 8-bit values before."""
    if values.dtype.kind != "b" and values.dtype.itemsize <= 2:
        return "8" if values.dtype.itemsize == 1 else "16"
    if values.dtype.kind != "f" or not np.isfinite(values).all():
        return "float"
    levels = np.unique(values).astype(np.float64)
    if len(levels) not in _GRID_LEVELS:
        return "float"
    span = levels[-1] - levels[0]
    count = round(span / np.diff(levels).min())
    steps = (levels - levels[0]) / span * count
    return "8" if count < _GRID_LEVELS.stop and np.abs(steps - np.rint(steps)).max() < 0.01 else "float"
