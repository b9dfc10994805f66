"""The inputs on which models are compared: seeded ones, or the user's."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from tidlcheck.errors import SettingsError
from tidlcheck.graph import UNKNOWN, Array, Graph, Shape, Site, Types, format_shape
from tidlcheck.numeric.runtime import CannotRun

Feeds: TypeAlias = dict[str, Array]
Data: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, npt.ArrayLike]
"""A .npy or .npz file, the array for a model's one input, or arrays by input name."""

_SPREAD = 4.0
_MAX_INPUT_BYTES = 2**30
_HAND_ON = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Identity", "Slice", "Cast"})


def seeded_feeds(graph: Graph, types: Types, seed: int = 0) -> Iterator[Feeds]:
    """First values of both signs; then ever tamer ones, for models that give NaN or an error on those."""
    rng = np.random.default_rng(seed)
    inputs = {name: _declared(graph, name) for name in graph.inputs}
    for floats, integers in (((-_SPREAD, _SPREAD), None), ((1.0, _SPREAD), (1, 2)), ((0.05, 0.95), (1, 1))):
        feeds: Feeds = {}
        for name, (dtype, shape) in inputs.items():
            if dtype.kind == "f":
                values: Array = rng.uniform(*floats, shape)
            elif dtype.kind == "b":
                values = rng.integers(0, 2, shape)
            elif (size := _indexed_size(graph, types, name)) is not None:
                values = rng.integers(0, size, shape)
            else:
                values = _integers(rng, dtype, shape, integers)
            feeds[name] = np.asarray(values, dtype)
        yield feeds


def _declared(graph: Graph, name: str) -> tuple[np.dtype[np.generic], Shape]:
    declared = graph.stored.get(name, UNKNOWN)
    is_plain = declared.dtype in np.sctypeDict and np.dtype(declared.dtype).kind in "fiub"
    if declared.shape is None or not is_plain:
        reason = f"its input {name!r} is not a tensor of fixed shape and of a type that NumPy has"
        raise CannotRun(reason, "compare the two models with a script of your own")
    if (declared.nbytes or 0) > _MAX_INPUT_BYTES:
        raise CannotRun(f"its input {name!r} takes more than 1 GB", "check the input's shape")
    return np.dtype(declared.dtype), declared.shape


def _integers(rng: np.random.Generator, dtype: np.dtype[np.generic], shape: Shape, span: Shape | None) -> Array:
    """Never 0: an integer division by it kills the process."""
    low, high = span or (1, {"uint8": 255, "int8": 127}.get(dtype.name, 8))
    signs = rng.choice([-1, 1], shape) if span is None and dtype.kind == "i" else 1
    return np.asarray(rng.integers(low, high + 1, shape) * signs)


def _indexed_size(graph: Graph, types: Types, name: str) -> int | None:
    """The size of the shortest axis that this input picks from, if it serves as indices."""
    sizes: list[int] = []
    pending = [name]
    while pending:
        tensor = pending.pop()
        for node in graph.readers(tensor):
            site = Site(graph, node, types)
            if node.op in _HAND_ON and node.input(0) == tensor:
                pending.append(node.output)
            elif node.op.startswith(("Gather", "Scatter")) and node.input(1) == tensor and (shape := site.shape()):
                depth = (site.shape(1) or (1,))[-1]
                sizes += shape[:depth] if node.op.endswith("ND") else [shape[site.attr("axis", 0)]]
    return max(min(sizes), 1) if sizes else None


def nudged(feeds: Feeds, seed: int) -> Feeds:
    """Each floating-point value moved in its last digits."""
    rng = np.random.default_rng(seed)

    def nudge(values: Array) -> Array:
        factors = 1 + np.finfo(values.dtype).eps * rng.choice([-1.0, 1.0], values.shape)
        return np.asarray(values * factors, values.dtype)

    with np.errstate(all="ignore"):
        return {name: nudge(values) if values.dtype.kind == "f" else values for name, values in feeds.items()}


def user_feeds(data: Data, graph: Graph) -> list[Feeds]:
    """One set of feeds per sample. Several samples are stacked on a new first axis, or joined along the batch."""
    arrays = _load(data) if isinstance(data, str | os.PathLike) else data
    if not isinstance(arrays, Mapping):
        arrays = {"": arrays}
    if len(arrays) == len(graph.inputs) == 1:
        arrays = dict(zip(graph.inputs, arrays.values(), strict=True))
    if set(arrays) != set(graph.inputs):
        raise SettingsError(f"--data must hold one array for each input, by name: {', '.join(map(repr, graph.inputs))}")
    samples = {name: _samples(graph, name, arrays[name]) for name in graph.inputs}
    if len({len(stack) for stack in samples.values()}) > 1:
        raise SettingsError("--data holds more samples for some inputs than for others")
    return [dict(zip(samples, map(np.asarray, rows), strict=True)) for rows in zip(*samples.values(), strict=True)]


def _load(path: str | os.PathLike[str]) -> Array | Feeds:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise SettingsError(f"cannot read --data {os.fspath(path)}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise SettingsError(f"--data {os.fspath(path)} is not a sound .npy or .npz file of numbers") from error


def _samples(graph: Graph, name: str, given: npt.ArrayLike) -> Array:
    try:
        (dtype, shape), values = _declared(graph, name), np.asarray(given)
    except (CannotRun, ValueError) as error:
        raise SettingsError(f"--data cannot be used: {error}") from error
    if values.dtype.kind not in ("fiub" if dtype.kind == "f" else "iub"):
        raise SettingsError(f"--data for {name!r} is {values.dtype.name}, and the input is {dtype.name}")
    is_joined = bool(shape) and values.ndim == len(shape) and values.shape[1:] == shape[1:]
    fits = shape in (values.shape, values.shape[1:]) or (is_joined and len(values) % max(shape[0], 1) == 0)
    if not values.size or not fits:
        raise SettingsError(f"--data for {name!r} is {format_shape(values.shape)}; the input is {format_shape(shape)}")
    with np.errstate(all="ignore"):
        return values.astype(dtype).reshape(-1, *shape)
