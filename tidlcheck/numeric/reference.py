"""A model's results on some inputs, to which other models are held."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
import numpy as np

from tidlcheck.graph import Graph, Types
from tidlcheck.numeric.compare import NOISE_FACTOR, Difference, compare, distance
from tidlcheck.numeric.feeds import Feeds, nudged, seeded_feeds
from tidlcheck.numeric.probes import cut_open, exposed, find_probes
from tidlcheck.numeric.runtime import CannotRun, Runner, loadable, open_session

_NOISE_RUNS = 3


class Reference:
    """Raises CannotRun. Without `samples`, the inputs are seeded."""

    def __init__(self, graph: Graph, types: Types, samples: Sequence[Feeds] | None = None) -> None:
        self._graph = loadable(graph)
        self._probes = find_probes(graph, types)
        session = open_session(exposed(self._graph, [probe.tensor for probe in self._probes]))
        if samples:
            self._runs = [(dict(feeds), session.run(feeds)) for feeds in samples]
        else:
            self._runs = _until_finite(session, seeded_feeds(graph, types))
        for feeds, results in self._runs:
            feeds.update((probe.feed, results[probe.tensor]) for probe in self._probes)

    @property
    def samples(self) -> int:
        return len(self._runs)

    def differences(self, candidate: Graph) -> list[Difference]:
        """The worst difference of each output, and of each tensor ahead of a step such as ArgMax."""
        probes = {name: probe for probe in self._probes if (name := probe.counterpart(candidate))}
        names = {name: name for name in self._graph.outputs} | {probe.tensor: name for name, probe in probes.items()}
        for probe in self._probes:
            if probe.is_random:
                names.pop(probe.tensor, None)
        session = open_session(cut_open(candidate, probes) if probes else candidate)
        found: dict[str, list[Difference]] = {name: [] for name in names}
        for index, (feeds, expected) in enumerate(self._runs):
            actual = session.run(feeds)
            for name, counterpart in names.items():
                difference = compare(name, expected[name], actual[counterpart])
                if not difference.matches and not difference.fault:
                    allowed = max(difference.tolerance, NOISE_FACTOR * self._noise[index][name])
                    difference = msgspec.structs.replace(difference, tolerance=allowed)
                found[name].append(difference)
        return [_worst(differences) for differences in found.values()]

    def change(self, candidate: Graph) -> float:
        """For a model that is meant to differ: the largest change of an output, as a share of its scale."""
        session = open_session(candidate)
        changes = [0.0]
        for feeds, expected in self._runs:
            for name, actual in session.run(feeds).items():
                distant = distance(expected[name], actual)
                is_sound = math.isfinite(distant) and np.isfinite(actual[np.isfinite(expected[name])]).all()
                changes.append(distant if is_sound else math.inf)
        return max(changes)

    def blank_outputs(self) -> list[str]:
        """The outputs that were NaN or infinite throughout, so that agreeing with them shows nothing."""
        return [
            name
            for name in self._graph.outputs
            if all(results[name].dtype.kind == "f" and results[name].size for _, results in self._runs)
            and not any(np.isfinite(results[name]).any() for _, results in self._runs)
        ]

    @cached_property
    def _noise(self) -> list[dict[str, float]]:
        """How far the reference's own results move when its inputs move in their last digits."""
        session = open_session(cut_open(self._graph, {probe.tensor: probe for probe in self._probes}))
        handed_over = {probe.feed for probe in self._probes}
        noise = []
        for feeds, expected in self._runs:
            inputs = {name: values for name, values in feeds.items() if name not in handed_over}
            moved = [session.run(feeds | nudged(inputs, seed)) for seed in range(_NOISE_RUNS)]
            shifts = {name: [distance(values, run[name]) for run in moved] for name, values in expected.items()}
            noise.append({name: max(filter(math.isfinite, found), default=0.0) for name, found in shifts.items()})
        return noise


def _until_finite(session: Runner, samples: Iterable[Feeds]) -> list[tuple[Feeds, Feeds]]:
    runs, errors = [], []
    for feeds in samples:
        try:
            results = session.run(feeds)
        except CannotRun as error:
            errors.append(error)
            continue
        runs.append((feeds, results))
        if all(np.isfinite(values).all() for values in results.values() if values.dtype.kind == "f"):
            break
    if not runs:
        raise errors[0]
    return runs


def _worst(differences: Sequence[Difference]) -> Difference:
    worst = max(differences, key=lambda difference: (not difference.matches, difference.error))
    return msgspec.structs.replace(worst, compared=sum(difference.compared for difference in differences))
