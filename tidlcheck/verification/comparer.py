"""`verify`, from two sides and their inputs to the result."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from tidlcheck.compare import TOLERANCES, Measure, Tolerance, closeness, compare, is_dead
from tidlcheck.compare.labels import holds_indices
from tidlcheck.errors import unknown_name
from tidlcheck.frames.frame import Frame
from tidlcheck.frames.seeded import DESCRIPTIONS, Kind
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.diagnoses.causes import Case, diagnose
from tidlcheck.verification.diagnoses.quantization import (
    beyond_quantization,
    faults_beside_quantization,
    partial_explanations,
    quantization_loss,
)
from tidlcheck.verification.edits.probes import input_dependent
from tidlcheck.verification.inputs import Inputs, seeded_real_values
from tidlcheck.verification.layers import LayerComparer, Layers, compare_in_order
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.output_pairing import Sample
from tidlcheck.verification.prediction import FITS, OutputTally, SimulatedDevice, first_departure, triples
from tidlcheck.verification.reshaping import reshaped
from tidlcheck.verification.results import (
    NOTHING_COMPARED,
    Comparison,
    LayerComparison,
    MismatchCause,
    OutputComparison,
    PredictedLoss,
)
from tidlcheck.verification.saved import Saved
from tidlcheck.verification.sides import Outputs, Sides
from tidlcheck.verification.tensor_pair import Pair
from tidlcheck.verification.ties import flips_behind
from tidlcheck.verification.tolerances import ToleranceOptions, choose, rounding_noise

_PLAINLY = 10
"""So many times the tolerance: an inner error that counts even though the outputs agree."""
_MAX_NOISE = 1e-2
_FITTED = frozenset({"input-scale", "output-scale"})
_MIN_VALUES_FOR_A_FIT = 100
"""Some mean and scale can be fitted to fewer values, whatever their errors come from."""
_FURTHER_KINDS: tuple[Kind, ...] = ("pixels", "zeros", "whole")


@dataclass(frozen=True)
class CompareOptions:
    limits: ToleranceOptions = field(default_factory=ToleranceOptions)
    layers: bool = True
    indices: Collection[str] = ()
    any_layout: bool = False
    device: SimulatedDevice | None = None
    """The reference model in fixed point, where the candidate is a device's saved results."""


class Comparer:
    """Compares two sides on their inputs: the outputs, then the layers, and then the hypotheses. Raises CannotRun."""

    def __init__(self, sides: Sides, inputs: Inputs, options: CompareOptions) -> None:
        self._sides, self._inputs, self._options = sides, inputs, options
        self._notes = [*(sides.adapter.notes if sides.adapter else ())]
        for side in (sides.reference, sides.candidate):
            self._notes += side.notes if isinstance(side, Saved) else ()
        self._indices = {*options.indices, *(sides.model.label_outputs if sides.model else ())}
        self._alive: set[str] = set()
        """The outputs that showed something on at least one sample."""

    def compare(self) -> Comparison:
        with np.errstate(all="ignore"):
            result = self._compare()
            has_two_models = isinstance(self._sides.secondary, Model)
            if result.matches and self._inputs.is_seeded and has_two_models and result.tolerance.precision == "float":
                return self._mismatch_on_other_kinds(result.tolerance) or result
        return result

    def _mismatch_on_other_kinds(self, tolerance: Tolerance) -> Comparison | None:
        """Two models may part only on large values, on zeros or on ties. Rounding is wilder there, and is left out."""
        model = self._sides.model
        assert model is not None
        for kind in _FURTHER_KINDS:
            frame = seeded_real_values(model, kind)
            try:
                outputs = self._sides.outputs(frame, 0, 1)
                pairs = self._pairs(outputs, tolerance)
                wrong = [pair for pair in pairs if not pair.measure.matches and np.isfinite(pair.expected).all()]
                if not wrong:
                    continue
                noise = rounding_noise(model, frame, outputs.primary)
            except CannotRun:
                continue
            errors = [compare(pair.expected, pair.actual, indices=False).error for pair in wrong]
            if all(error is not None and error <= noise for error in errors):
                continue
            inputs = Inputs([frame], f"seeded ({DESCRIPTIONS[kind]})", is_seeded=True)
            result = Comparer(self._sides, inputs, self._options)._compare()
            if any(not output.measure.matches and not output.is_dead for output in result.outputs):
                return result
        return None

    def _compare(self) -> Comparison:
        sides = self._sides
        index, outputs, tolerance, repeats = self._worst_sample()
        feeds = self._inputs.samples[index]
        pairs = self._pairs(outputs, tolerance)
        layers = self._layers(outputs, feeds, index, tolerance)
        if widened := self._allowing_for_noise(pairs, layers, feeds, outputs):
            tolerance = widened
            pairs = self._pairs(outputs, tolerance)
            layers = self._layers(outputs, feeds, index, tolerance)
        agree = self._agree(pairs, layers, feeds)
        first = self._first(layers, agree, tolerance)
        missing = self._missing(outputs)
        diagnoses: list[MismatchCause] = []
        case = Case(sides, feeds, self._inputs.preprocessing, pairs, layers, first, repeats)
        prediction = self.predict(tolerance)
        if prediction is not None:
            first, diagnoses = self._explain_with(prediction, case, agree)
            self._doubt_traces(layers)
        elif not agree or first is not None:
            diagnoses = diagnose(case)
            self._advise(pairs, diagnoses)
            self._doubt_traces(layers)
        is_sound = first is None and not diagnoses
        if missing:
            message = f"the candidate has nothing that stands for {', '.join(map(repr, missing))}"
            diagnoses.append(MismatchCause("missing-output", message, "Save or export every output.", tuple(missing)))
        dead = self._dead_outputs(pairs)
        if dead:
            message = f"nothing was compared in {', '.join(map(repr, dead))}: both sides are empty, NaN or constant"
            remedy = "Use an input on which the model finds something. --indices marks an output of a single class."
            diagnoses.append(MismatchCause(NOTHING_COMPARED, message, remedy, tuple(dead)))
        rows = [self._row(pair, outputs, agree, pair.name in dead) for pair in pairs]
        return Comparison(
            matches=agree and is_sound and not missing and not dead,
            reference=sides.reference.source,
            candidate=sides.candidate.source,
            inputs=self._inputs.description,
            tolerance=tolerance,
            outputs=(*rows, *self._absent_rows(outputs, missing)),
            first_divergence=first,
            diagnoses=tuple(diagnoses),
            layers=tuple(layers.rows.values()),
            notes=tuple(self._notes),
            prediction=prediction,
            how_to_locate="" if agree or layers.rows else self._how_to_locate(),
        )

    def _how_to_locate(self) -> str:
        """Why no layer was compared, by the step that would change it."""
        sides = self._sides
        if sides.model is None:
            return "To find the first node at fault, give the model as one side, and inner tensors as the other."
        shares_inner = bool(set(sides.common).difference(sides.model.graph.inputs, sides.model.graph.outputs))
        if shares_inner:
            return "" if self._options.layers else "To find the first node at fault, leave out --no-layers."
        if isinstance(sides.secondary, Model):
            return (
                "The two models share no inner tensor's name, so their layers cannot be paired. To find the first "
                "node at fault, cut both at the same point with 'tidlcheck extract --to TENSOR', and compare the parts."
            )
        return (
            "To find the first node at fault, compare layer by layer: "
            "save inner tensors under the model's names for them, or give TIDL's traces."
        )

    def predict(self, tolerance: Tolerance) -> PredictedLoss | None:
        """Whether the candidate's results on all samples are what the simulated device gives."""
        device, samples = self._options.device, self._inputs.samples
        if device is None:
            return None
        tallies: dict[str, OutputTally] = {}
        for index, feeds in enumerate(samples):
            pairs = self._pairs(self._sides.outputs(feeds, index, len(samples)), tolerance)
            for triple in triples(pairs, device.run(feeds, [pair.name for pair in pairs])):
                name = triple.measured.name
                tallies.setdefault(name, OutputTally(name)).add(triple)
        if not tallies:
            self._notes.append("nothing was predicted, as the simulation has none of the compared tensors")
            return None
        outputs = tuple(tally.result() for tally in tallies.values())
        return PredictedLoss(min((output.fit for output in outputs), key=FITS.index), device.bits, outputs)

    def _explain_with(
        self, prediction: PredictedLoss, case: Case, agree: bool
    ) -> tuple[LayerComparison | None, list[MismatchCause]]:
        """The first divergence and the diagnoses. The layers' rows get their predicted SNR."""
        device = self._options.device
        assert device is not None
        self._add_predicted_snr(case.layers, case.feeds, device, case.outputs[0].tolerance)
        if prediction.fit == "reproduced":
            return None, [] if agree else [quantization_loss(prediction)]

        self._notes += [f"the prediction may be off: {doubt}" for doubt in device.doubts]
        if agree and prediction.fit == "plausible":
            return None, []
        first = first_departure(list(case.layers.rows.values()))
        simulated = device.run(case.feeds, [pair.name for pair in case.outputs])
        on_this_sample = triples(case.outputs, simulated)
        is_worse = prediction.fit == "worse" or first is not None
        faults = faults_beside_quantization(replace(case, first=first), device, on_this_sample)
        if not is_worse and sum(pair.actual.size for pair in case.outputs) < _MIN_VALUES_FOR_A_FIT:
            faults = [fault for fault in faults if fault.name not in _FITTED]
        if faults:
            return first, faults
        if agree:
            return None, []
        if is_worse:
            return first, [beyond_quantization(prediction), *partial_explanations(case, on_this_sample)]
        return first, [quantization_loss(prediction)]

    def _add_predicted_snr(self, layers: Layers, feeds: Frame, device: SimulatedDevice, tolerance: Tolerance) -> None:
        model = self._sides.model
        if model is None or not layers.rows:
            return
        simulated = device.run(feeds, layers.rows)
        for name, in_float in Walk(model, feeds, simulated).take(list(simulated)).items():
            if in_float.size == simulated[name].size:
                pair = Pair(name, in_float, simulated[name].reshape(in_float.shape), tolerance, is_output=False)
                layers.rows[name] = msgspec.structs.replace(layers.rows[name], predicted_snr=closeness(pair.measure))

    def _worst_sample(self) -> tuple[int, Outputs, Tolerance, bool]:
        """Also whether the other side gave the same on every sample, while the primary side did not."""
        samples = self._inputs.samples
        first = self._sides.outputs(samples[0], 0, len(samples))
        for name in self._options.indices:
            if name not in first.primary:
                raise unknown_name("output", name, first.primary)
        tolerance = choose(self._sides, first, self._options.limits)

        def standing(outputs: Outputs) -> tuple[bool, float]:
            pairs = self._pairs(outputs, tolerance)
            for pair in pairs:
                varies = not np.array_equal(
                    outputs.primary[pair.name], first.primary.get(pair.name, ()), equal_nan=True
                )
                if varies or not is_dead(pair.expected):
                    self._alive.add(pair.name)
            measures = [pair.measure for pair in pairs]
            return min(((found.matches, closeness(found)) for found in measures), default=(True, 0.0))

        worst, secondary_varies, primary_varies = (standing(first), 0, first), False, False
        for index in range(1, len(samples)):
            outputs = self._sides.outputs(samples[index], index, len(samples))
            secondary_varies |= not _are_equal(outputs.secondary, first.secondary)
            primary_varies |= not _are_equal(outputs.primary, first.primary)
            worst = min(worst, (standing(outputs), index, outputs), key=lambda entry: entry[:2])
        if len(samples) > 1:
            self._notes.append(f"the figures are of sample {worst[1] + 1} of {len(samples)}, the worst")
        return worst[1], worst[2], tolerance, primary_varies and not secondary_varies

    def _pairs(self, outputs: Outputs, tolerance: Tolerance) -> list[Pair]:
        pairs = []
        for name, primary in outputs.primary.items():
            if (secondary := outputs.secondary.get(name)) is not None:
                secondary = reshaped(secondary, primary, any_layout=True) if self._options.any_layout else secondary
                expected, actual = (primary, secondary) if self._sides.reference_is_primary else (secondary, primary)
                pairs.append(Pair(name, expected, actual, tolerance, name in self._indices))
        return pairs

    def _layers(self, outputs: Outputs, feeds: Frame, index: int, tolerance: Tolerance) -> Layers:
        sides, model, other = self._sides, self._sides.model, self._sides.secondary
        if not self._options.layers or not sides.common:
            return Layers()
        if model is None:
            return compare_in_order(list(sides.common), lambda name: self._saved_pair(name, tolerance))
        names = {name: secondary for name, secondary in sides.common.items() if name not in model.graph.output_set}
        # With the outputs alone in common, all that could be said is that the last node or one before it is at fault.
        if not set(names).difference(model.graph.inputs) and not model.graph.output_set.issuperset(model.tensors):
            return Layers()
        is_model = isinstance(other, Model)
        ends = {
            name: secondary
            for name, secondary in outputs.names.items()
            if (secondary in other.tensors if isinstance(other, Model) else name in sides.common)
            and not (
                is_model and self._options.any_layout and outputs.primary[name].shape != outputs.secondary[name].shape
            )
        }
        names = {name: secondary for name, secondary in names.items() if secondary not in ends.values()} | ends
        ordered = {name: names[name] for name in (*model.graph.inputs, *model.tensors) if name in names}
        comparer = LayerComparer(model, sides.reference_is_primary, tolerance, self._indices)
        try:
            take, form = sides.inner(ordered, feeds, (index, len(self._inputs.samples)))
            return comparer.compare(list(ordered), feeds, take, form)
        except CannotRun as error:
            self._notes.append(f"the layers were not compared, as a piece of a model did not run: {error.reason}")
            return Layers()

    def _saved_pair(self, name: str, tolerance: Tolerance) -> Pair:
        sides = self._sides
        assert isinstance(sides.primary, Saved) and isinstance(sides.secondary, Saved)
        primary, sample = Sample(sides.primary).load(name, ()), Sample(sides.secondary)
        primary, secondary = sides.formed(sample, name, primary, sample.load(sides.common[name], [primary]))
        return Pair(name, *((primary, secondary) if sides.reference_is_primary else (secondary, primary)), tolerance)

    def _allowing_for_noise(
        self, pairs: Sequence[Pair], layers: Layers, frame: Frame, outputs: Outputs
    ) -> Tolerance | None:
        """A wider tolerance for a model that amplifies its own rounding, if the layers show that no node is wrong."""
        model = self._sides.model
        errors = [pair.measure.error for pair in pairs if not pair.measure.matches]
        is_near = all(error is not None and error < _MAX_NOISE for error in errors)
        if model is None or not errors or not is_near or self._options.limits != ToleranceOptions():
            return None
        tolerance = pairs[0].tolerance
        if tolerance.max_error is None:
            return None
        noise = rounding_noise(model, frame, outputs.primary)
        if not tolerance.max_error < noise <= _MAX_NOISE:
            return None
        if layers.rows and not layers.with_role("makes", "differs"):
            reason = "widened, as the model amplifies its own rounding, and on equal inputs every node agrees"
            return msgspec.structs.replace(tolerance, max_error=noise, reason=reason)
        if not layers.rows:
            self._notes.append(f"the model amplifies its own rounding; to allow for that, give --tolerance {noise:.1e}")
        return None

    def _agree(self, pairs: Sequence[Pair], layers: Layers, frame: Frame) -> bool:
        """Whether the outputs match, but for near ties."""
        wrong = [pair for pair in pairs if not pair.measure.matches]
        if not wrong:
            return True
        all_flips = flips_behind(wrong, self._sides, frame, layers)
        for flips in all_flips:
            if not flips.are_near_ties(is_seeded=self._inputs.is_seeded):
                self._notes.append(f"{flips}, which lie exactly on a tie")
                return False
        if all_flips:
            self._notes.append(f"{all_flips[0]}, on near ties. That counts as a match")
        return bool(all_flips)

    def _dead_outputs(self, pairs: Sequence[Pair]) -> list[str]:
        """Those that agree and show nothing. Beside live outputs, a constant or a single class is no fault."""
        dead = [pair for pair in pairs if pair.measure.matches and pair.name not in self._alive]
        model = self._sides.model
        if dead and len(dead) < len(pairs):
            dead = [pair for pair in dead if not (pair.is_declared_indices or holds_indices(pair.expected))]
            if model is not None:
                variable = input_dependent(model.graph)
                dead = [pair for pair in dead if pair.name in variable]
        return [pair.name for pair in dead]

    def _first(self, layers: Layers, agree: bool, tolerance: Tolerance) -> LayerComparison | None:
        producers = layers.with_role("makes")
        if undone := layers.with_role("undone"):
            self._notes.append(
                f"{undone[0].output!r}{f' (and {len(undone) - 1} more)' * (len(undone) > 1)} holds something else "
                "under the same name on each side, and later nodes make up for it"
            )
        if not agree:
            return next(iter(producers or layers.with_role("differs", "amplifies")), None)
        if tolerance.precision == "float" and tolerance.max_error is not None:
            limit = _PLAINLY * tolerance.max_error
            for row in producers:
                is_read = any(row.output in sources for sources in layers.sources.values())
                if is_read and row.own is not None and (row.own.error is None or row.own.error > limit):
                    return row
        if producers:
            self._notes.append(f"the outputs agree, though {producers[0].node!r} is outside the tolerance by itself")
        return None

    def _missing(self, outputs: Outputs) -> list[str]:
        """The reference's outputs that the candidate lacks. One array, or traces, need not hold them all."""
        sides = self._sides
        primary, secondary = [name for name in outputs.primary if name not in outputs.secondary], list(outputs.spare)
        missing, extra = (primary, secondary) if sides.reference_is_primary else (secondary, primary)
        is_partial = isinstance(sides.candidate, Saved) and (
            sides.candidate.is_single or sides.candidate.source.kind == "traces"
        )
        if left_out := extra + missing * is_partial:
            self._notes.append(f"not compared, as only one side has them: {', '.join(map(repr, left_out))}")
        if sides.model is not None and not sides.model.graph.output_set.issuperset(outputs.primary):
            self._notes.append("none of the model's outputs was saved, so the last saved tensors stand for them")
        return [] if is_partial else missing

    def _row(self, pair: Pair, outputs: Outputs, agree: bool, is_dead: bool) -> OutputComparison:
        name, candidate = pair.name, outputs.names[pair.name]
        if not self._sides.reference_is_primary:
            name, candidate = candidate, name
        measure = pair.measure
        if is_dead:
            measure = Measure(False, fault="is dead on both sides")
        elif agree:
            measure = msgspec.structs.replace(measure, matches=True, fault="", channels=None)
        paired_by = outputs.paired_by[pair.name]
        return OutputComparison(name, candidate, paired_by, pair.expected.shape, pair.actual.shape, measure, is_dead)

    def _absent_rows(self, outputs: Outputs, missing: Sequence[str]) -> list[OutputComparison]:
        arrays = outputs.primary if self._sides.reference_is_primary else outputs.spare
        absent = Measure(False, fault="is missing")
        return [OutputComparison(name, None, None, arrays[name].shape, None, absent) for name in missing]

    def _doubt_traces(self, layers: Layers) -> None:
        """Ids count layers, so a table from another import gives the traces their neighbours' names."""
        misfits = sum(row.measure.fault.startswith("is [") for row in layers.rows.values())
        if self._sides.secondary.source.kind == "traces" and misfits > 1:
            self._notes.append(
                f"{misfits} traces do not have their tensor's shape, so the layers above may be misnamed: "
                "check that the traces and layer_info.txt come from one import"
            )

    def _advise(self, pairs: Sequence[Pair], diagnoses: Sequence[MismatchCause]) -> None:
        if self._inputs.is_seeded and isinstance(self._sides.secondary, Saved):
            self._notes.append(
                "the model ran on seeded inputs: give those behind the saved results with --data or --image, "
                "or write these with --save-inputs and feed them to the other side"
            )
        if diagnoses or not pairs or pairs[0].tolerance.precision != "float":
            return
        for precision in ("16", "8"):
            tolerance = TOLERANCES[precision]
            if not all(pair.measure.matches for pair in pairs) and all(
                replace(pair, tolerance=tolerance).measure.matches for pair in pairs
            ):
                self._notes.append(f"if one side computes in {precision} bits, this passes: --precision {precision}")
                return


def _are_equal(a: Frame, b: Frame) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)
