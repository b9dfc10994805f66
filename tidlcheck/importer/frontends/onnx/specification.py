"""Where a model breaks ONNX's specification in ways that shape inference does not see."""

from collections import Counter

from tidlcheck.analysis.shapes import contradicts
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import UNKNOWN, Graph, Node, TensorType, format_shape
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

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


def check_specification(context: ImportContext, findings: FindingCollector) -> None:
    uses = Counter(node.name for node in context.nodes if node.name)
    for node in context.nodes:
        count = uses.pop(node.name, 1)
        if count > 1:
            message = f"the model is invalid: {count} nodes have this name"
            findings.report("duplicate-node-name", "fails", node, message, "documented")
        if undefined := _undefined_operator(context.graph, node):
            findings.report("invalid-node", "fails", node, f"the model is invalid: {undefined}", "documented")
    _check_stored_shapes(context, findings)


def _check_stored_shapes(context: ImportContext, findings: FindingCollector) -> None:
    """Report the first stale shape only, since those behind it follow from it."""
    for node in context.nodes:
        # Releases of `onnx` disagree on the last window of a pool with `ceil_mode`.
        if node.attrs.get("ceil_mode"):
            continue
        for name in node.outputs:
            stored = context.graph.stored.get(name, UNKNOWN)
            true = context.inferred.types.get(name, UNKNOWN)
            if contradicts(stored, true):
                message = f"the file stores '{name}' as {_spell(stored)}, but it is {_spell(true)}"
                findings.report("stale-shapes", "fails", node, message, "documented")
                return


def _spell(tensor: TensorType) -> str:
    return f"{tensor.dtype} {format_shape(tensor.dims)}"


def _undefined_operator(graph: Graph, node: Node) -> str | None:
    if node.domain not in graph.opsets:
        return f"it is of the domain '{node.domain}', for which the file names no opset"
    if node.domain or ("", node.op) in graph.functions or node.op in _DEFINED_BY_RUNTIMES:
        return None
    if graph.opset <= _NEWEST_IN_ALL_SUPPORTED_ONNX and schema_for(node.op, "", graph.opset) is None:
        return f"ONNX has no operator {node.op} at opset {graph.opset}"
    return None
