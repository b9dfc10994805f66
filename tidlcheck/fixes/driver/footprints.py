"""Which nodes each step and rewrite took out and put in, so that a page can mark them in both models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tidlcheck.edit.base import Edit
from tidlcheck.findings import Safety
from tidlcheck.fixes.driver.record import AppliedFix, FixStage
from tidlcheck.graph import Graph, Node


@dataclass
class Footprint:
    """The nodes of one step or rewrite. Some may be in neither the first graph nor the last."""

    removed: set[str] = field(default_factory=set)
    """By their labels, as a fix may pass a node's output on to another. With the originals that they stem from."""
    added: set[str] = field(default_factory=set)
    """By their outputs, with what later fixes made of them."""


Footprints: TypeAlias = dict[tuple[str, Safety], Footprint]
"""By the name and safety of a `Change`."""


def footprints_of(stages: Sequence[FixStage]) -> Footprints:
    """Unlike the stages, these keep no graph and no weights alive."""
    footprints: Footprints = {}
    originals = {node.label for node in stages[0].before.nodes} if stages else set()
    origins: dict[str, str] = {}  # For the output of each added node, the label of the original that it stems from.
    for stage in stages:
        counted = {node for fix in stage.fixes if fix.edit is not None for node in fix.edit.removed}
        for fix in stage.fixes:
            if fix.edit is None:
                latest = _of_whole_graph(fix, stage)
            else:
                latest = _of_edit(fix.edit)
                latest.removed.update(node.label for node in _orphans(fix.edit, stage, counted))
                origin = fix.edit.anchor.label
                if origin not in originals:
                    origin = origins.get(fix.edit.anchor.output, origin)
                origins.update(dict.fromkeys(latest.added, origin))
                latest.removed.add(origin)
                replaced = [node.output for node in fix.edit.removed]
                for earlier in footprints.values():
                    if not earlier.added.isdisjoint(replaced):
                        earlier.added |= latest.added
            total = footprints.setdefault((fix.name, fix.safety), Footprint())
            total.removed |= latest.removed
            total.added |= latest.added
    return footprints


def _of_edit(edit: Edit) -> Footprint:
    added = {name for node in edit.added for name in node.outputs if name}
    # A new node takes over the name of the tensor that it stands for.
    added |= {old for old, source in edit.aliases.items() if source in added}
    return Footprint({node.label for node in edit.removed}, added)


def _orphans(edit: Edit, stage: FixStage, counted: set[Node]) -> Iterator[Node]:
    """The nodes that went with the removed ones, as nothing else read them. Each is added to `counted`."""
    pending = [name for node in edit.removed for name in node.reads]
    while pending:
        producer = stage.before.producers.get(pending.pop())
        if producer is not None and producer not in counted and producer.output not in stage.after.producers:
            counted.add(producer)
            pending += producer.reads
            yield producer


def _of_whole_graph(fix: AppliedFix, stage: FixStage) -> Footprint:
    named = set(fix.nodes)
    removed = {node.label for node in _differing(stage.before, stage.after, named)}
    added = {node.output for node in _differing(stage.after, stage.before, named)}
    return Footprint(removed, added)


def _differing(graph: Graph, other: Graph, named: set[str]) -> Iterator[Node]:
    """The nodes that a step names, and those that the other graph lacks."""
    for node in graph.nodes:
        counterpart = other.producers.get(node.output)
        if counterpart is None or counterpart.op != node.op or node.label in named or counterpart.label in named:
            yield node
