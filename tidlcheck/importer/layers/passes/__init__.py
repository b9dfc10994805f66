"""The steps of the importer, a module for each subject.

A step whose place among the merges matters has a line in `pipeline.PASSES`. One that only reads the finished layers
is marked `@final_check`, and needs no line anywhere.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tidlcheck.graph import Format
from tidlcheck.importer.layers.network import Network

PassFunction: TypeAlias = Callable[[Network], None]


class Pass(NamedTuple):
    """One step of the importer. It changes the layers as TIDL does, reports what that gets wrong, or both."""

    run: PassFunction
    formats: tuple[Format, ...]
    """Those whose models can set it off."""


FINAL_CHECKS: list[Pass] = []


def final_check(*formats: Format) -> Callable[[PassFunction], PassFunction]:
    """Have a function run after all the merges, on models of these formats. It must not change the layers."""
    if not formats:
        raise ValueError("a final check names the formats that it holds for")

    def register(function: PassFunction) -> PassFunction:
        FINAL_CHECKS.append(Pass(function, formats))
        return function

    return register
