"""The stand-alone flow: one network, parsed backwards from the outputs, whose import fails on any refused node."""

from collections import deque
from collections.abc import Sequence

from tidlcheck.findings import Finding
from tidlcheck.graph import Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.decision import unsupported
from tidlcheck.importer.frontends.refusals import rank_refusal
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.layers.passes.unsupported_pads import report_missing_coefficients
from tidlcheck.importer.layers.pipeline import compile_network
from tidlcheck.importer.prediction import Offload


def run_standalone(context: ImportContext, findings: FindingCollector) -> Offload:
    graph = context.graph
    parsed = _parsing_order(context)
    refused: set[Node] = set()
    for node in reversed(parsed):
        if node not in context.shuffled and (refusals := _refusals(context, node)):
            refused.add(node)
            findings.add(*refusals)

    accepted = [node for node in parsed if node not in refused]
    network, refused_late = _compile(context, findings, accepted)
    refused |= refused_late
    for name in graph.outputs:
        if name in graph.constants:
            message = f"the output '{name}' is a constant, which the importer takes for an input without a shape"
            findings.report_fault(faults.CONSTANT_NODE, graph.producers.get(name), message)

    in_order = [node for node in context.nodes if node in refused]
    without_layer = [node for node in in_order if node.op == "Pad" or not context.operator(node)]
    report_missing_coefficients(context, findings, without_layer)
    kept = set(accepted) - refused
    return Offload.of_one_network([node for node in context.nodes if node in kept], in_order, [network])


def _compile(context: ImportContext, findings: FindingCollector, nodes: Sequence[Node]) -> tuple[Network, set[Node]]:
    """The merged network, and the nodes that the final check refuses for their own form."""
    of_the_compilation = FindingCollector(context.profile)
    network = compile_network(context, of_the_compilation, nodes)
    late = of_the_compilation.result()
    findings.add(*late)
    return network, {context.graph.producers[each.output] for each in late if each.output and _is_refusal(each)}


def _is_refusal(late: Finding) -> bool:
    return late.effect == "fails" and (late.group == "operator" or late.name == "leftover-pad")


def _parsing_order(context: ImportContext) -> list[Node]:
    """Breadth-first from the outputs, through the inputs that the parser takes for data."""
    graph = context.graph
    one_tensor_operators = context.profile.release.limits.one_tensor_operators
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
        elif node.op in one_tensor_operators:
            queue.extend(node.reads[:1])
        else:
            queue.extend(node.reads)
    return list(order)


def _refusals(context: ImportContext, node: Node) -> list[Finding]:
    if context.operator(node) is None:
        return [unsupported(context, node)]
    if broken := list(context.broken_rules(node, "crash", "parser")):
        return [rule.report("fails", node, message) for rule, message in broken]
    refusal = rank_refusal(context, node, context.site(node).shape() or (), drops_leading_ones=True)
    return [refusal] if refusal else []
