"""A calibrated model, ready to run as the device would."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.execution import FixedSubgraph, walk
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.program import Program
from tidlcheck.quantization.results import Caveat
from tidlcheck.quantization.scheme import Scheme

_ONLY_MOVE = frozenset({Kind.RESHAPE, Kind.TRANSPOSE, Kind.SLICE, Kind.MOVE, Kind.MAX_POOL})


def run_in_float(subgraph: Subgraph, inputs: Frame) -> Frame:
    return {layer.output: out for layer, _, out in walk(subgraph, inputs, run_float) if layer in subgraph.last_layers}


@dataclass(frozen=True, eq=False)
class FixedNetwork:
    program: Program
    subgraphs: Mapping[Subgraph, FixedSubgraph]
    scheme: Scheme
    calibration_frames: int
    caveats: tuple[Caveat, ...]

    def layers(self) -> Iterator[FixedLayer]:
        return (fixed for part in self.subgraphs.values() for fixed in part.layers.values())

    def run(self, frame: Frame) -> Frame:
        """The model's outputs."""
        return self.trace(frame, ())[0]

    def trace(self, frame: Frame, names: Collection[str] | None = None) -> tuple[Frame, Frame]:
        """The model's outputs, and the real values of the layers with these outputs; by default, of all."""
        traced: Frame = {}

        def run_subgraph(subgraph: Subgraph, inputs: Frame) -> Frame:
            part, results = self.subgraphs[subgraph], {}
            for layer, _, integers in walk(subgraph, inputs, part.run_layer):
                if layer in subgraph.last_layers:
                    results[layer.output] = part.layers[layer].format.real(integers)
                if names is None or layer.output in names:
                    traced.setdefault(layer.output, part.layers[layer].format.real(integers))
            return results

        return self.program.run(frame, run_subgraph), traced

    def own_errors(self, subgraph: Subgraph, inputs: Frame) -> Iterator[tuple[Layer, Array, Array]]:
        """Each layer of a run in fixed point, with what it should give for the inputs it has, and what it gives."""
        part = self.subgraphs[subgraph]
        for layer, operands, integers in walk(subgraph, inputs, part.run_layer):
            fixed = part.layers[layer]
            with np.errstate(all="ignore"):
                exact = actual = fixed.format.real(integers)
                if layer.kind not in _ONLY_MOVE:
                    exact = run_float(layer, _real_inputs(fixed, operands))
            yield layer, exact, actual


def _real_inputs(fixed: FixedLayer, operands: Sequence[Array]) -> Sequence[Array]:
    if not fixed.inputs:
        return operands
    return [format.real(values) for format, values in zip(fixed.inputs, operands, strict=True)]
