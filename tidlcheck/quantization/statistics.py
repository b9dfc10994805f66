"""What TIDL records of each layer's output while it runs the calibration frames (TIDL_UpdateTensorRangeStats)."""

import math
from dataclasses import dataclass, field

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.numbers import Format, Range, quotient, single

_LAST_BIN = 1023
_CLIPPED_SHARE = single(0.01) / 100
_WIDENING = 1.025
_MOST_ROWS = 64


class RunningRange:
    """Over the frames so far: the mean of each frame's extremes, and the true extremes."""

    def __init__(self) -> None:
        self.mean = Range(0.0, 0.0)
        self.extremes = Range(math.inf, -math.inf)
        self.count = 0

    def add(self, span: Range) -> None:
        self.count += 1
        self.extremes = Range(min(self.extremes.low, span.low), max(self.extremes.high, span.high))
        new_share = single(1 / self.count)
        old_share = single(1 - new_share)
        self.mean = Range(
            single(single(self.mean.low * old_share) + single(span.low * new_share)),
            single(single(self.mean.high * old_share) + single(span.high * new_share)),
        )

    def widen_if_saturated(self, integers: Range, format: Format) -> None:
        """Under scale type 4, after a frame that reached an end of the type."""
        self.mean, self.extremes = (_widened(span, integers, format) for span in (self.mean, self.extremes))


def _widened(span: Range, integers: Range, format: Format) -> Range:
    if integers.high == format.highest:
        return Range(span.low, single(span.high / _WIDENING if span.high < 0 else span.high * _WIDENING))
    if integers.low == format.lowest:
        return Range(single(span.low / _WIDENING if span.low > 0 else span.low * _WIDENING), span.high)
    return span


@dataclass
class Statistics:
    """Of one pass of one subgraph over all frames."""

    ranges: dict[Layer, RunningRange] = field(default_factory=dict)
    means: dict[Layer, Array] = field(default_factory=dict)
    """For each channel, of the layers whose bias can be calibrated."""
    _counts: dict[Layer, int] = field(default_factory=dict)

    def add_range(self, layer: Layer, span: Range) -> None:
        if layer not in self.ranges:
            self.ranges[layer] = RunningRange()
        self.ranges[layer].add(span)

    def add_means(self, layer: Layer, means: Array) -> None:
        self._counts[layer] = self._counts.get(layer, 0) + 1
        share = np.float32(1 / self._counts[layer])
        self.means[layer] = self.means.get(layer, np.float32(0)) * (np.float32(1) - share) + means * share

    def range_of(self, layer: Layer, true_extremes: bool) -> Range:
        running = self.ranges[layer]
        return running.extremes if true_extremes or layer.kind is Kind.INPUT else running.mean


def float_range(values: Array) -> Range:
    """A NaN is passed over."""
    if not values.size:
        return Range(0.0, 0.0)
    span = Range.of(values)
    if math.isnan(span.low):
        return Range.of(values[~np.isnan(values)])
    return span


def channel_means(layer: Layer, values: Array, *, in_order: bool = False) -> Array:
    """Shaped like the layer's bias, but for an affine whose bias is one value.

    `in_order` adds a plane's values one after the other, with TIDL's rounding errors. It is slower, and makes no
    difference to sums of small integers.
    """
    if layer.kind in (Kind.DENSE, Kind.MATMUL):
        columns = layer.shape[-1] if layer.parameters is None else layer.parameters.weights.shape[1]
        return np.asarray(values.reshape(-1, columns).mean(axis=0))
    if layer.kind is Kind.AFFINE:
        assert layer.parameters is not None and layer.parameters.bias is not None
        values = np.atleast_1d(values)
        terms = np.broadcast_shapes(layer.parameters.weights.shape, layer.parameters.bias.shape, (1,) * values.ndim)
        return np.asarray(values.mean(axis=tuple(axis for axis, size in enumerate(terms) if size == 1), keepdims=True))
    planes = values.reshape(*layer.shape[:2], -1)
    sums = np.cumsum(planes, axis=-1)[..., -1].sum(axis=0) if in_order else np.einsum("ncp->c", planes)
    return np.asarray(sums / np.float32(planes.shape[0] * planes.shape[-1]))


def integer_range(integers: Array, format: Format, clips: bool) -> Range:
    """In real values. With `clips`, less the outermost 0.01% at each end, as a histogram of 1,024 bins finds them."""
    span = float_range(integers)
    real = Range(quotient(span.low, format.scale), quotient(span.high, format.scale))
    width = single(real.high - real.low)
    if not clips or format.bits == 32 or not 0 < width < math.inf:
        return real
    count = int(_CLIPPED_SHARE * integers.size)
    inner = span
    if count > 1:
        inner = Range(-_kth_largest(-integers, count) if span.low < 0 else span.low, _kth_largest(integers, count))

    def through_its_bin(integer: float) -> float:
        place = single(quotient(single(quotient(integer, format.scale) - real.low), width) * _LAST_BIN)
        value = single(real.low + single(single(min(int(place + 0.5), _LAST_BIN) / _LAST_BIN) * width))
        # The way back to an integer truncates, so that even a true extreme can lose a step.
        return quotient(math.trunc(single(min(max(value, real.low), real.high) * format.scale)), format.scale)

    return Range(through_its_bin(inner.low), through_its_bin(inner.high))


def _kth_largest(values: Array, k: int) -> float:
    """Without ordering all values: the k largest lie in the k columns that have the largest maxima."""
    rows = next(count for count in range(_MOST_ROWS, 0, -1) if values.size % count == 0)
    table = values.reshape(rows, -1)
    columns = np.argpartition(table.max(axis=0), -k)[-k:]
    return float(np.partition(table[:, columns].ravel(), -k)[-k])
