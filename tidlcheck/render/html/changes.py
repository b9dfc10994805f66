"""Which nodes of the original and of the fixed model each change of `fix` concerns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tidlcheck.fixes.driver.footprints import Footprint
from tidlcheck.fixes.driver.record import Change
from tidlcheck.fixes.result import FixResult
from tidlcheck.graph import Constant, Graph, Node
from tidlcheck.graph.model import once_per_graph

CUT_POSTPROCESSING = "cut-postprocessing"


@dataclass(frozen=True)
class ChangedNodes:
    """One change, with its nodes in both models."""

    change: Change
    before: tuple[Node, ...]
    after: tuple[Node, ...]


def changed_nodes(original: Graph, result: FixResult) -> Iterator[ChangedNodes]:
    fixed = result.graph
    for change in result.applied:
        footprint = _footprint(change, result)
        removed = tuple(node for node in original.nodes if node.label in footprint.removed)
        # A tensor that was computed, and is stored, changes its readers.
        folded = {node.output for node in removed if node.output in fixed.constants} - original.constants.keys()
        after = (node for node in fixed.nodes if node.output in footprint.added or not folded.isdisjoint(node.reads))
        yield ChangedNodes(change, removed, tuple(after))


def _footprint(change: Change, result: FixResult) -> Footprint:
    """The search records its own. The cut comes before it, and the work on accuracy after it."""
    if (footprint := result.footprints.get((change.name, change.safety))) is not None:
        return footprint
    if change.name == CUT_POSTPROCESSING and result.tail_graph is not None:
        return Footprint({node.label for node in result.tail_graph.nodes if node.output not in result.graph.producers})
    tuning = result.tuning
    # Steps of one kind, such as equalize and equalize-activations, are one change.
    if tuning is not None and any(step.name.startswith(change.name) for step in tuning.accuracy.steps):
        removed = {node.label for node in _with_other_weights(tuning.graph_before, result.graph)}
        return Footprint(removed, {node.output for node in _with_other_weights(result.graph, tuning.graph_before)})
    return Footprint(set(change.nodes))


def counterpart_of(node: Node, other: Graph) -> Node | None:
    """The node of the same operator that has its name, or else its output."""
    for candidate in (_nodes_by_label(other).get(node.label), other.producers.get(node.output)):
        if candidate is not None and candidate.op == node.op:
            return candidate
    return None


@once_per_graph
def _nodes_by_label(graph: Graph) -> dict[str, Node]:
    return {node.label: node for node in graph.nodes}


def _with_other_weights(graph: Graph, other: Graph) -> Iterator[Node]:
    """The nodes that the other graph lacks, or has with other constants."""
    for node in graph.nodes:
        counterpart = counterpart_of(node, other)
        if counterpart is None or len(counterpart.reads) != len(node.reads):
            yield node
            continue
        pairs = zip(node.reads, counterpart.reads, strict=True)
        if not all(
            _are_equal(graph.constants.get(name), other.constants.get(other_name)) for name, other_name in pairs
        ):
            yield node


def _are_equal(constant: Constant | None, other: Constant | None) -> bool:
    if constant is None or other is None or constant is other:
        return constant is other
    return np.array_equal(constant.value(), other.value())
