"""Tensor types, and constants whose values are read only on demand."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import msgspec
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Dim: TypeAlias = int | str | None
"""A size, a symbol such as "batch", or None for a size that is not known."""
Shape: TypeAlias = tuple[int, ...]

_CACHED_ELEMENTS = 4096


class TensorType(msgspec.Struct, frozen=True):
    """What is known of a tensor. `dtype` is a NumPy name; `dims` is None when even the rank is unknown."""

    dtype: str | None = None
    dims: tuple[Dim, ...] | None = None

    @property
    def shape(self) -> Shape | None:
        """The dims, if every one of them is a size."""
        dims = self.dims
        for dim in dims or ():  # A loop, which is twice as fast as all(): every check comes here.
            if type(dim) is not int or dim < 0:
                return None
        return dims  # type: ignore[return-value]

    @property
    def nbytes(self) -> int | None:
        shape = self.shape
        return None if shape is None or self.dtype is None else math.prod(shape) * item_size(self.dtype)


UNKNOWN = TensorType()
Types: TypeAlias = Mapping[str, TensorType]


@cache
def item_size(dtype: str) -> int:
    """Bytes per element, rounded up for the packed types."""
    for bits in (128, 64, 32, 16):
        if dtype.endswith(str(bits)):
            return bits // 8
    return 1


def format_shape(dims: Sequence[Dim] | None) -> str:
    if dims is None:
        return "unknown"
    return "[" + ",".join("?" if dim is None else str(dim) for dim in dims) + "]"


class Constant:
    """A stored tensor. Large values are not kept, so that looking at a graph never doubles its weights."""

    __slots__ = ("_cached", "_load", "dtype", "file", "native", "shape", "size", "type")

    def __init__(
        self, dtype: str, shape: Shape, load: Callable[[], Array], *, native: Any = None, file: str | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.type = TensorType(dtype, shape)
        self.native = native
        """The format's own message, if the tensor was read from a file."""
        self.file = file
        """The real path of the external data file, if the values lie outside the model."""
        self._load = load
        self._cached: Array | None = None

    @classmethod
    def of(cls, values: Array) -> "Constant":
        return cls(values.dtype.name, values.shape, lambda: values)

    @property
    def nbytes(self) -> int:
        return self.size * item_size(self.dtype)

    def value(self) -> Array:
        """The values, read-only: they may be shared with other graphs."""
        if self._cached is not None:
            return self._cached
        values = np.asarray(self._load()).view()
        values.flags.writeable = False
        if values.size <= _CACHED_ELEMENTS:
            self._cached = values
        return values


def channels_first(dims: Shape) -> Shape:
    """NHWC as NCHW. Other ranks stay as they are."""
    if len(dims) != 4:
        return dims
    batch, height, width, channels = dims
    return batch, channels, height, width
