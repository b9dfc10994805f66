"""From a graph to one that computes the same with better scales."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tidlcheck.fixes.accuracy.balance import balanced_factors
from tidlcheck.fixes.accuracy.channels import PINNED, Channels, find_channels
from tidlcheck.fixes.accuracy.fitting import Fitter
from tidlcheck.fixes.accuracy.gates import Activation, find_activations, opened, with_suffix
from tidlcheck.fixes.accuracy.survey import ChannelFacts, survey
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.formats.carried import SCALED_SUFFIX
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Graph
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.network import run_in_float
from tidlcheck.quantization.precision import widths
from tidlcheck.quantization.program import Program
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.simulator import Simulator
from tidlcheck.target.profile import Profile

_FITTING_FRAMES = 16
_FITTING_ELEMENTS = 2**26
"""The most elements of one tensor, over all frames, that fitting holds in memory."""


class Rescaler:
    """The measurements of one ONNX graph, from which its factors can be chosen for any options."""

    def __init__(self, graph: Graph, profile: Profile, analyses: AnalysisCache, frames: Sequence[Frame]) -> None:
        self._analyses = analyses
        self._frames = frames
        named = profile.options.outputs_16bit + profile.options.params_16bit
        self._pinned = {*_opaque_tensors(Simulator(graph, profile).program), *named}
        graph = _with_free_tensors_renamed(find_channels(graph, analyses.types(graph), self._pinned))
        self.channels = find_channels(graph, analyses.types(graph), self._pinned)
        self.simulator = Simulator(graph, profile)
        program = self.simulator.program
        self._inputs = [program.subgraph_inputs(frame, run_in_float) for frame in frames]
        self._facts: dict[Layer, ChannelFacts] = {}
        for subgraph in program.subgraphs:
            self._facts.update(survey(subgraph, (inputs[subgraph] for inputs in self._inputs), len(frames)))

    def rescaled(self, scheme: Scheme) -> Graph:
        subgraphs = self.simulator.program.subgraphs
        all_widths = {layer: width for subgraph in subgraphs for layer, width in widths(subgraph, scheme).items()}
        factors = balanced_factors(subgraphs, self.channels, self._facts, all_widths)
        # Scale type 4 has neither the shift nor the narrow biases that fitting is for.
        for subgraph in () if scheme.asymmetric else subgraphs:
            largest = max(int(np.prod(layer.shape)) for layer in subgraph.layers)
            count = max(min(_FITTING_FRAMES, _FITTING_ELEMENTS // largest), 1)
            frames = [inputs[subgraph] for inputs in self._inputs[:count]]
            Fitter(subgraph, self.channels, self._facts, scheme, factors).run(frames)
        return self._analyses.with_shapes(self.channels.rescaled(factors))

    def openable(self) -> list[Activation]:
        """The activations that would let factors pass in their other form, if all had it."""
        graph = self.simulator.graph
        on_accelerator = {node.output for layer in self._facts for node in layer.nodes}
        found = [one for one in find_activations(graph, self._analyses.types(graph)) if one.output in on_accelerator]
        return self._freed([one for one in found if one.node.output not in self._pinned])

    def _freed(self, activations: Collection[Activation]) -> list[Activation]:
        graph = self._opened(activations)
        channels = find_channels(graph, self._analyses.types(graph), self._pinned)
        return [one for one in activations if one.input in channels.variables or one.kind == "Gate"]

    def _opened(self, activations: Collection[Activation]) -> Graph:
        graph = self.simulator.graph
        peaks = {layer.output: float(facts.reach.max()) for layer, facts in self._facts.items()}
        return opened(graph, self._analyses.types(graph), activations, peaks)

    def with_open(self, activations: Collection[Activation]) -> "Rescaler | None":
        """That of the graph with these activations in their other form. None if that would free no factor."""
        activations = self._freed(activations)
        if not activations:
            return None
        graph = self._opened(activations)
        channels = find_channels(graph, self._analyses.types(graph), self._pinned)
        # TIDL removes a Mul by ones, so the gates have their layers only once there is a factor to divide out.
        factors = np.ones(channels.count)
        for activation in activations:
            factors[channels.variables.get(activation.input, PINNED)] = 2.0
        factors[PINNED] = 1.0
        return Rescaler(channels.rescaled(factors), self.simulator.profile, self._analyses, self._frames)


def _with_free_tensors_renamed(channels: Channels) -> Graph:
    """A tensor whose values change must lose its name, or `verify` would compare it with the original's."""
    return with_suffix(
        channels.graph, (name for name in channels.variables if not name.endswith(SCALED_SUFFIX)), SCALED_SUFFIX
    )


def _opaque_tensors(program: Program) -> Iterator[str]:
    """Those at the edge of a subgraph, and those of a node that TIDL splits into layers which the model cannot name."""
    for subgraph in program.subgraphs:
        yield from subgraph.inputs
        yield from subgraph.outputs
        for layer in subgraph.layers:
            if layer.is_inner and (layer.kind is not Kind.CONSTANT or _is_matrix(subgraph.consumers[layer])):
                yield from (name for node in layer.nodes for name in node.inputs + node.outputs)


def _is_matrix(consumers: Sequence[Layer]) -> bool:
    return any(consumer.kind is Kind.MATMUL for consumer in consumers)
