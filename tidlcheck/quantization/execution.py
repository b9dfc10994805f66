"""Running a subgraph on one frame, in float or in fixed point."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.kernels import kernel_of
from tidlcheck.quantization.layers import Kind, Layer, Subgraph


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


class FixedSubgraph:
    """A subgraph whose scales are chosen, ready to run."""

    def __init__(self, subgraph: Subgraph, layers: Mapping[Layer, FixedLayer], device: str) -> None:
        self.subgraph = subgraph
        self.layers = layers
        with np.errstate(all="ignore"):
            self._kernels = {layer: kernel_of(fixed, device) for layer, fixed in layers.items()}

    def run_layer(self, layer: Layer, inputs: Sequence[Array]) -> Array:
        """From integers to integers."""
        gains = self.layers[layer].conversion_gains
        if min(gains, default=1) < 1:
            inputs = [np.floor(x * np.float64(g) + 0.5).astype(np.float32) for x, g in zip(inputs, gains, strict=True)]
        return self._kernels[layer](inputs)
