"""Nodes that TIDL takes for one of its operators, and that do not have that operator's form.

TIDL goes by an operator's name alone, and its rules take a node for a valid one of ONNX's. Reading a model establishes
that for standard nodes. It does not for a node of another domain, for a call of a local function, or at an opset where
the installed `onnx` has no definition. Those may be sound as they are, but nothing says what TIDL makes of them.
"""

import dataclasses
from collections.abc import Callable
from functools import cache, partial

import onnx

from tidlcheck.analysis.inference import Inferrer, InvalidNode
from tidlcheck.formats.onnx.nodes import node_from_proto, node_to_proto, schema_for
from tidlcheck.formats.onnx.validate import malformed_attribute
from tidlcheck.graph import Graph, Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

_NEWEST_OPSET = onnx.defs.onnx_opset_version()


def report_unreadable_nodes(context: ImportContext, findings: FindingCollector) -> set[Node]:
    unreadable = set()
    # One for each opset, so that equal nodes are inferred once.
    inferrer_at = cache(partial(_standard_inferrer, context.graph))
    for node in context.nodes:
        if node.op == "Gemm" and not node.domain and context.site(node).rank() not in (None, 2):
            message = "its first operand is no matrix, as opset 29 allows; nothing says what TIDL does then"
            findings.report("not-judged", "unknown", node, message, "inferred")
            unreadable.add(node)
            continue
        if _is_validated(context.graph, node) or context.operator(node) is None:
            continue
        if flaw := _flaw_as_standard_node(context, node, inferrer_at):
            message = f"TIDL takes it for ONNX's {node.op}, and nothing says what it does then, since {flaw}"
            findings.report("not-judged", "unknown", node, message, "inferred")
            unreadable.add(node)
    return unreadable


def _is_validated(graph: Graph, node: Node) -> bool:
    if node.domain or ("", node.op) in graph.functions or graph.opset > _NEWEST_OPSET:
        return False
    return schema_for(node.op, "", graph.opset) is not None


def _standard_inferrer(graph: Graph, opset: int) -> Inferrer:
    return Inferrer(dataclasses.replace(graph, opsets={"": opset}, functions={}))


def _flaw_as_standard_node(context: ImportContext, node: Node, inferrer_at: Callable[[int], Inferrer]) -> str | None:
    """What would make the node invalid as the standard operator of its name."""
    opset = min(context.graph.opset, _NEWEST_OPSET)
    if schema_for(node.op, "", opset) is None:
        opset = _NEWEST_OPSET
    schema = schema_for(node.op, "", opset)
    if schema is None:
        return None if node.input(0) else "it has no input"

    proto = node_to_proto(node)
    proto.domain = ""
    if malformed := malformed_attribute(proto, opset):
        return f"it has {malformed}"
    try:
        inferrer_at(opset).outputs(node_from_proto(proto), context.inferred.types, context.inferred.values)
    except InvalidNode as invalid:
        return str(invalid)
    return None
