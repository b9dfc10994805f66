"""The stand-alone flow: one network, parsed backwards from the outputs, which any refusal sinks."""

from collections import deque

from tidlcheck.checks.registry import effective_rank
from tidlcheck.findings import finding
from tidlcheck.graph import Node, format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.decision import unsupported
from tidlcheck.importer.layers.passes.unsupported_pads import report_missing_coefficients
from tidlcheck.importer.layers.pipeline import compile_network


def run_standalone(context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
    """The network, and the nodes that the importer refuses."""
    parsed = _parsing_order(context)
    refused = {node for node in reversed(parsed) if node not in context.shuffled and _refuse(context, node)}
    accepted = [node for node in parsed if node not in refused]
    first_late = len(context.findings)
    compile_network(context, accepted)
    graph = context.graph
    for name in graph.outputs:
        if name in graph.constants:
            message = f"the output '{name}' is a constant, which the importer takes for an input without a shape"
            context.report_fault(faults.CONSTANT_NODE, graph.producers.get(name), message)
    late = context.findings[first_late:]
    refused.update(
        graph.producers[found.output]
        for found in late
        if found.output and found.effect == "fails" and (found.group == "operator" or found.name == "leftover-pad")
    )
    unknown = (node for node in context.nodes if node in refused and (node.op == "Pad" or not context.operator(node)))
    report_missing_coefficients(context, unknown)
    kept = set(accepted) - refused
    network = [node for node in context.nodes if node in kept]
    return [network] if network else [], [node for node in context.nodes if node in refused]


def _parsing_order(context: ImportContext) -> list[Node]:
    graph, one_tensor = context.graph, context.profile.release.limits.one_tensor_operators
    order: dict[Node, None] = {}
    queue = deque(graph.outputs)
    while queue:
        name = queue.popleft()
        node = graph.producers.get(name)
        if node is None or node in order or (node.op == "Constant" and name in graph.constants):
            continue
        order[node] = None
        if node.op == "Pow":
            queue.extend([name for name in node.reads if name not in graph.constants][:1])
        else:
            queue.extend(node.reads[:1] if node.op in one_tensor else node.reads)
    return list(order)


def _refuse(context: ImportContext, node: Node) -> bool:
    limits = context.profile.release.limits
    reasons = [rule.report("fails", node, seen) for rule, seen in context.broken_rules(node, "crash", "parser")]
    if context.operator(node) is None:
        reasons = [unsupported(context, node, "fails")]
    elif not reasons and effective_rank(dims := context.site(node).shape() or ()) > limits.rank:
        message = f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {limits.rank}"
        reasons = [finding("rank-limit", "fails", node, message, limits.evidence)]
    context.findings += reasons
    return bool(reasons)
