"""Which layers to run at 16 bits: those that take away most error for their work.

A 16-bit region ends in a layer that rounds down, which can cost more than the region gains. So whole runs of layers are
weighed, and not single ones. TIDL's own spreading then has the last word on what a list costs.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidlcheck.fixes.accuracy.losses import Loss
from tidlcheck.graph import Array
from tidlcheck.quantization.layers import WEIGHTED, Kind, Layer, Subgraph
from tidlcheck.quantization.precision import (
    Width,
    can_change_width,
    input_bits,
    keeps_its_name,
    share_16bit,
    unrunnable_pools,
    widths,
)
from tidlcheck.quantization.scheme import Scheme

_ONE_WIDTH = frozenset({Kind.TABLE, Kind.GLOBAL_POOL, Kind.AVERAGE_POOL})
"""TIDL lets these change width, and then skips a table's function, or fails to run a pool."""
_LONGEST_RUN = 12
_MOST_ROUNDS = 200
_TRAFFIC_WEIGHT = 0.25
"""How much the share of all tensor elements counts beside the share of the multiply-accumulates."""
_LEAST_GAIN = 0.002
"""Of the error that is left. A layer that gains less is not worth its time."""


@dataclass(frozen=True)
class Widening:
    """TI's two lists of 16-bit layers."""

    outputs: tuple[str, ...]
    params: tuple[str, ...]
    share: float
    gain: float
    """The predicted rise of the SNR, in dB."""


def widenings(
    subgraphs: Sequence[Subgraph], losses: Mapping[Layer, Loss], scheme: Scheme, budget: float
) -> list[Widening]:
    """Ever longer lists, each with all that the scheme names already, within a share of the multiply-accumulates."""
    planner = _Planner(subgraphs, losses, scheme)
    found = []
    for outputs, params, gain in planner.grow(budget):
        outputs = tuple(dict.fromkeys(scheme.outputs_16bit + outputs))
        params = tuple(dict.fromkeys(scheme.params_16bit + params))
        widened = dataclasses.replace(scheme, outputs_16bit=outputs, params_16bit=params)
        spread = {layer: width for subgraph in subgraphs for layer, width in widths(subgraph, widened).items()}
        share = share_16bit(spread)
        is_broken = unrunnable_pools(spread) or any(_changes_width_wrongly(subgraph, spread) for subgraph in subgraphs)
        if share <= budget and not is_broken:
            found.append(Widening(outputs, params, share, gain))
    return found


def _changes_width_wrongly(subgraph: Subgraph, spread: Mapping[Layer, Width]) -> bool:
    layers = (layer for layer in subgraph.layers if layer.kind in _ONE_WIDTH)
    return any(spread[layer].output != input_bits(spread, layer, subgraph.sources(layer)[0]) for layer in layers)


def _can_be_named(subgraph: Subgraph, layer: Layer) -> bool:
    """TI's lists are split at commas and spaces."""
    is_plain = not any(character == "," or character.isspace() for character in layer.output)
    return is_plain and keeps_its_name(subgraph, layer) and layer.kind not in (Kind.CONSTANT, Kind.INDICES)


def _can_wrap_round(subgraph: Subgraph, layer: Layer, scheme: Scheme) -> bool:
    """At 16 bits, these two functions wrap round where a value passes the calibrated range."""
    if layer.function is None or layer.function.name not in ("HardSwish", "HardSigmoid"):
        return False
    activation = subgraph.sources(layer)[0].activation
    return not scheme.true_extremes and not (activation is not None and activation.is_clip)


def _ties(subgraphs: Sequence[Subgraph]) -> dict[Layer, Layer]:
    """For each layer, the first of those whose outputs must have the same width as its own."""
    groups = {layer: [layer] for subgraph in subgraphs for layer in subgraph.layers}
    for subgraph in subgraphs:
        for layer in subgraph.layers:
            tied = subgraph.sources(layer)
            if layer.kind in _ONE_WIDTH or not can_change_width(layer) or layer.is_inner:
                tied = [*tied, layer]
            for other in tied[1:]:
                kept, joined = groups[tied[0]], groups[other]
                if kept is not joined:
                    kept += joined
                    groups.update(dict.fromkeys(joined, kept))
    return {layer: group[0] for layer, group in groups.items()}


class _Planner:
    """A model of the error and the work for any set of 16-bit tensors, which is quick to evaluate for many sets."""

    def __init__(self, subgraphs: Sequence[Subgraph], losses: Mapping[Layer, Loss], scheme: Scheme) -> None:
        self._layers = layers = [layer for subgraph in subgraphs for layer in subgraph.layers]
        self._nameable = {
            layer for subgraph in subgraphs for layer in subgraph.layers if _can_be_named(subgraph, layer)
        }
        ties = _ties(subgraphs)
        numbers = {first: at for at, first in enumerate(dict.fromkeys(ties.values()))}
        self._output_group = np.array([numbers[ties[layer]] for layer in layers])
        first_sources = [(subgraph.sources(layer) or [layer])[0] for subgraph in subgraphs for layer in subgraph.layers]
        self._input_group = np.array([numbers[ties[source]] for source in first_sources])
        self._is_allowed = np.zeros(len(numbers), bool)
        self._is_allowed[self._output_group[[layer in self._nameable for layer in layers]]] = True
        wraps = [_can_wrap_round(subgraph, layer, scheme) for subgraph in subgraphs for layer in subgraph.layers]
        self._is_allowed[self._output_group[wraps]] = False
        self._has_params = np.array(
            [layer.kind in WEIGHTED and can_change_width(layer) and layer in self._nameable for layer in layers]
        )

        self._rounding = np.array([losses[layer].rounding for layer in layers])
        self._arithmetic = np.maximum(np.array([losses[layer].arithmetic for layer in layers]) - self._rounding, 0)
        self._truncation = np.array([losses[layer].truncation for layer in layers])
        self._saturation = sum(loss.saturation for loss in losses.values())
        work = np.array([layer.multiply_accumulates for layer in layers], np.float64)
        elements = np.array([math.prod(layer.shape) for layer in layers], np.float64)
        self._work = work / max(work.sum(), 1)
        self._time = self._work + _TRAFFIC_WEIGHT * (elements / max(elements.sum(), 1) + 1 / len(layers))

    def _evaluate(self, groups: Array, params: Array) -> tuple[Array, Array, Array]:
        """The error, the share of the work and the time, for each row of 16-bit groups and of 16-bit weights."""
        writes_wide = groups[:, self._output_group]
        computes_wide = writes_wide | groups[:, self._input_group] | params
        error = ~computes_wide @ self._arithmetic + ~writes_wide @ self._rounding
        error += (computes_wide & ~writes_wide) @ self._truncation + self._saturation
        return error, computes_wide @ self._work, computes_wide @ self._time

    def _moves(self) -> tuple[Array, Array]:
        """Runs of neighbouring groups, those from the start and to the end, and the weights of single layers."""
        count = len(self._is_allowed)
        runs = {(start, min(start + length, count)) for start in range(count) for length in range(1, _LONGEST_RUN + 1)}
        runs |= {(0, end) for end in range(count)} | {(start, count) for start in range(count)}
        starts, ends = np.array(sorted(runs)).T
        places = np.arange(count)
        groups = (starts[:, None] <= places) & (places < ends[:, None]) & self._is_allowed
        params = np.eye(len(self._layers), dtype=bool)[self._has_params]
        no_groups, no_params = np.zeros((len(params), count), bool), np.zeros((len(groups), len(self._layers)), bool)
        return np.concatenate([groups, no_groups]), np.concatenate([no_params, params])

    def grow(self, budget: float) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], float]]:
        more_groups, more_params = self._moves()
        groups, params = np.zeros_like(more_groups[:1]), np.zeros_like(more_params[:1])
        start = error = float(self._evaluate(groups, params)[0][0])
        time = 0.0
        for _ in range(_MOST_ROUNDS):
            errors, shares, times = self._evaluate(groups | more_groups, params | more_params)
            is_worthwhile = (shares <= budget) & (error - errors > _LEAST_GAIN * error) & (times > time - 1e-12)
            if not is_worthwhile.any():
                return
            best = np.where(is_worthwhile, (error - errors) / (times - time + 1e-9), -1).argmax()
            groups, params = groups | more_groups[best], params | more_params[best]
            error, time = float(errors[best]), float(times[best])
            writes_wide = groups[0, self._output_group]
            needs_params = params[0] & ~writes_wide & ~groups[0, self._input_group]
            yield self._names(writes_wide), self._names(needs_params), 10 * math.log10(start / max(error, start * 1e-9))

    def _names(self, chosen: Array) -> tuple[str, ...]:
        layers = (layer for layer, is_chosen in zip(self._layers, chosen, strict=True) if is_chosen)
        return tuple(layer.output for layer in layers if layer in self._nameable)
