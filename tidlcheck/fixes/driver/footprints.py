"""Which nodes each step and rewrite took out and put in, so that a page can mark them in both models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from tidlcheck.edit.base import Edit
from tidlcheck.findings import Safety
from tidlcheck.fixes.driver.record import AppliedFix, FixStage
from tidlcheck.graph import Graph


@dataclass
class Footprint:
    """The nodes of one step or rewrite, by their outputs. Some may be in neither the first graph nor the last."""

    removed: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    """With what later fixes made of them."""


Footprints: TypeAlias = dict[tuple[str, Safety], Footprint]
"""By the name and safety of a `Change`."""


def footprints_of(stages: Iterable[FixStage]) -> Footprints:
    """Unlike the stages, these keep no graph and no weights alive."""
    footprints: Footprints = {}
    for stage in stages:
        for fix in stage.fixes:
            if fix.edit is None:
                latest = _of_whole_graph(fix, stage)
            else:
                latest = _of_edit(fix.edit)
                for earlier in footprints.values():
                    if not earlier.added.isdisjoint(latest.removed):
                        earlier.added |= latest.added
            total = footprints.setdefault((fix.name, fix.safety), Footprint())
            total.removed |= latest.removed
            total.added |= latest.added
    return footprints


def _of_edit(edit: Edit) -> Footprint:
    added = {name for node in edit.added for name in node.outputs if name}
    # A new node takes over the name of the tensor that it stands for.
    added |= {old for old, source in edit.aliases.items() if source in added}
    return Footprint({node.output for node in edit.removed}, added)


def _of_whole_graph(fix: AppliedFix, stage: FixStage) -> Footprint:
    named = set(fix.nodes)
    return Footprint(
        set(_differing(stage.before, stage.after, named)), set(_differing(stage.after, stage.before, named))
    )


def _differing(graph: Graph, other: Graph, named: set[str]) -> Iterator[str]:
    """The nodes that a step names, and those that the other graph lacks."""
    for node in graph.nodes:
        counterpart = other.producers.get(node.output)
        if counterpart is None or counterpart.op != node.op or node.label in named or counterpart.label in named:
            yield node.output
