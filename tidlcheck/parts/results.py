"""What `extract` and `bisect` return."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tidlcheck.formats.output import write_bytes
from tidlcheck.graph import UNKNOWN, Format, Graph, TensorType
from tidlcheck.parts.command import Failure


@dataclass(frozen=True)
class Part:
    """A piece of a model that is a model itself."""

    data: bytes = field(repr=False)
    """The bytes of its file."""
    format: Format
    nodes: tuple[tuple[str, str], ...]
    """Each node's operator, and its name in the original."""
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    renamed: Mapping[str, str]
    """If it was scrubbed: the new name of each of the original's tensors. This is not in the file."""
    notes: tuple[str, ...]
    protected: frozenset[str] = field(repr=False)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the whole file or nothing: never over the original, and over a user's file only with `force`."""
        write_bytes(Path(path), self.data, self.protected, force=force)


def described(part: Graph, data: bytes, notes: list[str], protected: frozenset[str], names: Mapping[str, str]) -> Part:
    inputs, outputs = (
        {names.get(n, n): part.stored.get(n, UNKNOWN) for n in side} for side in (part.inputs, part.outputs)
    )
    nodes = tuple((node.op, node.label) for node in part.nodes)
    return Part(data, part.format, nodes, inputs, outputs, names, tuple(notes), protected)


@dataclass(frozen=True)
class BisectStep:
    """One run of the user's command, as `bisect` reports it to `progress`."""

    run: int
    nodes: int
    fails: bool
    smallest: int
    """The nodes of the smallest part that has failed so far."""
    failure: Failure


@dataclass(frozen=True)
class Bisection:
    """The smallest part that `bisect` found, and how the command fails on it."""

    part: Part
    failure: Failure
    original_nodes: int
    runs: int
    """Of the command, with those before a resumption."""
    finished: bool
    """False if `max_runs` ended the search."""
