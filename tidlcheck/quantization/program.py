"""A whole model as it runs on the device: subgraphs on the accelerator, and nodes in float on the CPU between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Graph, Node, Shape, Types, format_shape
from tidlcheck.graph.order import earliest_first
from tidlcheck.importer.layers.parameters import MergedNetwork
from tidlcheck.quantization.layers import Subgraph
from tidlcheck.quantization.lowering import lower
from tidlcheck.quantization.operators import session_of
from tidlcheck.quantization.tflite import TO_NCHW, TO_NHWC

SubgraphRunner: TypeAlias = Callable[[Subgraph, Frame], Frame]
"""From a subgraph's inputs to the real values of its last layers."""


@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Subgraph | Graph, ...]
    """In an order in which they can run. A Graph is a run of nodes on the CPU."""
    outputs: tuple[str, ...]
    constant_outputs: Mapping[str, Array]
    types: Types
    is_channels_last: bool
    """Whether the model's tensors of rank 4 are NHWC. Inside a subgraph they are NCHW."""

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [step for step in self.steps if isinstance(step, Subgraph)]

    def run(self, frame: Frame, run_subgraph: SubgraphRunner) -> Frame:
        """The model's outputs."""
        tensors = self._run_steps(self.steps, frame, run_subgraph)
        return {name: tensors[name] for name in self.outputs}

    def subgraph_inputs(self, frame: Frame, run_subgraph: SubgraphRunner) -> dict[Subgraph, Frame]:
        """It runs only what comes before the last subgraph."""
        subgraphs = self.subgraphs
        if not subgraphs:
            return {}
        tensors = self._run_steps(self.steps[: self.steps.index(subgraphs[-1])], frame, run_subgraph)
        return {subgraph: self._inputs_of(subgraph, tensors) for subgraph in subgraphs}

    def _inputs_of(self, subgraph: Subgraph, tensors: Frame) -> Frame:
        for name in subgraph.inputs:
            given, compiled = tensors[name].shape, self.types[name].shape
            if given != compiled:
                shapes = f"{format_shape(given)} on these frames, and is compiled with {format_shape(compiled)}"
                raise ModelError(f"{name!r}, which enters the accelerator, has the shape {shapes}")
        return {name: self._transposed(tensors[name], TO_NCHW) for name in subgraph.inputs}

    def _transposed(self, values: Array, order: Shape) -> Array:
        return np.ascontiguousarray(values.transpose(order)) if self.is_channels_last and values.ndim == 4 else values

    def _run_steps(self, steps: Sequence[Subgraph | Graph], frame: Frame, run_subgraph: SubgraphRunner) -> Frame:
        tensors = {**self.constant_outputs, **frame}
        for step in steps:
            if isinstance(step, Graph):
                tensors.update(session_of(step).run(tensors))
                continue
            results = run_subgraph(step, self._inputs_of(step, tensors))
            with np.errstate(all="ignore"):
                for name, inner in step.outputs.items():
                    declared = self.types[name]
                    values = self._transposed(results[inner], TO_NHWC)
                    tensors[name] = values.reshape(declared.shape or ()).astype(declared.dtype, copy=False)
        return tensors


def program_of(
    graph: Graph, inferred: InferredShapes, networks: Sequence[MergedNetwork], is_asymmetric: bool = False
) -> Program:
    """Every node that is in none of the networks runs on the CPU."""
    cutter = Cutter(graph, inferred)
    subgraphs = [lower(network, is_asymmetric) for network in networks]
    from_subgraphs = {name for subgraph in subgraphs for name in subgraph.outputs}
    wanted = [name for subgraph in subgraphs for name in subgraph.inputs] + list(graph.outputs)
    wanted = [name for name in wanted if name not in from_subgraphs and name not in inferred.values]
    on_cpu = cutter.needed(wanted, from_subgraphs)
    order = _in_order([*on_cpu, *subgraphs])
    steps: list[Subgraph | Graph] = []
    run: list[Node] = []
    for place, unit in enumerate(order):
        if isinstance(unit, Subgraph):
            steps.append(unit)
            continue
        run.append(unit)
        if place + 1 == len(order) or isinstance(order[place + 1], Subgraph):
            needed = graph.output_set.union(*(_reads(later) for later in order[place + 1 :]))
            steps.append(cutter.piece(run, [name for node in run for name in node.outputs if name in needed]))
            run = []
    constants = {name: inferred.values[name].value() for name in graph.outputs if name in inferred.values}
    return Program(tuple(steps), tuple(dict.fromkeys(graph.outputs)), constants, inferred.types, graph.format != "onnx")


def _reads(unit: Node | Subgraph) -> Sequence[str]:
    return unit.inputs if isinstance(unit, Subgraph) else unit.reads


def _in_order(units: Sequence[Node | Subgraph]) -> list[Node | Subgraph]:
    """Of those that are ready, always the earliest in the list."""
    producers = {name: place for place, unit in enumerate(units) for name in unit.outputs}
    waiting = [{producers[name] for name in _reads(unit) if name in producers} for unit in units]
    order = [units[place] for place in earliest_first(waiting)]
    if len(order) < len(units):
        raise ModelError("its subgraphs wait for each other's results, so it cannot run")
    return order
