"""The walk back from the outputs, which are all the nodes that nothing reads, and each node's rules."""

from tidlcheck.findings import finding
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.tensorflow.merges import as_merged, check_merges
from tidlcheck.importer.layers.pipeline import EFFECTS


def parse(context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
    """The network, and the nodes that the importer bypasses or refuses."""
    reached = _reached(context)
    refused = {node for node in context.nodes if node in reached and _refuse(context, node)}
    network = [node for node in context.nodes if node in reached and node not in refused]
    for node in network:
        for stage, effect in EFFECTS.items():
            for rule, seen in context.broken_rules(node, stage) if stage != "late" else ():
                context.report_rule(node, rule, seen, effect)
    check_merges(context, network)
    if len(layers := [node for node in network if node.op != "Identity"]) > (
        most := context.profile.release.limits.layers
    ):
        message = f"it has {len(layers)} nodes, which may merge to more than the limit of {most} layers"
        context.findings.append(finding("size-limit", "unknown", None, message, "inferred"))
    return [network] if network else [], [node for node in context.nodes if node in refused]


def _data_inputs(node: Node) -> tuple[str, ...]:
    return node.inputs if node.op == "Add" else node.inputs[:-1] if node.op == "ConcatV2" else node.inputs[:1]


def _reached(context: ImportContext) -> set[Node]:
    """The importer follows only the first input of a node that it refuses; all are followed here, to name all."""
    graph = context.graph
    read = {name for node in graph.nodes for name in node.inputs}
    pending = [node for node in graph.nodes if read.isdisjoint(node.outputs)]
    pending += [graph.producers[name] for name in graph.outputs if name in graph.producers]
    reached: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            is_sized = context.operator(node) is not None and node.op.startswith(("Resize", "Mean"))
            names = node.inputs[:1] if is_sized else node.inputs
            pending += [graph.producers[n] for n in names if n in graph.producers and n not in graph.constants]
    return reached


def _refuse(context: ImportContext, node: Node) -> bool:
    graph, limits = context.graph, context.profile.release.limits
    if context.operator(node) is None:
        message = (
            f"TIDL's TensorFlow reader does not know {node.op}: it bypasses the node, and goes on with a broken graph"
        )
        context.report_fault(faults.BYPASSED_OPERATOR, node, message)
        return True
    broken = [*context.broken_rules(node, "crash", "parser"), *context.broken_rules(as_merged(context, node), "late")]
    reasons = [rule.report("fails", node, seen) for rule, seen in broken]
    if not reasons and (fault := _unreadable_operand(graph, node)):
        context.report_fault(faults.CONSTANT_OPERAND, node, fault)
        return True
    longest = max(len(name.encode()) for name in (node.output, *_data_inputs(node)))
    if longest > limits.name_bytes:
        message = f"its name or an input's has {longest} bytes; the limit is {limits.name_bytes}"
        reasons.append(finding("unsafe-name", "fails", node, message, "measured"))
    if any(map(graph.readers, node.outputs[1:])):
        reasons.append(finding("operand-count", "fails", node, "TIDL makes only its first output", "source"))
    context.findings += reasons
    return bool(reasons)


def _unreadable_operand(graph: Graph, node: Node) -> str | None:
    name = next((name for name in _data_inputs(node) if name in graph.constants), None)
    return name and f"TIDL takes its constant operand '{name}' for a layer, and bypasses that"
