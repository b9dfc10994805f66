"""The planes as TIDL sizes them, which can be smaller than the model's, and the windows that then no longer fit."""

from collections.abc import Sequence

from tidlcheck.checks.registry import size
from tidlcheck.graph import Node, Shape
from tidlcheck.graph.tflite import CONVOLUTIONS, POOLS, nominal_plane, window
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext


def check_planes(context: ImportContext, nodes: Sequence[Node]) -> None:
    planes: dict[str, Shape] = {}
    for node in nodes:
        site = context.site(node)
        given, result = site.shape() or (), context.inferred.types[node.output].shape or ()
        if len(given) != 4 or len(result) != 4:
            continue
        plane = planes.get(node.input(0), given[1:3])
        seen = window(site) if node.op in CONVOLUTIONS + POOLS else None
        # The delegate has made a global pool of it by the model's sizes.
        is_global = node.op == "AVERAGE_POOL_2D" and seen is not None and seen.kernel == given[1:3]
        if seen is None or (is_global and context.profile.is_osrt):
            planes[node.output] = plane if given[1:3] == result[1:3] else result[1:3]
        elif min(made := nominal_plane(site, seen, plane)) > 0:
            planes[node.output] = made
        else:
            message = f"its input is {size(plane)} in TIDL, and its window of {size(seen.extent)} leaves nothing"
            context.report_fault(faults.EMPTY_TENSOR, node, message)
