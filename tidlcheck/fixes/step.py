"""What a step of the tidying is. Unlike a rewrite, it needs no finding."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from tidlcheck.findings import Safety
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import AnyBuild, Build
from tidlcheck.graph import Graph, Node


class Rebuilt(msgspec.Struct, frozen=True):
    """A change of the whole graph, with the labels of the nodes or tensors concerned."""

    graph: Graph
    nodes: Sequence[str] = ()
    detail: str = ""


Proposals: TypeAlias = list[tuple[Node, Build]]
"""Edits that stand or fall one by one, each with its anchor."""
StepFunction: TypeAlias = Callable[[Graph, AnalysisCache], Rebuilt | Sequence[tuple[Node, AnyBuild]] | None]
"""Gives nothing when there is nothing to do, and raises Declined when it cannot be done."""


class Step(msgspec.Struct, frozen=True):
    """A part of the tidying: it is run on every model, and leaves alone one that does not need it."""

    name: str
    summary: str
    safety: Safety
    work: StepFunction


def step(name: str, safety: Safety = "exact") -> Callable[[StepFunction], Step]:
    """Declare a step. The first line of the function's docstring is its summary in reports."""
    return lambda work: Step(name, (work.__doc__ or name).strip().splitlines()[0], safety, work)
