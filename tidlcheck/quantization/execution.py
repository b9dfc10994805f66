"""Running a subgraph on one frame, in float or in fixed point."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.kernels import ConvolverCache, kernel_of
from tidlcheck.quantization.layers import Kind, Layer, Subgraph

T = TypeVar("T")
_MOST_WORKERS = 4
_WORTH_THREADS = 50_000_000
"""Multiply-accumulates. Below that, most of the time is Python's own."""


def walk(
    subgraph: Subgraph, frame: Frame, run: Callable[[Layer, Sequence[Array]], Array]
) -> Iterator[tuple[Layer, Sequence[Array], Array]]:
    """Each layer in turn, with its inputs and its output. A tensor is let go after its last consumer."""
    held: dict[str, Array] = {}
    for layer in subgraph.layers:
        if layer.inputs or layer.kind is Kind.CONSTANT:
            inputs = [held[name] for name in layer.inputs]
        else:
            inputs = [frame[layer.output]]
        with np.errstate(all="ignore"):
            held[layer.output] = result = run(layer, inputs)
        yield layer, inputs, result
        for name in layer.inputs:
            if subgraph.consumers[subgraph.producers[name]][-1] is layer:
                held.pop(name, None)


def map_frames(work: Callable[[Frame], T], frames: Iterable[Frame], subgraph: Subgraph) -> Iterator[T]:
    """The results in order. Frames of a large subgraph run side by side, and only that many are in memory."""
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    if workers == 1 or sum(layer.multiply_accumulates for layer in subgraph.layers) < _WORTH_THREADS:
        yield from map(work, frames)
        return
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[T]] = deque()
        for frame in frames:
            if len(running) == workers:
                yield running.popleft().result()
            running.append(pool.submit(work, frame))
        yield from (future.result() for future in running)


class FixedSubgraph:
    """A subgraph whose scales are chosen, ready to run."""

    def __init__(
        self, subgraph: Subgraph, layers: Mapping[Layer, FixedLayer], device: str, cache: ConvolverCache
    ) -> None:
        self.subgraph = subgraph
        self.layers = layers
        with np.errstate(all="ignore"):
            self._kernels = {layer: kernel_of(fixed, device, cache) for layer, fixed in layers.items()}

    def run_layer(self, layer: Layer, inputs: Sequence[Array]) -> Array:
        """From integers to integers."""
        gains = self.layers[layer].conversion_gains
        if min(gains, default=1) < 1:
            inputs = [np.floor(x * np.float64(g) + 0.5).astype(np.float32) for x, g in zip(inputs, gains, strict=True)]
        return self._kernels[layer](inputs)
