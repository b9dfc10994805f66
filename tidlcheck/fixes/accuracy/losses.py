"""How much of the error at the outputs each layer of a calibrated network causes, and through what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidlcheck.fixes.accuracy.gradients import FloatRun, by_channel, channel_products
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.layers import KEEP_THE_FORMAT, Layer
from tidlcheck.quantization.network import FixedNetwork, run_in_float

_FRAMES = 8
_LEAST_PROBES = 8
_FITTED_OFFSET = 0.3


@dataclass
class Loss:
    """Ratios of noise to signal at the outputs, to first order."""

    arithmetic: float = 0.0
    """All that the layer gets wrong within its range: its weights, its bias, and rounding its output."""
    saturation: float = 0.0
    rounding: float = 0.0
    """The part of `arithmetic` that rounding the output accounts for."""
    truncation: float = 0.0
    """What rounding down would add, as a layer does that computes at 16 bits and writes 8."""


def measure_losses(network: FixedNetwork, frames: Sequence[Frame], *, is_fitted: bool) -> dict[Layer, Loss]:
    """`is_fitted` says that the factors cancel most offsets, which then count for less."""
    offset_share = _FITTED_OFFSET if is_fitted else 1.0
    frames = frames[:_FRAMES]
    probes = math.ceil(_LEAST_PROBES / len(frames))
    share = 1 / (probes * len(frames))
    losses = {fixed.layer: Loss() for fixed in network.layers()}
    for index, frame in enumerate(frames):
        for subgraph, inputs in network.program.subgraph_inputs(frame, run_in_float).items():
            formats = {layer: fixed.format for layer, fixed in network.subgraphs[subgraph].layers.items()}
            errors = {}
            for layer, exact, actual in network.own_errors(subgraph, inputs):
                format = formats[layer]
                if exact is not actual and format.bits < 32:
                    held = np.clip(exact, format.lowest / format.scale, format.highest / format.scale)
                    errors[layer] = (_with_less_offset(actual - held, offset_share), held - exact)
            run = FloatRun(subgraph, inputs)
            for probe in range(probes):
                for layer, outer, inner in run.gradients(seed=index * probes + probe):
                    if layer not in errors:
                        continue
                    loss, step = losses[layer], 1 / formats[layer].scale
                    within, beyond = errors[layer]
                    loss.arithmetic += share * _sum_of_squares(channel_products(outer, within))
                    loss.saturation += share * _sum_of_squares(channel_products(outer, beyond))
                    if layer.kind not in KEEP_THE_FORMAT:
                        loss.rounding += share * float(np.nansum(channel_products(inner, inner))) * step * step / 12
                        loss.truncation += share * _sum_of_squares(
                            by_channel(inner).sum(axis=1) * (step / 2 * math.sqrt(offset_share))
                        )
    return losses


def _with_less_offset(errors: Array, share: float) -> Array:
    if errors.ndim != 4 or errors[0, 0].size == 1:
        return errors
    return np.asarray(errors - np.float32(1 - share) * errors.mean(axis=(0, 2, 3), keepdims=True))


def _sum_of_squares(values: Array) -> float:
    return float(np.square(np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)).sum())
