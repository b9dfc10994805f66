"""What older releases make of a batch above 1."""

import math

from tidlcheck.graph import UNKNOWN, format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

_IMAGE_RANK = 4


def check_batch(context: ImportContext, findings: FindingCollector) -> None:
    types = context.inferred.types
    for name in context.graph.inputs:
        shape = types.get(name, UNKNOWN).shape or ()
        if len(shape) == _IMAGE_RANK and shape[0] > 1:
            message = (
                f"the input '{name}' has a batch of {shape[0]}; behind the runtimes, this release gives one result"
            )
            findings.report_fault(faults.LOST_BATCH, None, message)
            _check_feature_maps(context, findings, shape[0])
            return


def _check_feature_maps(context: ImportContext, findings: FindingCollector, batch: int) -> None:
    if not faults.BATCH_OF_LARGE_MAPS.affects(context.profile):
        return
    shapes = [context.inferred.types.get(node.output, UNKNOWN).shape or () for node in context.nodes]
    largest = max(shapes, key=math.prod, default=())
    if math.prod(largest) > context.profile.release.limits.batched_values:
        message = (
            f"the batch is {batch}, with feature maps up to {format_shape(largest)}; "
            "one user's network compiler refused a batch of large feature maps"
        )
        findings.report_fault(faults.BATCH_OF_LARGE_MAPS, None, message)
