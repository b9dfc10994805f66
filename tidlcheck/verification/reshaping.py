"""Bringing a tensor into the form of its counterpart, where its source leaves the form open."""

import numpy as np

from tidlcheck.compare.labels import holds_indices, look_like_labels
from tidlcheck.compare.statistics import correlation, fit_line
from tidlcheck.graph import Array, Shape

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def long_dims(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def permuted(shape: Shape, order: Shape) -> Shape:
    return tuple(shape[axis] for axis in order)


def reshaped(values: Array, like: Array, *, any_layout: bool = False) -> Array:
    """Where the dims allow it. Of several ways that they allow, the numbers choose."""
    if values.size != like.size:
        return values
    fits = long_dims(values.shape) in (long_dims(like.shape), (like.size,))
    ways: list[Array] = [values.reshape(like.shape)] if fits else []
    for there, back in ((TO_NCHW, TO_NHWC), (TO_NHWC, TO_NCHW)) if any_layout and like.ndim == 4 else ():
        if long_dims(values.shape) == long_dims(permuted(like.shape, there)):
            ways.append(values.reshape(permuted(like.shape, there)).transpose(back))
    if len(ways) > 1:
        return max(ways, key=lambda way: abs(correlation(way, like)))
    return ways[0] if ways else values


def is_fixed_point(values: Array, like: Array) -> bool:
    if like.dtype.kind != "f" or values.dtype.kind not in "iu" or holds_indices(values):
        return False
    # A class map saved as bytes has no scale, and fitting one would hide an offset.
    return not look_like_labels(like, values) or int(values.max()) == np.iinfo(values.dtype.name).max


def unsigned(values: Array) -> Array:
    return values.view(values.dtype.name.replace("int", "uint")) if values.dtype.kind == "i" else values


def dequantized(values: Array, like: Array) -> Array:
    """With the sign, scale and zero point that fit best."""
    if values.shape != like.shape:
        return values
    values = max((values, unsigned(values)), key=lambda reading: correlation(reading, like))
    # From the reference to the integers, as their rounding is the noise: the other way would shrink any error.
    gain, offset = fit_line(like, values) or (0.0, 0.0)
    if gain > 0:
        return np.asarray((values - offset) / gain, np.float32)
    spread, centre = float(like.std()) / (float(values.std()) or 1.0), float(values.mean())
    return np.asarray((values - centre) * (spread or 1.0) + float(like.mean()), np.float32)


def from_trace(values: Array, like: Array) -> Array:
    """TIDL keeps six dims, channels first, and merges or drops some of a model's own."""
    if values.size != like.size:
        return values
    if holds_indices(like) and values.dtype.kind == "f":
        # Four-byte integers are written under the name of floats.
        values = values if np.array_equal(values, np.rint(values)) else values.view(np.int32)
    readings = [values] if values.dtype.kind == "f" else [values, unsigned(values)]
    ways = [reshaped(reading, like, any_layout=True).reshape(like.shape) for reading in readings]
    best = max(ways, key=lambda way: correlation(way, like)) if len(ways) > 1 else ways[0]
    return dequantized(best, like) if is_fixed_point(best, like) else best
