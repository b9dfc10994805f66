"""Measuring a layer's loss over frames, and the facts that explain it."""

import math
from dataclasses import dataclass

import numpy as np

from tidlcheck.compare.measure import decibels
from tidlcheck.compare.statistics import dot
from tidlcheck.graph import Array
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.layers import Kind
from tidlcheck.quantization.results import LayerFacts
from tidlcheck.quantization.symmetric import pool_bits


@dataclass
class Energy:
    """Sums of squares over frames, for an SNR. Where the reference is not finite, nothing is counted."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, reference: Array, candidate: Array) -> None:
        with np.errstate(all="ignore"):
            wanted = np.asarray(reference, np.float32).ravel()
            error = np.asarray(candidate, np.float32).ravel() - wanted
            signal, noise = dot(wanted, wanted), dot(error, error)
            if not math.isfinite(signal + noise):
                is_finite = np.isfinite(wanted)
                wanted, error = wanted[is_finite].astype(np.float64), error[is_finite].astype(np.float64)
                signal, noise = dot(wanted, wanted), dot(error, error)
        self.signal += signal
        self.noise += noise if math.isfinite(noise) else float(np.finfo(np.float32).max) ** 2

    @property
    def snr(self) -> float:
        return decibels(self.signal, self.noise)


def snr(reference: Array, candidate: Array) -> float:
    energy = Energy()
    energy.add(reference, candidate)
    return energy.snr


class LayerMeter:
    """Gathers one layer's measures, frame by frame."""

    def __init__(self, fixed: FixedLayer) -> None:
        self.fixed = fixed
        self.total = Energy()
        self.own = Energy()
        self.has_infinity = False
        """Whether an exact result was not finite."""
        self._saturation_noise = 0.0
        self._saturated = 0
        self._count = 0
        self._channel_peaks: Array = np.zeros(1, np.float32)

    def add(self, in_float: Array, exact: Array, actual: Array) -> None:
        """`in_float` is from the float network, and `exact` is this layer in float on the fixed-point inputs."""
        self.total.add(in_float, actual)
        self.own.add(exact, actual)
        self._count += exact.size
        if not exact.size:
            return
        format = self.fixed.format
        peaks = _channel_peaks(exact)
        if not np.isfinite(peaks).all():
            self.has_infinity = True
            exact = np.nan_to_num(exact, posinf=0, neginf=0)
            peaks = _channel_peaks(exact)
        self._channel_peaks = np.maximum(self._channel_peaks, peaks)
        if format.bits == 32:
            return
        # A value within one step of the limit is only rounded.
        low, high = (format.lowest - 1) / format.scale, (format.highest + 1.001) / format.scale
        if float(peaks.max()) > high or float(exact.min()) < low:
            beyond = exact[(exact < low) | (exact > high)].astype(np.float64)
            self._saturated += beyond.size
            self._saturation_noise += float(np.square(beyond - np.clip(beyond, low, high)).sum())

    def facts(self) -> LayerFacts:
        fixed = self.fixed
        steps = self._channel_peaks[self._channel_peaks > 0].astype(np.float64) * fixed.format.scale
        is_measurable = steps.size and fixed.format.bits < 32
        weight_snr, weight_spread = _weight_facts(fixed)
        return LayerFacts(
            saturated_share=self._saturated / max(self._count, 1),
            saturation_snr=decibels(self.own.signal, self._saturation_noise),
            channel_spread=_spread(steps),
            lost_channel_share=float((steps < 0.5).mean()) if is_measurable else 0.0,
            unused_bits=max(math.log2(fixed.format.limit / float(steps.max())), 0.0) if is_measurable else 0.0,
            weight_snr=weight_snr,
            weight_spread=weight_spread,
            bias_error=_bias_error(fixed),
            gain_error=_gain_error(fixed),
            guard_bits=fixed.guard_bits,
        )


def _channel_peaks(values: Array) -> Array:
    """Channels are the second axis of an image, and the last of a matrix or a sequence."""
    if values.ndim >= 4:
        planes = values.reshape(*values.shape[:2], -1)
        return np.asarray(np.maximum(planes.max(axis=(0, 2)), -planes.min(axis=(0, 2))))
    return np.asarray(np.abs(values).reshape(-1, values.shape[-1] if values.ndim else 1).max(axis=0))


def _spread(peaks: Array) -> float:
    peaks = peaks[peaks > 0]
    return float(peaks.max() / np.median(peaks)) if peaks.size else 1.0


def _weight_facts(fixed: FixedLayer) -> tuple[float | None, float | None]:
    layer = fixed.layer
    if fixed.weights is None or layer.parameters is None or layer.kind is Kind.CONSTANT:
        return None, None
    weights, stored = layer.parameters.weights, fixed.weights
    if layer.kind is Kind.DENSE:
        weights, stored = weights.T, stored.T
    elif layer.kind is Kind.DECONVOLUTION and layer.group == 1:
        weights, stored = weights.swapaxes(0, 1), stored.swapaxes(0, 1)
    filters = weights.size if layer.kind is Kind.AFFINE else len(weights)
    weights, stored = weights.reshape(filters, -1), stored.reshape(filters, -1)
    with np.errstate(all="ignore"):
        stored = stored / np.asarray(fixed.weight_scale, np.float32).reshape(-1, 1)
    return snr(weights, stored), _spread(np.abs(weights).max(axis=1))


def _bias_error(fixed: FixedLayer) -> float | None:
    if fixed.bias is None or fixed.wanted_bias is None:
        return None
    with np.errstate(all="ignore"):
        applied = fixed.bias / (np.asarray(fixed.weight_scale) * fixed.inputs[0].scale)
        applied = applied - fixed.format.zero_point / fixed.format.scale
        return float(np.nan_to_num(np.abs(applied - fixed.wanted_bias).max() * fixed.format.scale))


def _gain_error(fixed: FixedLayer) -> float | None:
    layer = fixed.layer
    if layer.kind in (Kind.GLOBAL_POOL, Kind.AVERAGE_POOL):
        steps = 2 ** pool_bits(layer, fixed.weight_bits)
        count = math.prod(layer.window.kernel) if layer.window is not None else layer.pooled
        multiplier = steps // count if layer.window is not None else math.floor(steps / count + 0.5)
        return float(abs(multiplier * count / steps - 1))
    if not fixed.multipliers or fixed.gain is not None:
        return None
    accumulator = fixed.format.scale * 2.0**fixed.shift
    pairs = zip(fixed.multipliers, fixed.inputs, strict=True)
    return max(abs(multiplier * source.scale / accumulator - 1) for multiplier, source in pairs)
