"""The stand-alone flow: one network, parsed backwards from the outputs, which any refusal sinks."""

from collections import deque

from tidlcheck.checks.registry import effective_rank
from tidlcheck.findings import finding
from tidlcheck.graph import Node, format_shape
from tidlcheck.importer.compilation import compile_network
from tidlcheck.importer.decision import unsupported
from tidlcheck.importer.pads import report_missing_coefficients
from tidlcheck.importer.subject import Subject


def run_standalone(subject: Subject) -> tuple[list[list[Node]], list[Node]]:
    """The network, and the nodes that the importer refuses."""
    parsed = _parsing_order(subject)
    refused = {node for node in reversed(parsed) if node not in subject.shuffled and _refuse(subject, node)}
    accepted = [node for node in parsed if node not in refused]
    first_late = len(subject.findings)
    compile_network(subject, accepted)
    graph = subject.graph
    for name in graph.outputs:
        if name in graph.constants:
            message = f"the output '{name}' is a constant, which the importer takes for an input without a shape"
            subject.report_fault("constant-node", "fails", graph.producers.get(name), message)
    late = subject.findings[first_late:]
    refused.update(
        graph.producers[found.output]
        for found in late
        if found.output and found.effect == "fails" and (found.code.startswith("O") or found.name == "leftover-pad")
    )
    unknown = (node for node in subject.nodes if node in refused and (node.op == "Pad" or not subject.operator(node)))
    report_missing_coefficients(subject, unknown)
    kept = set(accepted) - refused
    network = [node for node in subject.nodes if node in kept]
    return [network] if network else [], [node for node in subject.nodes if node in refused]


def _parsing_order(subject: Subject) -> list[Node]:
    graph, one_tensor = subject.graph, subject.profile.release.limits.one_tensor_operators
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


def _refuse(subject: Subject, node: Node) -> bool:
    limits = subject.profile.release.limits
    reasons = [rule.report("fails", node, seen) for rule, seen in subject.broken_rules(node, "crash", "parser")]
    if subject.operator(node) is None:
        reasons = [unsupported(subject, node, "fails")]
    elif not reasons and effective_rank(dims := subject.site(node).shape() or ()) > limits.rank:
        message = f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {limits.rank}"
        reasons = [finding("rank-limit", "fails", node, message, limits.evidence)]
    subject.findings += reasons
    return bool(reasons)
