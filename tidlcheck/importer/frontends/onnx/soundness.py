"""Is the model itself sound? Asked apart from what TIDL does with it."""

from collections import Counter

import numpy as np

from tidlcheck.analysis.shapes import contradicts
from tidlcheck.findings import finding
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import UNKNOWN, Node, TensorType, format_shape
from tidlcheck.importer.context import ImportContext

SCANNED_ELEMENTS = 65536
"""Larger weights are not scanned for NaN, so that the cost of `lint` follows the node count."""
_WITH_WEIGHTS = frozenset(
    {
        *("Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "PRelu"),
        *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    }
)
_FLOATS = ("float16", "float32", "float64")
_NEWEST_IN_ALL_SUPPORTED_ONNX = 19
_DEFINED_BY_RUNTIMES = frozenset(
    {
        "LayerNormalization",
        "SimplifiedLayerNormalization",
        "ImageScaler",
        "Crop",
        "Affine",
        "Scale",
        "ParametricSoftplus",
        "ScaledTanh",
        "DynamicSlice",
        "ThresholdedRelu",
        "MeanVarianceNormalization",
    }
)
"""In the standard domain, before or without becoming standard."""


def check_soundness(context: ImportContext) -> None:
    graph = context.graph

    def report(name: str, node: Node | None, message: str) -> None:
        context.findings.append(finding(name, "fails", node, message, "documented"))

    for node, fault in context.inferred.invalid.items():
        report("invalid-node", node, f"the model is invalid: {fault}")
    if not graph.was_sorted:
        report("unsorted-nodes", None, "the model is invalid: its nodes are not in topological order")
    uses = Counter(node.name for node in context.nodes if node.name)
    stale = False
    for node in context.nodes:
        if (count := uses.pop(node.name, 1)) > 1:
            report("duplicate-node-name", node, f"the model is invalid: {count} nodes have this name")
        if undefined := _undefined_operator(context, node):
            report("invalid-node", node, f"the model is invalid: {undefined}")
        if node.op in _WITH_WEIGHTS and (bad := bad_weights(context, node)):
            report("bad-weights", node, bad)
        for name in () if stale else node.outputs:
            stored, true = graph.stored.get(name, UNKNOWN), context.inferred.types.get(name, UNKNOWN)
            if contradicts(stored, true) and not _rounds_by_version(node):
                stale = True
                report("stale-shapes", node, f"the file stores '{name}' as {_spell(stored)}, but it is {_spell(true)}")


def _spell(tensor: TensorType) -> str:
    return f"{tensor.dtype} {format_shape(tensor.dims)}"


def _rounds_by_version(node: Node) -> bool:
    """Releases of `onnx` disagree on the last window of a pool with `ceil_mode`."""
    return bool(node.attrs.get("ceil_mode"))


def _undefined_operator(context: ImportContext, node: Node) -> str | None:
    graph = context.graph
    if node.domain not in graph.opsets:
        return f"it is of the domain '{node.domain}', for which the file names no opset"
    if node.domain or ("", node.op) in graph.functions or node.op in _DEFINED_BY_RUNTIMES:
        return None
    if graph.opset <= _NEWEST_IN_ALL_SUPPORTED_ONNX and schema_for(node.op, "", graph.opset) is None:
        return f"ONNX has no operator {node.op} at opset {graph.opset}"
    return None


def bad_weights(context: ImportContext, node: Node) -> str | None:
    for index, name in enumerate(node.inputs):
        weights = context.inferred.values.get(name)
        if weights is None or weights.file or weights.size > SCANNED_ELEMENTS or weights.dtype not in _FLOATS:
            continue
        values = weights.value()
        if not np.isfinite(values).all():
            return f"its parameter '{name}' holds {'NaN' if np.isnan(values).any() else 'infinity'}"
        if (node.op, index) == ("BatchNormalization", 4) and (values + node.attrs.get("epsilon", 1e-5) <= 0).any():
            return f"its variance '{name}' is negative"
    return None
