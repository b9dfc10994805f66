"""Layer by layer: which tensors part, and which nodes make an error as opposed to passing one on.

The primary side is a model. Where a tensor differs, the model's node is run again on the other side's inputs to
it. If the results then agree, the node only passes the error on. This needs no more of the other side than its
tensors, so it serves for traces as it does for a second model.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import msgspec
import numpy as np

from tidlcheck.compare import Measure, Tolerance, closeness
from tidlcheck.compare.ties import Flips, count_flips, is_discontinuous
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Node, Site
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.reshaping import is_fixed_point
from tidlcheck.verification.results import LayerComparison, Role
from tidlcheck.verification.tensor_pair import Pair

WINDOW_TENSORS = 16
_WINDOW_BYTES = 2**25
_KEPT_PAIRS = 3

Take: TypeAlias = Callable[[Frame], Frame]
"""The other side's values for these tensors of the model, under the model's names."""
Form: TypeAlias = Callable[[str, Array, Array], Array]
"""Gives the other side's values of a tensor the form of the model's."""


@dataclass
class Layers:
    rows: dict[str, LayerComparison] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)
    """For each tensor, the nearest compared tensors and inputs on which it depends."""
    pairs: dict[str, Pair] = field(default_factory=dict)
    """For the first few nodes that make an error: both results on equal inputs."""
    flips: dict[str, Flips] = field(default_factory=dict)
    """For the steps such as ArgMax that amplify a tolerated error."""

    def with_role(self, *roles: Role) -> list[LayerComparison]:
        return [row for row in self.rows.values() if row.role in roles]

    def settle(self, outputs: Collection[str]) -> None:
        """Marks the differences that later nodes make up for, as when a converter has reused a name."""
        reaches = {name for name in outputs if name in self.rows and not self.rows[name].measure.matches}
        undone: set[str] = set()
        for name, row in reversed(self.rows.items()):
            if row.measure.matches:
                undone.update(self.sources[name] if row.own is None or not row.own.matches else ())
            elif name in reaches:
                reaches.update(self.sources[name])
            elif name in undone:
                undone.update(self.sources[name])
                self.rows[name] = msgspec.structs.replace(row, role="undone")


class LayerComparer:
    def __init__(self, model: Model, is_reference: bool, tolerance: Tolerance, indices: Collection[str]) -> None:
        self._model = model
        self._is_reference = is_reference
        self._tolerance = tolerance
        self._indices = indices

    def compare(self, names: Sequence[str], feeds: Mapping[str, Array], take: Take, form: Form) -> Layers:
        """Beside one window of tensors from each side, only those are held that a later node still reads."""
        model, found, common = self._model, Layers(), set(names)
        steps = {name: model.cutter.needed([name], common) for name in names}
        found.sources = {name: model.cutter.open_reads(steps[name]) for name in names}
        uses = Counter(source for sources in found.sources.values() for source in sources)
        held = {name: model.native(name, feeds[name]) for name in model.graph.inputs if name not in common}
        walk, guessed = Walk(model, feeds, names), set[str]()
        for window in self._windows(names):
            primary = walk.take(window)
            secondary = take(primary)
            for name in window:
                values, given = primary.pop(name), secondary.pop(name)
                formed, sources = form(name, given, values), found.sources[name]
                both = self._pair(name, values, formed)
                total = both.measure
                is_fed_wrong = any(not found.rows[s].measure.matches for s in sources if s in found.rows)
                own, pair = None, both
                needs_own = is_fed_wrong or not total.matches or self._tolerance.precision != "float"
                if needs_own and guessed.isdisjoint(sources) and (again := self._again(name, steps, sources, held)):
                    pair = self._pair(name, again[name], form(name, given, again[name]))
                    own = pair.measure
                role = _role(total, own, is_fed_wrong)
                found.rows[name] = self._row(name, steps[name], role, total, own)
                if role == "amplifies" and (flips := self._flips(both, sources, found.rows, held)):
                    found.flips[name] = flips
                if role == "makes" and len(found.pairs) < _KEPT_PAIRS:
                    found.pairs[name] = pair
                if not total.matches and is_fixed_point(given, values):
                    guessed.add(name)  # A scale that was fitted to wrong values is no ground for blaming a reader.
                if uses[name] and self._can_feed(name, values, formed):
                    held[name] = model.native(name, formed)
                uses.subtract(sources)
                for source in sources:
                    if not uses[source]:
                        held.pop(source, None)
        found.settle(model.graph.outputs)
        return found

    def _windows(self, names: Sequence[str]) -> Iterator[list[str]]:
        window: list[str] = []
        size = 0
        for name in names:
            window.append(name)
            size += self._model.types[name].nbytes or 0
            if len(window) == WINDOW_TENSORS or size >= _WINDOW_BYTES or name == names[-1]:
                yield window
                window, size = [], 0

    def _pair(self, name: str, primary: Array, secondary: Array) -> Pair:
        expected, actual = (primary, secondary) if self._is_reference else (secondary, primary)
        is_output = name in self._model.graph.output_set
        return Pair(name, expected, actual, self._tolerance, name in self._indices, is_output)

    def _flips(
        self, pair: Pair, sources: Sequence[str], rows: Mapping[str, LayerComparison], held: Frame
    ) -> Flips | None:
        """For a node that is right on equal inputs, and whose inputs are within the tolerance."""
        model = self._model
        step = model.graph.producers[pair.name]
        moved = [name for name in sources if name in rows and name in held and rows[name].measure.max_abs]
        if not moved or not is_discontinuous(Site(model.graph, step, model.types)):
            return None
        values = held[moved[0]]
        root_mean_square = float(np.sqrt(np.square(np.nan_to_num(values), dtype=np.float64).mean()))
        mean_error = root_mean_square * 10 ** (-closeness(rows[moved[0]].measure) / 20)
        return count_flips(step, pair.expected, pair.actual, values, mean_error)

    def _can_feed(self, name: str, primary: Array, secondary: Array) -> bool:
        """Behind NMS and its like, the sizes depend on the values."""
        return primary.shape == secondary.shape or (
            self._model.types[name].shape is None and primary.ndim == secondary.ndim
        )

    def _again(self, name: str, steps: Mapping[str, list[Node]], sources: list[str], held: Frame) -> Frame | None:
        if not steps[name] or not all(source in held for source in sources):
            return None
        try:
            return {name: self._model.real(name, self._model.run_nodes(steps[name], [name], held)[name])}
        except CannotRun:
            return None

    def _row(
        self, name: str, nodes: Sequence[Node], role: Role, total: Measure, own: Measure | None
    ) -> LayerComparison:
        depths = self._model.cutter.depths
        if not nodes:
            return LayerComparison(name, "Input", name, 0, role, total, own)
        merged = tuple(node.label for node in nodes[:-1] if node.output in depths)
        return LayerComparison(nodes[-1].label, nodes[-1].op, name, depths[name], role, total, own, merged)


def _role(total: Measure, own: Measure | None, is_fed_wrong: bool) -> Role:
    if total.matches:
        return "agrees"
    if own is None:
        return "differs" if is_fed_wrong else "makes"
    if not own.matches:
        return "makes"
    return "passes" if is_fed_wrong else "amplifies"


def compare_in_order(names: Sequence[str], pair_of: Callable[[str], Pair]) -> Layers:
    """Without a model, nothing but the order is known. One pair is held at a time."""
    found = Layers()
    for depth, name in enumerate(names):
        pair = pair_of(name)
        total = replace(pair, is_output=depth == len(names) - 1).measure
        found.rows[name] = LayerComparison(name, "", name, depth, "agrees" if total.matches else "differs", total)
        found.sources[name] = []
        if not total.matches and not found.pairs:
            found.pairs[name] = pair
    return found
