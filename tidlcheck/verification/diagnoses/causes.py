"""All the hypotheses on one mismatch, with causes ahead of their effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidlcheck.frames.frame import Frame
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.graph import Array
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.diagnoses import nodes
from tidlcheck.verification.diagnoses.explanation import Explanation
from tidlcheck.verification.diagnoses.feeding import Feeding
from tidlcheck.verification.diagnoses.inputs import Trial, misfed
from tidlcheck.verification.diagnoses.tensors import explain, grouped, swaps
from tidlcheck.verification.layers import Layers
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.prediction import SimulatedDevice, triples
from tidlcheck.verification.results import LayerComparison, MismatchCause
from tidlcheck.verification.sides import Sides
from tidlcheck.verification.tensor_pair import Pair


@dataclass(frozen=True)
class Case:
    sides: Sides
    feeds: Frame
    preprocessing: Preprocessing | None
    outputs: Sequence[Pair]
    layers: Layers
    first: LayerComparison | None
    repeats: bool
    """Whether the other side gave the same on all samples, and the model did not."""
    device: SimulatedDevice | None = None
    """If given, altered inputs are tried on it, and not on the model."""

    @property
    def other_label(self) -> str:
        return "candidate" if self.sides.reference_is_primary else "reference"


def diagnose(case: Case, *, tries_feeding: bool = True) -> list[MismatchCause]:
    wrong = [pair for pair in case.outputs if not pair.measure.matches]
    swapped = swaps(wrong)
    unswapped = [pair for pair in wrong if not any(pair.name in found.tensors for found in swapped)]
    explained = {pair.name: explain(pair) for pair in unswapped}
    at_outputs = [(name, part) for name, parts in explained.items() for part in parts]
    if swapped and not unswapped:
        return swapped
    is_settled = all(map(_is_settled, explained.values()))
    if tries_feeding and not is_settled and (fed := wrong_feeding(case)):
        return fed
    ignored = [] if is_settled else _ignores_input(case, unswapped)
    first, at_node = case.first, []
    if first is not None and first.output in case.layers.pairs:
        at_node = [(first.output, part) for part in explain(case.layers.pairs[first.output])]
    if first is not None and first.output not in explained:
        # What an error has become by the time it reaches the outputs is of little use beside its source.
        at_outputs = [
            (n, part) for n, part in at_outputs if part.kind == "dead" or (part.kind == "cause" and not at_node)
        ]
    elif first is not None and at_node:
        at_outputs = [(name, part) for name, part in at_outputs if name != first.output]
    found = grouped([*at_node, *at_outputs])
    ahead = len({part.name for _, part in at_node})
    found[ahead:ahead] = [*_changed_node(case), *swapped, *ignored]
    if not wrong and case.first is not None:
        return [*found, nodes.hidden(case.first)]
    return [*found, *_of_the_whole(case, wrong, is_explained=bool(found))]


def are_settled(pairs: Sequence[Pair]) -> bool:
    """Whether a hypothesis on the values alone, such as a wrong layout, accounts for all that differs."""
    return all(_is_settled(explain(pair)) for pair in pairs if not pair.measure.matches)


def _is_settled(parts: Sequence[Explanation]) -> bool:
    last = parts[-1] if parts else None
    return last is not None and (
        last.kind == "dead" or (last.kind == "cause" and bool(last.left and last.left.matches))
    )


def _changed_node(case: Case) -> list[MismatchCause]:
    first, reference, candidate = case.first, case.sides.reference, case.sides.candidate
    if first is None or first.role != "makes" or not (isinstance(reference, Model) and isinstance(candidate, Model)):
        return []
    return nodes.changed_node(first, reference.graph, candidate.graph)


def _of_the_whole(case: Case, wrong: Sequence[Pair], *, is_explained: bool) -> list[MismatchCause]:
    rows = case.layers.rows
    if not wrong or case.layers.with_role("makes", "differs") or not all(pair.name in rows for pair in wrong):
        return []
    if all(rows[pair.name].measure.matches for pair in wrong):
        return [nodes.whole_run_only([pair.name for pair in wrong])] if isinstance(case.sides.secondary, Model) else []
    return [] if is_explained else [nodes.accumulated(case.layers, wrong[0].tolerance.precision)]


def _primary_first(case: Case, pair: Pair) -> Pair:
    """With the model's values as the expected ones."""
    return pair if case.sides.reference_is_primary else replace(pair, expected=pair.actual, actual=pair.expected)


def wrong_feeding(case: Case) -> list[MismatchCause]:
    """Whether the other side was fed something else, such as BGR for RGB."""
    model, first, feeds = case.sides.model, case.first, case.feeds
    if model is None or not case.outputs:
        return []
    suspects = [name for name in model.graph.inputs if feeds[name].dtype.kind == "f" or feeds[name].itemsize == 1]
    if first is not None:
        # An input that was seen to arrive, or a first layer that agrees, clears the feeding.
        reads = [first.output] if first.op == "Input" else case.layers.sources[first.output]
        suspects = [
            name for name in suspects if name in reads and (name == first.output or name not in case.layers.rows)
        ]
    elif case.layers.rows:
        return []
    name = max(suspects, key=lambda name: feeds[name].size, default=None)
    if name is None or not feeds[name].size or feeds[name].dtype.kind == "b":
        return []
    is_whole = model.graph.output_set.issuperset(pair.name for pair in case.outputs)

    def trial(targets: Sequence[Pair], whole: bool) -> Trial:
        def run(values: Array) -> Frame:
            fed, names = {**feeds, name: values}, [pair.name for pair in targets]
            if case.device is not None:
                simulated = triples(targets, case.device.run(fed, names))
                return {triple.predicted.name: triple.predicted.actual for triple in simulated}
            return model.run(fed) if whole else Walk(model, fed, names).take(names)

        return Trial(run, [_primary_first(case, pair) for pair in targets])

    proof = trial(case.outputs, is_whole)
    early = None if first is None else case.layers.pairs.get(first.output)
    search = proof if early is None else trial([early], False)
    # A traced input is proof in itself, and outputs that agree can give none.
    if (first is not None and first.op == "Input") or all(pair.measure.matches for pair in case.outputs):
        proof = search
    feeding = Feeding(name, feeds[name].astype(np.float64), case.preprocessing, case.other_label)
    return misfed(feeding, search, proof)


def _ignores_input(case: Case, wrong: Sequence[Pair]) -> list[MismatchCause]:
    sides, unchanged = case.sides, [pair.name for pair in wrong] * case.repeats
    if isinstance(sides.secondary, Model) and sides.model is not None and sides.adapter is not None:
        # The same values in another order suit the model as well as the first did.
        rng = np.random.default_rng(0)
        feeds = {name: rng.permutation(values.ravel()).reshape(values.shape) for name, values in case.feeds.items()}
        try:
            again = sides.outputs(feeds, 0, 1)
        except CannotRun:
            return []
        unchanged = [
            pair.name
            for pair in wrong
            if np.array_equal(again.secondary.get(pair.name, ()), pair.actual)
            and not pair.between(pair.expected, again.primary[pair.name]).matches
        ]
    if not unchanged:
        return []
    message = f"the {case.other_label}'s {', '.join(map(repr, unchanged))} stays the same when the input changes"
    remedy = "Check that the input is set before each run, and that no weight or scale on the way is 0."
    return [MismatchCause("ignores-input", message, remedy, tuple(unchanged))]
