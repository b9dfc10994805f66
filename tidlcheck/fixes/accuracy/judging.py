"""Simulating a variant of the model, with calibration on some of the frames and judgement on the others."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from tidlcheck.estimate.latency import measure_costs
from tidlcheck.estimate.results import Estimate
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Graph
from tidlcheck.importer import predict
from tidlcheck.quantization.network import FixedNetwork
from tidlcheck.quantization.results import Simulation
from tidlcheck.quantization.scheme import Scheme, scheme_of
from tidlcheck.quantization.simulator import FloatPass, Simulator
from tidlcheck.target.profile import Options, Profile

_HELD_OUT_EVERY = 4
_MOST_HELD_OUT = 16
_MOST_CALIBRATED = 48
_WORST_SNR, _BEST_SNR = -99.0, 200.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A graph with options for TIDL, and what the device would make of the two."""

    graph: Graph
    options: Options
    simulator: Simulator
    network: FixedNetwork
    simulation: Simulation

    @property
    def snr(self) -> float:
        """Of the worst output, or part of one."""
        figures = (output.worst_snr for output in self.simulation.outputs if not output.is_dead)
        return max(min(figures, default=_BEST_SNR), _WORST_SNR)

    @property
    def is_usable(self) -> bool:
        """By the rule of `simulate`."""
        return all(output.is_usable for output in self.simulation.outputs)

    @property
    def merit(self) -> float:
        """What candidates are ranked by. A part that nothing can save must not hide a gain in the rest."""
        figures = (output.snr for output in self.simulation.outputs if not output.is_dead)
        return (self.snr + max(min(figures, default=_BEST_SNR), _WORST_SNR)) / 2

    @property
    def layers(self) -> int:
        return sum(bool(fixed.layer.inputs) for fixed in self.network.layers())


class Judge:
    """Holds every candidate to the outputs that the first graph has in float."""

    def __init__(
        self,
        graph: Graph,
        profile: Profile,
        frames: Sequence[Frame],
        min_snr: float | None,
        on_trial: Callable[[], None],
    ) -> None:
        self.profile = profile
        self._min_snr = min_snr
        self.frames = frames
        # Spread over all the frames, as neighbours in a folder are often alike.
        step = max(min(_HELD_OUT_EVERY, len(frames)), math.ceil(len(frames) / _MOST_HELD_OUT))
        self.held_out = [frames[at] for at in range(step - 1, len(frames), step)]
        others = [at for at in range(len(frames)) if (at + 1) % step]
        self.calibration = [frames[at] for at in others[:: math.ceil(len(others) / _MOST_CALIBRATED)]]
        self._on_trial = on_trial
        self._float_pass = lru_cache(2)(self._run_in_float)
        self._simulator = lru_cache(2)(self._new_simulator)
        self.first = self.simulator(graph, profile.options)
        self._reference = self.first.reference(self.held_out)

    def profile_with(self, options: Options, bits: int | None = None) -> Profile:
        target = msgspec.structs.replace(self.profile.target, bits=bits or self.profile.target.bits)
        return dataclasses.replace(self.profile, options=options, target=target)

    def scheme(self, options: Options, bits: int | None = None) -> Scheme:
        return scheme_of(self.profile_with(options, bits))

    def simulator(self, graph: Graph, options: Options) -> Simulator:
        """Of the options that are chosen here, only scale type 4 changes the layers."""
        return self._simulator(graph, options.quantization_scale_type == 4)

    def _new_simulator(self, graph: Graph, is_asymmetric: bool) -> Simulator:
        options = msgspec.structs.replace(self.profile.options, quantization_scale_type=4 if is_asymmetric else 0)
        return Simulator(graph, self.profile_with(options))

    def _run_in_float(self, simulator: Simulator, count: int | None) -> FloatPass:
        return simulator.run_in_float(self.frames if count is None else self.calibration[:count])

    def judge(self, graph: Graph, options: Options, *, frames: int | None = None, bits: int | None = None) -> Candidate:
        """`frames` limits how many are calibrated on."""
        return self._judged(graph, options, frames or len(self.calibration), bits)

    def with_all_frames(self, graph: Graph, options: Options) -> Candidate:
        """As the user will calibrate it. The held-out frames are then among those that set the ranges."""
        return self._judged(graph, options, None, None)

    def _judged(self, graph: Graph, options: Options, count: int | None, bits: int | None) -> Candidate:
        simulator = self.simulator(graph, options)
        network = simulator.calibrate(self._float_pass(simulator, count), self.scheme(options, bits))
        simulation = simulator.measure(network, self.held_out, self._reference, with_layers=False)
        self._on_trial()
        return Candidate(graph, options, simulator, network, dataclasses.replace(simulation, min_snr=self._min_snr))

    def on_frames(self, candidate: Candidate, frames: Sequence[Frame]) -> Candidate:
        """With the calibration that it has, judged on these frames in place of the held-out ones."""
        reference = self.first.reference(frames)
        simulation = candidate.simulator.measure(candidate.network, frames, reference, with_layers=False)
        return dataclasses.replace(candidate, simulation=dataclasses.replace(simulation, min_snr=self._min_snr))

    def on_every_frame(self, candidate: Candidate) -> Candidate:
        return self.on_frames(candidate, [*self.calibration, *self.held_out])

    def with_layers(self, candidate: Candidate) -> Simulation:
        return candidate.simulator.measure(candidate.network, self.held_out, self._reference)

    def estimated_ms(self, candidate: Candidate) -> Estimate | None:
        """Of the accelerator, with each node at the width at which its layer computes."""
        wide = {
            node.output for fixed in candidate.network.layers() if fixed.weight_bits == 16 for node in fixed.layer.nodes
        }
        options = msgspec.structs.replace(candidate.options, shape_inference=True, ort_optimizer="off")
        times = []
        for bits in (8, 16) if wide else (8,):
            costs = measure_costs(predict(candidate.graph, self.profile_with(options, bits)), None)
            chosen = (layer for layer in costs.layers if (layer.output in wide) == (bits == 16))
            times += [layer.estimated_ms for layer in chosen if layer.estimated_ms]
        if not times:
            return None
        return Estimate(sum(time.low for time in times), sum(time.high for time in times))
