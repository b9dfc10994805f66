"""The inputs on which models are compared: seeded ones, or the user's."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tidlcheck.frames.loader import Frames, Sources, load_frames
from tidlcheck.graph import UNKNOWN, Array, Graph, Shape, Site, Types
from tidlcheck.numeric.runtime import CannotRun

Feeds: TypeAlias = dict[str, Array]
Data: TypeAlias = Sources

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


def user_feeds(data: Data, graph: Graph) -> Frames:
    return load_frames(data, graph)
