"""Is the model itself sound? Asked apart from what TIDL does with it."""

from collections.abc import Container

import numpy as np

from tidlcheck.graph import Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

SCANNED_ELEMENTS = 65536
"""Larger weights are not scanned for NaN, so that the cost of `lint` follows the node count."""
_FLOATS = ("float16", "float32", "float64")
_VARIANCE_INPUT = 4


def check_soundness(
    context: ImportContext, findings: FindingCollector, ops_with_weights: Container[str], *, must_be_sorted: bool
) -> None:
    """Report invalid nodes, nodes out of order in a format that prescribes one, and weights that are not numbers."""
    for node, reason in context.inferred.invalid.items():
        findings.report("invalid-node", "fails", node, f"the model is invalid: {reason}", "documented")
    if must_be_sorted and not context.graph.was_sorted:
        message = "the model is invalid: its nodes are not in topological order"
        findings.report("unsorted-nodes", "fails", None, message, "documented")
    for node in context.nodes:
        if node.op in ops_with_weights and (flaw := _bad_weights(context, node)):
            findings.report("bad-weights", "fails", node, flaw, "documented")


def _bad_weights(context: ImportContext, node: Node) -> str | None:
    for index, name in enumerate(node.inputs):
        weights = context.inferred.values.get(name)
        if weights is None or weights.file or weights.size > SCANNED_ELEMENTS or weights.dtype not in _FLOATS:
            continue
        values = weights.value()
        if not np.isfinite(values).all():
            flaw = "NaN" if np.isnan(values).any() else "infinity"
            return f"its parameter '{name}' holds {flaw}"
        is_variance = node.op == "BatchNormalization" and not node.domain and index == _VARIANCE_INPUT
        if is_variance and (values + node.attrs.get("epsilon", 1e-5) <= 0).any():
            return f"its variance '{name}' is negative"
    return None
