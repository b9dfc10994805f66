"""How much of the loss at the outputs each layer makes.

A layer's own SNR says how much it loses, and not how much that matters. So its own error, as it is in a run in fixed
point, is added to the float network at that layer alone. That costs half a float run for each layer and frame.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tidlcheck.compare import MAX_SNR, Channels
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.quantization.advice import reasons_for
from tidlcheck.quantization.execution import walk
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.layers import Layer, Subgraph
from tidlcheck.quantization.losses import Energy
from tidlcheck.quantization.network import FixedNetwork
from tidlcheck.quantization.outputs import OutputResult
from tidlcheck.quantization.results import Cause, Culprit, LayerResult, Simulation

_MOST_CULPRITS = 5
_CULPRIT_MARGIN = 12.0
"""In dB: a layer that makes under a sixteenth of the worst one's noise is not worth naming."""
_MOST_SUSPECTS = 24
_FEWEST_SUSPECTS = 12
_MOST_FRAMES = 4
_WORK = 2e10
"""The multiply-accumulates that the search may spend, unless the fewest suspects on one frame take more."""
_COMMON_CAUSES = frozenset({Cause.COARSE_BIAS, Cause.UNEVEN_WEIGHTS, Cause.UNEVEN_CHANNELS, Cause.BIAS_GUARD})


def find_culprits(network: FixedNetwork, simulation: Simulation, frames: Sequence[Frame]) -> tuple[Culprit, ...]:
    """The few layers behind the outputs that are not usable. The simulation must have its layers' results."""
    outputs = [output for output in simulation.outputs if not output.is_usable]
    if not outputs or not simulation.layers:
        return ()
    runs = int(2 * _WORK / max(sum(layer.multiply_accumulates for layer in simulation.layers), 1))
    suspects = _suspects(network, simulation, outputs)[: min(max(runs, _FEWEST_SUSPECTS), _MOST_SUSPECTS)]
    frame_count = min(max(runs // _MOST_SUSPECTS, 1), _MOST_FRAMES)
    worst_frames = [frames[index] for index in _worst_frames(simulation, outputs)[:frame_count]]
    measured = effects(network, worst_frames, {layer.name for layer in suspects}, outputs)
    # A tensor that passes from one subgraph to the next is a layer in each.
    places = {subgraph: place for place, subgraph in enumerate(network.subgraphs)}
    subgraph_of = {layer: places[subgraph] for subgraph in places for layer in subgraph.layers}
    results = {(layer.subgraph, layer.name): layer for layer in simulation.layers}
    culprits = []
    for layer, effect in measured.items():
        result = results[subgraph_of[layer], layer.output]
        culprits.append(Culprit(result, effect, reasons_for(result)))
    culprits.sort(key=lambda culprit: (culprit.effect, not culprit.layer.causes))
    limit = min(min(measured.values(), default=0) + _CULPRIT_MARGIN, MAX_SNR)
    return tuple(culprit for culprit in culprits[:_MOST_CULPRITS] if culprit.effect < limit)


def _suspects(network: FixedNetwork, simulation: Simulation, outputs: Sequence[OutputResult]) -> list[LayerResult]:
    """The layers that lose anything on the way to these outputs: those with a rare cause, then the noisiest."""
    upstream = _upstream(network, {output.name for output in outputs})
    lossy = [layer for layer in simulation.layers if layer.own_snr < MAX_SNR and layer.name in upstream]
    lossy.sort(key=lambda layer: layer.own_snr)
    # An SNR of the whole tensor hides the loss of its small values.
    joins = [layer for layer in lossy if Cause.UNEVEN_CONCAT in layer.causes]
    rare = [layer for layer in lossy if not _COMMON_CAUSES.issuperset(layer.causes)]
    first = [*joins[-_FEWEST_SUSPECTS // 4 :], *rare[: _FEWEST_SUSPECTS // 3]]
    return list({id(layer): layer for layer in [*first, *lossy]}.values())


def _upstream(network: FixedNetwork, outputs: set[str]) -> set[str]:
    """The tensors on which these outputs may depend."""
    needed = set(outputs)
    for step in reversed(network.program.steps):
        if not isinstance(step, Subgraph):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
            continue
        needed.update([inner for name, inner in step.outputs.items() if name in needed])
        for layer in reversed(step.layers):
            if layer.output in needed:
                needed.update(layer.inputs)
    return needed


def _worst_frames(simulation: Simulation, outputs: Sequence[OutputResult]) -> list[int]:
    """By their noise in the worst output, as a range may be too narrow for only a few."""
    name = min(outputs, key=lambda output: output.worst_snr).name
    noises = []
    for wanted, got in zip(simulation.reference[name], simulation.arrays[name], strict=True):
        energy = Energy()
        if wanted.shape == got.shape:
            energy.add(wanted, got)
        noises.append(energy.noise)
    return sorted(range(len(noises)), key=lambda index: -noises[index])


def effects(
    network: FixedNetwork,
    frames: Iterable[Frame],
    names: Collection[str] | None = None,
    outputs: Sequence[OutputResult] | None = None,
) -> dict[Layer, float]:
    """For the layers with these outputs, or all that lose anything: the worst output's SNR if only that layer lost.

    With `outputs`, only those count, and each of their parts counts at its own scale.
    """
    targets: list[tuple[str, Channels | None]] = [(name, None) for name in network.program.outputs]
    if outputs is not None:
        targets = [(output.name, None) for output in outputs]
        targets += [(output.name, part.channels) for output in outputs for part in output.parts]
    energies: dict[Layer, list[Energy]] = {}
    for frame in frames:
        clean = _FloatRun(network, frame)
        for layer, error in _own_errors(network, frame, names).items():
            disturbed = clean.disturbed(layer, error)
            by_target = energies.setdefault(layer, [Energy() for _ in targets])
            for (name, channels), energy in zip(targets, by_target, strict=True):
                energy.add(*_selected(clean.outputs[name], disturbed[name], channels))
    return {layer: min(energy.snr for energy in by_target) for layer, by_target in energies.items()}


def _selected(wanted: Array, got: Array, channels: Channels | None) -> tuple[Array, Array]:
    if wanted.shape != got.shape:
        # Another number of detections counts as losing them all.
        return wanted, np.zeros_like(wanted)
    if channels is None or wanted.shape[channels.axis] <= channels.indices[-1]:
        return wanted, got
    return wanted.take(channels.indices, channels.axis), got.take(channels.indices, channels.axis)


def _own_errors(network: FixedNetwork, frame: Frame, names: Collection[str] | None) -> Mapping[Layer, Array]:
    errors = {}

    def run_subgraph(subgraph: Subgraph, inputs: Frame) -> Frame:
        results = {}
        for layer, exact, actual in network.own_errors(subgraph, inputs):
            if exact is not actual and (names is None or layer.output in names):
                with np.errstate(invalid="ignore"):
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
