"""Sums and straight lines over whole arrays."""

import math

import numpy as np

from tidlcheck.graph import Array


def dot(a: Array, b: Array) -> float:
    """Of two vectors. Not by BLAS, whose threads cost more than the sum."""
    return float(np.einsum("i,i", a, b))


def fit_line(x: Array, y: Array) -> tuple[float, float] | None:
    """The gain and offset with which `x` comes nearest to `y`."""
    a, b = x.astype(np.float64).ravel(), y.astype(np.float64).ravel()
    if not a.size or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return None
    centred = a - a.mean()
    if not (spread := dot(centred, centred)):
        return None
    gain = dot(centred, b - b.mean()) / spread
    return (gain, float(b.mean() - gain * a.mean())) if math.isfinite(gain) else None


def correlation(a: Array, b: Array) -> float:
    """Of two arrays of one size, in the order of their memory; 0 if either is constant or not finite."""
    there, back = fit_line(a, b), fit_line(b, a)
    return math.copysign(math.sqrt(abs(there[0] * back[0])), there[0]) if there and back else 0.0
