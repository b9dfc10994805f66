"""The simulator of one model on one target.

simulator = Simulator(graph, profile)
in_float = simulator.run_in_float(calibration_frames)     # serves every choice of options
reference = simulator.reference(frames)                   # serves every variant that computes the same
network = simulator.calibrate(in_float, dataclasses.replace(simulator.scheme, outputs_16bit=names))
simulation = simulator.measure(network, frames, reference, with_layers=False)
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Graph
from tidlcheck.quantization.calibration import Calibration
from tidlcheck.quantization.causes import causes_of
from tidlcheck.quantization.caveats import caveats_of, caveats_of_scheme
from tidlcheck.quantization.execution import walk
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.importing import import_model
from tidlcheck.quantization.layers import WEIGHTED, Kind, Layer, Subgraph
from tidlcheck.quantization.losses import LayerMeter, snr
from tidlcheck.quantization.network import FixedNetwork, run_in_float
from tidlcheck.quantization.precision import named_layers, share_16bit, widths
from tidlcheck.quantization.prequantized import skips_calibration
from tidlcheck.quantization.program import program_of
from tidlcheck.quantization.results import Caveat, Doubt, LayerResult, Simulation
from tidlcheck.quantization.scheme import Scheme, scheme_of
from tidlcheck.quantization.spool import Spool
from tidlcheck.quantization.statistics import Statistics, channel_means, float_range
from tidlcheck.runtimes.session import Runner, loadable, open_session
from tidlcheck.target import Profile

Stage: TypeAlias = Literal["float", "calibration", "simulation"]
Progress: TypeAlias = Callable[[Stage, int, int], None]
"""Called with a stage, how many of its steps are done, and how many it has. The steps are passes or frames."""
_FAITHFUL_SNR = 60.0
"""The layers in float must give the model's own results at least this well."""


def _silent(stage: Stage, done: int, total: int) -> None:
    pass


@dataclass(frozen=True, eq=False)
class FloatPass:
    """What the calibration frames give in float, for each subgraph. It does not depend on the scheme."""

    statistics: Mapping[Subgraph, Statistics]
    inputs: Mapping[Subgraph, Spool]
    """Each subgraph is calibrated alone, on the inputs that it has in the float model."""
    frame_count: int
    caveats: tuple[Caveat, ...]


class Simulator:
    """Raises ModelError for a model that cannot be simulated, and CannotRun where a runtime refuses."""

    def __init__(self, graph: Graph, profile: Profile, progress: Progress | None = None) -> None:
        """The graph's inputs must have fixed shapes."""
        self.graph = graph
        self.profile = profile.for_format(graph.format)
        self._progress = progress or _silent
        self._imported = imported = import_model(graph, self.profile)
        self.prediction = imported.prediction
        self.scheme = scheme_of(self.profile, imported.is_prequantized)
        self.program = program_of(graph, imported.inferred, imported.networks, self.scheme.asymmetric)
        self.caveats = tuple(caveats_of(self.profile, imported.prediction, self.program.subgraphs))

    def simulate(self, calibration: Sequence[Frame], frames: Sequence[Frame]) -> Simulation:
        return self.measure(self.calibrate(self.run_in_float(calibration)), frames)

    def run_in_float(self, calibration: Sequence[Frame]) -> FloatPass:
        statistics = {subgraph: Statistics() for subgraph in self.program.subgraphs}
        spools = {subgraph: Spool() for subgraph in self.program.subgraphs}

        def observe(subgraph: Subgraph, inputs: Frame) -> Frame:
            spools[subgraph].append(inputs)
            results = {}
            for layer, _, values in walk(subgraph, inputs, run_float):
                statistics[subgraph].add_range(layer, float_range(values))
                if layer.kind in WEIGHTED or (layer.kind is Kind.MATMUL and self.scheme.asymmetric and layer.shape):
                    statistics[subgraph].add_means(layer, channel_means(layer, values, in_order=True))
                if layer in subgraph.last_layers:
                    results[layer.output] = values
            return results

        caveats: list[Caveat] = []
        for index, frame in enumerate(calibration):
            outputs = self.program.run(frame, observe)
            if index == 0:
                caveats += self._check_replay(frame, outputs)
            self._progress("float", index + 1, len(calibration))
        return FloatPass(statistics, spools, len(calibration), tuple(caveats))

    def _check_replay(self, frame: Frame, outputs: Frame) -> Iterable[Caveat]:
        # Q/DQ nodes round in the model, and only clip in the layers.
        if self._imported.is_prequantized:
            return
        for name, wanted in self._session.run(frame).items():
            is_real = wanted.dtype.kind == "f"
            if wanted.size != outputs[name].size or (is_real and snr(wanted, outputs[name]) < _FAITHFUL_SNR):
                yield Caveat(
                    Doubt.REPLAY, f"even in float, the layers that are simulated do not give the output {name!r}"
                )

    def calibrate(self, in_float: FloatPass, scheme: Scheme | None = None) -> FixedNetwork:
        """`scheme` may differ from the simulator's own in anything but `asymmetric`, which changes the merges."""
        scheme = scheme or self.scheme
        if scheme.asymmetric != self.scheme.asymmetric:
            raise ValueError("scale type 4 merges other layers, and so needs a Simulator of its own")
        calibrated = [subgraph for subgraph in in_float.inputs if not skips_calibration(subgraph, scheme)]
        done, total = 0, scheme.passes * len(calibrated)

        def count_pass() -> None:
            nonlocal done
            done += 1
            self._progress("calibration", done, total)

        subgraphs = {
            subgraph: Calibration(subgraph, scheme, in_float.statistics[subgraph]).run(spool, count_pass)
            for subgraph, spool in in_float.inputs.items()
        }
        caveats = (*in_float.caveats, *caveats_of_scheme(self.program.subgraphs, scheme))
        return FixedNetwork(self.program, subgraphs, scheme, in_float.frame_count, caveats)

    @cached_property
    def _session(self) -> Runner:
        return open_session(loadable(self.graph))

    def reference(self, frames: Sequence[Frame]) -> dict[str, Array]:
        """The outputs of the model itself, with the frames on a new first axis."""
        return _stacked([self._session.run(frame) for frame in frames])

    def measure(
        self,
        network: FixedNetwork,
        frames: Sequence[Frame],
        reference: Mapping[str, Array] | None = None,
        *,
        with_layers: bool = True,
    ) -> Simulation:
        """Without the layers' results it takes about a quarter of the time."""
        meters = {fixed.layer: LayerMeter(fixed) for fixed in network.layers()} if with_layers else {}
        rows = []
        for frame in frames:
            rows.append(self._run_metered(network, frame, meters) if with_layers else network.run(frame))
            self._progress("simulation", len(rows), len(frames))
        arrays = _stacked(rows)
        reference = self.reference(frames) if reference is None else reference
        return Simulation(
            target=msgspec.structs.replace(self.profile.target, bits=network.scheme.bits),
            scheme=network.scheme,
            arrays=arrays,
            reference=reference,
            layers=tuple(self._layer_results(network, meters)) if with_layers else (),
            share_16bit=self.share_16bit(network.scheme),
            caveats=self.caveats + network.caveats,
            calibration_frames=network.calibration_frames,
            notes=tuple(self._ignored_names(network.scheme)),
        )

    def share_16bit(self, scheme: Scheme) -> float:
        """Of the accelerator's multiply-accumulates, once the lists have spread. It needs no frames."""
        return share_16bit({k: v for subgraph in self.program.subgraphs for k, v in widths(subgraph, scheme).items()})

    def _run_metered(self, network: FixedNetwork, frame: Frame, meters: Mapping[Layer, LayerMeter]) -> Frame:
        float_inputs = self.program.subgraph_inputs(frame, run_in_float)

        def run_both(subgraph: Subgraph, inputs: Frame) -> Frame:
            results = {}
            in_float = walk(subgraph, float_inputs[subgraph], run_float)
            for (layer, _, wanted), (_, exact, actual) in zip(
                in_float, network.own_errors(subgraph, inputs), strict=True
            ):
                meters[layer].add(wanted, exact, actual)
                if layer in subgraph.last_layers:
                    results[layer.output] = actual
            return results

        return self.program.run(frame, run_both)

    def _layer_results(self, network: FixedNetwork, meters: Mapping[Layer, LayerMeter]) -> Iterable[LayerResult]:
        for index, (subgraph, part) in enumerate(network.subgraphs.items()):
            for layer, fixed in part.layers.items():
                meter = meters[layer]
                facts = meter.facts()
                nodes = self._imported.origins(layer.nodes)
                yield LayerResult(
                    name=layer.output,
                    kind=layer.kind,
                    nodes=tuple(node.label for node in nodes),
                    node_outputs=tuple(node.output for node in nodes),
                    subgraph=index,
                    is_inner=layer.is_inner,
                    bits=fixed.format.bits,
                    weight_bits=fixed.weight_bits,
                    is_signed=fixed.format.is_signed,
                    scale=fixed.format.scale,
                    zero_point=fixed.format.zero_point,
                    range=fixed.range,
                    multiply_accumulates=layer.multiply_accumulates,
                    snr=meter.total.snr,
                    own_snr=meter.own.snr,
                    facts=facts,
                    causes=causes_of(meter, facts, subgraph, part.layers, network.scheme),
                )

    def _ignored_names(self, scheme: Scheme) -> Iterable[str]:
        for name in dict.fromkeys(scheme.outputs_16bit + scheme.params_16bit):
            if not any(named_layers(subgraph, [name]) for subgraph in self.program.subgraphs):
                yield f"TIDL ignores the 16-bit name {name!r}, which is no layer's output after its merges."


def _stacked(rows: Sequence[Frame]) -> dict[str, Array]:
    return {name: _stack([row[name] for row in rows]) for name in rows[0]}


def _stack(arrays: Sequence[Array]) -> Array:
    """Results whose size hangs on the values, as after NonMaxSuppression, are filled up with zeros."""
    shape = np.max([array.shape for array in arrays], axis=0)
    if all(array.shape == arrays[0].shape for array in arrays):
        return np.stack(arrays)
    return np.stack([np.pad(array, [(0, extra) for extra in shape - array.shape]) for array in arrays])
