"""The planes as TIDL sizes them, which can be smaller than the model's, and the windows that then no longer fit."""

from collections.abc import Sequence

from tidlcheck.checks.registry import size
from tidlcheck.graph import Node, Shape
from tidlcheck.graph.tflite import CONVOLUTIONS, POOLS, nominal_plane, window
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext


def check_planes(context: ImportContext, findings: FindingCollector, nodes: Sequence[Node]) -> None:
    planes_in_tidl: dict[str, Shape] = {}
    for node in nodes:
        site = context.site(node)
        input_shape = site.shape() or ()
        output_shape = context.inferred.types[node.output].shape or ()
        if len(input_shape) != 4 or len(output_shape) != 4:
            continue
        input_plane, output_plane = input_shape[1:3], output_shape[1:3]
        plane = planes_in_tidl.get(node.input(0), input_plane)
        sliding = window(site) if node.op in CONVOLUTIONS + POOLS else None
        # The delegate has made a global pool of it by the model's sizes.
        is_global = node.op == "AVERAGE_POOL_2D" and sliding is not None and sliding.kernel == input_plane
        if sliding is None or (is_global and context.profile.is_osrt):
            planes_in_tidl[node.output] = plane if input_plane == output_plane else output_plane
        elif min(result := nominal_plane(site, sliding, plane)) > 0:
            planes_in_tidl[node.output] = result
        else:
            message = f"its input is {size(plane)} in TIDL, and its window of {size(sliding.extent)} leaves nothing"
            findings.report_fault(faults.EMPTY_TENSOR, node, message)
