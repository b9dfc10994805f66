"""How much of the loss at the outputs each layer makes.

A layer's own SNR says how much it loses, and not how much that matters. So its own error, as it is in a run in fixed
point, is added to the float network at that layer alone. That costs half a float run for each layer and frame.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.execution import walk
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.layers import Layer, Subgraph
from tidlcheck.quantization.losses import Energy
from tidlcheck.quantization.network import FixedNetwork


def effects(network: FixedNetwork, frames: Iterable[Frame], names: Collection[str] | None = None) -> dict[Layer, float]:
    """For the layers with these outputs, or all that lose anything: the worst output's SNR if only that layer lost."""
    energies: dict[Layer, dict[str, Energy]] = {}
    for frame in frames:
        clean = _FloatRun(network, frame)
        for layer, error in _own_errors(network, frame, names).items():
            by_output = energies.setdefault(layer, {name: Energy() for name in clean.outputs})
            for name, values in clean.disturbed(layer, error).items():
                by_output[name].add(clean.outputs[name], values)
    return {layer: min(energy.snr for energy in by_output.values()) for layer, by_output in energies.items()}


def _own_errors(network: FixedNetwork, frame: Frame, names: Collection[str] | None) -> Mapping[Layer, Array]:
    errors = {}

    def run_subgraph(subgraph: Subgraph, inputs: Frame) -> Frame:
        results = {}
        for layer, exact, actual in network.own_errors(subgraph, inputs):
            if exact is not actual and (names is None or layer.output in names):
                errors[layer] = np.nan_to_num(actual - exact)
            if layer in subgraph.last_layers:
                results[layer.output] = actual
        return results

    network.program.run(frame, run_subgraph)
    return errors


class _FloatRun:
    """One frame in float, with every layer's output kept so that a disturbed run computes only what changes."""

    def __init__(self, network: FixedNetwork, frame: Frame) -> None:
        self._program = network.program
        self._frame = frame
        self._clean: dict[Layer, Array] = {}
        self.outputs = self.disturbed(None, np.zeros(0))

    def disturbed(self, target: Layer | None, error: Array) -> Frame:
        def run_subgraph(subgraph: Subgraph, inputs: Frame) -> Frame:
            def run(layer: Layer, operands: Sequence[Array]) -> Array:
                if target is None:
                    self._clean[layer] = run_float(layer, operands)
                result = self._clean[layer]
                if not self._is_unchanged(subgraph, layer, operands):
                    result = run_float(layer, operands)
                return result + error if layer is target else result

            steps = walk(subgraph, inputs, run)
            return {layer.output: values for layer, _, values in steps if layer in subgraph.last_layers}

        return self._program.run(self._frame, run_subgraph)

    def _is_unchanged(self, subgraph: Subgraph, layer: Layer, operands: Sequence[Array]) -> bool:
        if not layer.inputs:
            return not operands or np.array_equal(operands[0], self._clean[layer])
        return all(
            values is self._clean[source] for source, values in zip(subgraph.sources(layer), operands, strict=True)
        )
