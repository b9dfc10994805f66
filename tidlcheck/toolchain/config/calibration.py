"""The frames on which TIDL measures its ranges: images, or arrays that are ready for the model."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.graph import Array, Graph, format_shape
from tidlcheck.toolchain.files import PathLike, read_bytes

_IMAGES = (".jpg", ".jpeg", ".png", ".bmp")
_ARRAYS = (".npy", ".npz")


@dataclass(frozen=True)
class Frames:
    images: Sequence[Path] = ()
    arrays: Sequence[Sequence[Array]] = ()
    """Each frame has an array for each of the graph's inputs."""

    def __len__(self) -> int:
        return len(self.images) + len(self.arrays)


def gather(sources: Sequence[PathLike], graph: Graph, old_names: Mapping[str, str]) -> Frames:
    """From images, arrays, folders of those, and text files that list them. `old_names` are those before renaming."""
    paths = [path for source in sources for path in _files(Path(source))]
    images = [path for path in paths if path.suffix.lower() in _IMAGES]
    if images and len(images) < len(paths):
        raise SettingsError("--calibration takes images or arrays, not both")
    if images and (len(graph.inputs) != 1 or len(graph.stored[graph.inputs[0]].dims or ()) != 4):
        raise SettingsError("images calibrate only a model with one input of four dims; give .npy or .npz files")
    return Frames(images, [] if images else [frame for path in paths for frame in _arrays(path, graph, old_names)])


def _files(source: Path) -> list[Path]:
    if os.path.isdir(source):
        found = sorted(path for path in source.iterdir() if _is_frame(path) and not path.name.startswith("."))
    elif _is_frame(source):
        found = [source]
    else:
        lines = (line.strip() for line in read_bytes(source).decode("utf-8-sig", errors="replace").splitlines())
        found = [_listed(line, source) for line in lines if line and not line.startswith("#")]
    if not found:
        raise SettingsError(f"{source}: holds no images or arrays ({', '.join(_IMAGES + _ARRAYS)})")
    if absent := next((path for path in found if not os.path.isfile(path) or not _is_frame(path)), None):
        raise SettingsError(f"{source}: {str(absent)[:200]!r} is not there, or is no image or array")
    return found


def _is_frame(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES + _ARRAYS


def _listed(line: str, listing: Path) -> Path:
    """TI's own lists have a label after each path."""
    name, _, label = line.rpartition(" ")
    path = Path((name if name and label.isdecimal() else line).strip().strip('"'))
    return path if os.path.exists(path) else listing.parent / path


def _arrays(path: Path, graph: Graph, old_names: Mapping[str, str]) -> Iterator[Sequence[Array]]:
    try:
        loaded = np.load(io.BytesIO(read_bytes(path)), allow_pickle=False)
        named = (
            {old_names.get(graph.inputs[0], graph.inputs[0]): loaded}
            if isinstance(loaded, np.ndarray)
            else dict(loaded)
        )
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise SettingsError(f"{path}: is not a NumPy file of plain arrays") from error
    stacks = []
    for name in graph.inputs:
        key = next(iter(named)) if len(named) == len(graph.inputs) == 1 else old_names.get(name, name)
        if key not in named:
            raise SettingsError(f"{path}: has no array for the input {key!r}")
        array, shape = named[key], graph.stored[name].shape or ()
        frame = shape[1:] if shape[:1] == (1,) else shape
        if array.shape[array.ndim - len(frame) :] != frame or array.dtype.kind not in "fiub" or not array.size:
            seen = f"{array.dtype.name} {format_shape(array.shape)}"
            raise SettingsError(f"{path}: {seen} is no stack of frames for the input {key!r}, {format_shape(shape)}")
        stacks.append(array.reshape(-1, *shape))
    if len({len(stack) for stack in stacks}) > 1:
        raise SettingsError(f"{path}: the inputs have different numbers of frames")
    return zip(*stacks, strict=True)


def random_frames(graph: Graph) -> Frames:
    """Enough to see whether an import goes through. The ranges that come of them mean nothing."""
    rng = np.random.default_rng(0)
    return Frames(arrays=[[rng.uniform(0, 1, graph.stored[name].shape) for name in graph.inputs] for _ in range(2)])
