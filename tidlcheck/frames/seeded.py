"""Seeded frames of several kinds, for when the user gives none.

No one kind is enough. Signed values show faults of sign and padding, pixels show what large values do, and zeros and
whole numbers bring the ties and the divisions by zero that random floats never meet.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import UNKNOWN, Array, Graph, Shape, Site, Types

Kind: TypeAlias = Literal["signed", "unit", "pixels", "zeros", "whole", "positive", "small"]

DESCRIPTIONS: dict[Kind, str] = {
    "signed": "values from -4 to 4",
    "unit": "values from 0 to 1",
    "pixels": "whole numbers from 0 to 255",
    "zeros": "zeros",
    "whole": "whole numbers from -3 to 3",
    "positive": "values from 1 to 4",
    "small": "values from 0.05 to 0.95",
}
"""What each kind gives a floating-point input."""

KINDS: tuple[Kind, ...] = ("signed", "unit", "pixels", "zeros", "whole")
"""The kinds that a comparison should cover."""

EVER_TAMER: tuple[Kind, ...] = ("signed", "positive", "small")
"""The kinds to try in turn until a model runs and gives finite results, as one with Log, Sqrt or Acos may not."""

_FLOAT_RANGES: dict[Kind, tuple[float, float]] = {
    "signed": (-4.0, 4.0),
    "unit": (0.0, 1.0),
    "positive": (1.0, 4.0),
    "small": (0.05, 0.95),
}
_WHOLE_RANGES: dict[Kind, tuple[int, int]] = {
    "signed": (-8, 8),
    "unit": (0, 1),
    "pixels": (0, 255),
    "zeros": (0, 0),
    "whole": (-3, 3),
    "positive": (1, 2),
    "small": (1, 1),
}
_MAX_INPUT_BYTES = 2**30
_KEEP_VALUES = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Identity", "Slice", "Cast"})
_SIZING_INPUTS = {
    "ConstantOfShape": (0,),
    "Resize": (1, 2, 3),
    **dict.fromkeys(("CenterCropPad", "Expand", "Pad", "Tile", "Upsample"), (1,)),
}
_DIVISIONS = frozenset({"Div", "Mod", "DIV", "FLOOR_DIV", "FLOOR_MOD", "RealDiv", "FloorDiv", "FloorMod"})


class CannotSeed(Exception):
    """No values can be made for one of the model's inputs."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


def seeded_frames(graph: Graph, types: Types, kinds: Iterable[Kind] = KINDS, seed: int = 0) -> Iterator[Frame]:
    """One frame of each kind, made only when it is asked for."""
    for kind in kinds:
        yield seeded_frame(graph, types, kind, seed)


def seeded_frame(graph: Graph, types: Types, kind: Kind = "signed", seed: int = 0) -> Frame:
    """A frame in the inputs' own types. Whatever the kind, an input that serves as indices stays in range."""
    rng = np.random.default_rng(seed)
    frame: Frame = {}
    for name in graph.inputs:
        dtype, shape = _declared_type(graph, name)
        if kind == "pixels" and _sets_a_size(graph, name):
            # Four scales of up to 255 would ask for more memory than there is.
            values: Array = rng.integers(1, 4, shape)
        elif dtype.kind == "f":
            values = _floats(rng, kind, shape)
        elif kind == "zeros" and dtype.kind == "b":
            values = np.zeros(shape)
        elif dtype.kind == "b":
            values = rng.integers(0, 2, shape)
        elif (size := _indexed_size(graph, types, name)) is not None:
            values = rng.integers(0, 1 if kind == "zeros" else size, shape)
        else:
            values = _integers(rng, kind, dtype, shape)
            if _may_divide_integers(graph, types):
                # An integer division by zero kills the process.
                values = np.where(values == 0, 1, values)
        frame[name] = np.asarray(values, dtype)
    return frame


def nudged(frame: Frame, seed: int) -> Frame:
    """The frame with each floating-point value moved in its last digits."""
    rng = np.random.default_rng(seed)

    def nudge(values: Array) -> Array:
        if values.dtype.kind != "f":
            return values
        factors = 1 + np.finfo(values.dtype).eps * rng.choice([-1.0, 1.0], values.shape)
        return np.asarray(values * factors, values.dtype)

    with np.errstate(all="ignore"):
        return {name: nudge(values) for name, values in frame.items()}


def _declared_type(graph: Graph, name: str) -> tuple[np.dtype[np.generic], Shape]:
    declared = graph.stored.get(name, UNKNOWN)
    is_number = declared.dtype in np.sctypeDict and np.dtype(declared.dtype).kind in "fiub"
    if declared.shape is None or not is_number:
        reason = f"its input {name!r} is not a tensor of fixed shape and of a type that NumPy has"
        raise CannotSeed(reason, "compare the two models with a script of your own")
    if (declared.nbytes or 0) > _MAX_INPUT_BYTES:
        raise CannotSeed(f"its input {name!r} takes more than 1 GB", "check the input's shape")
    return np.dtype(declared.dtype), declared.shape


def _floats(rng: np.random.Generator, kind: Kind, shape: Shape) -> Array:
    if kind in _FLOAT_RANGES:
        return np.asarray(rng.uniform(*_FLOAT_RANGES[kind], shape))
    return np.asarray(rng.integers(*_WHOLE_RANGES[kind], shape, endpoint=True))


def _integers(rng: np.random.Generator, kind: Kind, dtype: np.dtype[np.generic], shape: Shape) -> Array:
    limits = np.iinfo(dtype.name)
    low, high = _WHOLE_RANGES[kind]
    if dtype.itemsize == 1 and kind in ("signed", "pixels"):
        # Bytes are pixels or quantised values, which use the whole range.
        low, high = limits.min, limits.max
    return np.asarray(rng.integers(max(low, limits.min), high, shape, endpoint=True))


def _may_divide_integers(graph: Graph, types: Types) -> bool:
    """Whether a node divides by integers that are no constant. A nested graph might, so it counts."""
    for node in graph.nodes:
        if node.op in ("If", "Loop", "Scan"):
            return True
        if node.op in _DIVISIONS:
            divisor = node.input(1)
            is_float = "float" in str(types.get(divisor, UNKNOWN).dtype)
            if not is_float and divisor not in graph.constants:
                return True
    return False


def _sets_a_size(graph: Graph, name: str) -> bool:
    consumers = graph.readers(name)
    return any(node.input(index) == name for node in consumers for index in _SIZING_INPUTS.get(node.op, ()))


def _indexed_size(graph: Graph, types: Types, name: str) -> int | None:
    """The size of the shortest axis that this input picks from, if it serves as indices."""
    sizes: list[int] = []
    pending = [name]
    while pending:
        tensor = pending.pop()
        for node in graph.readers(tensor):
            if node.op in _KEEP_VALUES and node.input(0) == tensor:
                pending.append(node.output)
                continue
            if not node.op.startswith(("Gather", "Scatter")) or node.input(1) != tensor:
                continue
            site = Site(graph, node, types)
            shape = site.shape()
            if shape and node.op.endswith("ND"):
                depth = (site.shape(1) or (1,))[-1]
                sizes += shape[:depth]
            elif shape:
                sizes.append(shape[site.attr("axis", 0)])
    if not sizes:
        return None
    return max(min(sizes), 1)
