"""Which step or rewrite cures a finding."""

from functools import cached_property
from typing import Literal, TypeAlias

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.analysis.shapes import SHAPE_ARITHMETIC_BYTES
from tidlcheck.edit.base import DynamicShape, Edit
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.catalogue import Catalogue
from tidlcheck.fixes.exactness import throwaway_builder
from tidlcheck.fixes.limits import has_reference_tables
from tidlcheck.fixes.rewrite import Declined, Inexact, Match
from tidlcheck.graph import UNKNOWN, Graph, Node
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

Doubt: TypeAlias = Literal["form", "context"]
"""Whether the target takes a rewrite's result hangs on its form alone, or also on the nodes around it."""

# A deny list is the user's wish, and nothing mends a broken model.
_NEVER_CURED = frozenset({"denied-node", "invalid-node", "bad-weights"})
_INDEX_TYPES = ("int32", "int64")
_LONGEST_BYPASS = 3
_WITH_POLES = frozenset({"Div", "Log", "Pow"})
"""In fixed point an input of these can round to 0, and make the result infinite."""
_NEVER_WITH_POLES = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "GRU", "LSTM", "RNN"})
"""Their edits are large, so none is built just to look."""


class CureFinder:
    """Names the cure of each finding of one model. A format's subclass adds what its tidying cures."""

    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._planned: set[str] = set()
        """The rewrites that have been named as cures. Any other cure is a step, and needs no rewrite imported."""
        self._graph = graph
        self._prediction = prediction
        self._types = prediction.types
        self._profile = profile
        self._with_poles: dict[tuple[str, str], bool] = {}

    def cure(self, found: Finding) -> tuple[str, Safety] | None:
        if found.name in _NEVER_CURED:
            return None
        node = self._graph.producers.get(found.output or "")
        if step := self._of_the_graph(found):
            return step, "exact"
        if node is not None:
            if step := self._of_the_node(found, node):
                return step, "exact"
            if rewrite := self._rewrite(found, node):
                return rewrite
            if found.effect in ("partial", "fails") and (name := self._bypassed_by(node)):
                return name, "exact"
        return self._last_resort(found, node)

    def _bypassed_by(self, node: Node) -> str | None:
        """The rewrite of a consumer that does without these indices or this mask, such as a Tile of them."""
        if self._types.get(node.output, UNKNOWN).dtype not in (*_INDEX_TYPES, "bool"):
            return None
        chain = [node.output]
        while len(chain) <= _LONGEST_BYPASS and (consumer := self._graph.sole_reader(chain[-1])) is not None:
            for refusal in self._refusals.get(consumer.output, ()):
                cure = self._rewrite(refusal, consumer)
                if cure is not None and cure[1] == "exact":
                    edit = self._edit(cure[0], refusal, consumer)
                    if edit is None:
                        return None
                    read = {*edit.aliases.values(), *(name for added in edit.added for name in added.reads)}
                    return cure[0] if read.isdisjoint(chain) else None
            chain.append(consumer.output)
        return None

    @cached_property
    def _refusals(self) -> dict[str | None, list[Finding]]:
        """By the node's first output."""
        refusals: dict[str | None, list[Finding]] = {}
        for found in self._prediction.findings:
            if found.effect in ("partial", "fails"):
                refusals.setdefault(found.output, []).append(found)
        return refusals

    def obstacle(self, found: Finding) -> str | None:
        """For a finding without a cure, a sentence on what is in the way, where that lies at another node."""
        return None

    def _of_the_graph(self, found: Finding) -> str | None:
        return "pin-shapes" if found.name == "dynamic-input" else None

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        return None if node in self._live else "remove-dead-nodes"

    def _last_resort(self, found: Finding, node: Node | None) -> tuple[str, Safety] | None:
        return None

    def _rewrite(self, found: Finding, node: Node) -> tuple[str, Safety] | None:
        """The first rewrite that would be applied. One that raises has a bug, which is not hidden here."""
        if found.effect == "note":
            return None
        if found.name == "rank-limit" and self._profile.is_osrt and self._is_at_a_border_of_high_rank(node):
            return None
        match = Match(self._graph, node, self._types, found, self._profile)
        inexact: tuple[str, Safety] | None = None
        for entry in self._catalogue.answering(found):
            try:
                entry.plan(match)
            except Inexact:
                inexact = inexact or (entry.name, "unsafe")
            except Declined:
                continue
            else:
                self._planned.add(entry.name)
                return entry.name, entry.safety
        return inexact

    def doubt(self, found: Finding, cure: str) -> Doubt | None:
        """Why `fix` may take this cure back once it has seen the result, so that only a trial can tell."""
        if cure not in self._planned or not any(entry.name == cure for entry in self._catalogue.answering(found)):
            return None
        node = self._graph.producers[found.output or ""]
        if found.effect == "partial" and (self._handles_indices(node) or self._writes_poles(cure, found, node)):
            return "context"
        # Rewrites aim at the reference release, and TIDL's parser of frozen graphs takes very little.
        if not self._has_reference_tables or self._graph.format == "tensorflow" or found.name == "unknown-shape":
            return "form"
        return None

    def _handles_indices(self, node: Node) -> bool:
        """Whether indices may cross a subgraph's border here, which TIDL gets right only for some layers."""
        inputs = (name for name in node.reads if name in self._graph.inputs)
        return node.op == "TopK" or any(self._types.get(name, UNKNOWN).dtype in _INDEX_TYPES for name in inputs)

    def _writes_poles(self, cure: str, found: Finding, node: Node) -> bool:
        kind = (cure, node.op)
        if kind not in self._with_poles:
            edit = None if node.op in _NEVER_WITH_POLES else self._edit(cure, found, node)
            self._with_poles[kind] = edit is not None and any(added.op in _WITH_POLES for added in edit.added)
        return self._with_poles[kind]

    def _edit(self, rewrite: str, found: Finding, node: Node) -> Edit | None:
        """What the rewrite would do at the node. None where finding out would read weights."""
        match = Match(self._graph, node, self._types, found, self._profile)
        constants = filter(None, map(match.constant, range(len(node.inputs))))
        if any(value.nbytes > SHAPE_ARITHMETIC_BYTES for value in constants):
            return None
        entry = next(entry for entry in self._catalogue.answering(found) if entry.name == rewrite)
        builder = throwaway_builder(match)
        try:
            entry.plan(match)(builder)
        except (Declined, DynamicShape, InvalidNode):
            return None
        return builder.edit

    @cached_property
    def _has_reference_tables(self) -> bool:
        return has_reference_tables(self._profile)

    def _is_at_a_border_of_high_rank(self, node: Node) -> bool:
        """The model's inputs and outputs keep their shapes, so some node is left that has to read or make one."""
        border = (name for name in node.reads + node.outputs if name in (*self._graph.inputs, *self._graph.outputs))
        ranks = (len(self._types.get(name, UNKNOWN).dims or ()) for name in border)
        return max(ranks, default=0) > self._profile.release.limits.rank

    @cached_property
    def _live(self) -> frozenset[Node]:
        return frozenset(self._graph.live_nodes)
