"""The stand-alone importer on a frozen graph: the walk back from the outputs, each node's rules, and the merges."""

import msgspec

from tidlcheck.findings import finding
from tidlcheck.graph import Node
from tidlcheck.graph.tensorflow import POOLS, data_inputs
from tidlcheck.graph.views import padding
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.tensorflow.lowering import TensorFlowLowering
from tidlcheck.importer.layers.model_check import EFFECTS
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.prediction import Offload

_SIZED_BY_SECOND_INPUT = ("ResizeBilinear", "ResizeNearestNeighbor", "Mean")


def run_standalone(context: ImportContext, findings: FindingCollector) -> Offload:
    reached = _reached(context)
    parsed = [node for node in context.nodes if node in reached]
    refused = {node for node in parsed if _refuse(context, findings, node)}
    accepted = [node for node in parsed if node not in refused]

    network = TensorFlowLowering(context, parsed).merge_layers(accepted, findings)
    # The final check sees a pool with the padding of a Pad that has merged into it.
    padded = _padded_by_a_merge(network)
    for node in accepted:
        if node.op in POOLS:
            as_checked = _as_padded(node) if node in padded else node
            if broken := list(context.broken_rules(as_checked, "late")):
                findings.report_rules(node, broken, "fails")
                refused.add(node)

    accepted = [node for node in accepted if node not in refused]
    for node in accepted:
        for stage, effect in EFFECTS.items():
            if stage != "late":
                findings.report_rules(node, context.broken_rules(node, stage), effect)
    return Offload.of_one_network(accepted, [node for node in parsed if node in refused])


def _reached(context: ImportContext) -> set[Node]:
    """The nodes behind the outputs, which are all the nodes that nothing reads.

    The importer follows only the first input of a node that it refuses. All are followed here, to name all.
    """
    graph = context.graph
    read = {name for node in graph.nodes for name in node.inputs}
    pending = [node for node in graph.nodes if read.isdisjoint(node.outputs)]
    pending += [graph.producers[name] for name in graph.outputs if name in graph.producers]
    reached: set[Node] = set()
    while pending:
        node = pending.pop()
        if node in reached:
            continue
        reached.add(node)
        names = node.inputs
        if node.op in _SIZED_BY_SECOND_INPUT and context.operator(node) is not None:
            names = names[:1]
        pending += [graph.producers[name] for name in names if name in graph.producers and name not in graph.constants]
    return reached


def _refuse(context: ImportContext, findings: FindingCollector, node: Node) -> bool:
    """Report why the importer bypasses or refuses a node, and say whether it does."""
    graph = context.graph
    if context.operator(node) is None:
        message = (
            f"TIDL's TensorFlow reader does not know {node.op}: it bypasses the node, and goes on with a broken graph"
        )
        findings.report_fault(faults.BYPASSED_OPERATOR, node, message)
        return True

    broken = list(context.broken_rules(node, "crash", "parser"))
    if node.op not in POOLS:
        broken += context.broken_rules(node, "late")
    refusals = [rule.report("fails", node, message) for rule, message in broken]
    constant_operands = [name for name in data_inputs(node) if name in graph.constants]
    if constant_operands and not refusals:
        message = f"TIDL takes its constant operand '{constant_operands[0]}' for a layer, and bypasses that"
        findings.report_fault(faults.CONSTANT_OPERAND, node, message)
        return True

    longest = max(len(name.encode()) for name in (node.output, *data_inputs(node)))
    limit = context.profile.release.limits.name_bytes
    if longest > limit:
        message = f"its name or an input's has {longest} bytes; the limit is {limit}"
        refusals.append(finding("unsafe-name", "fails", node, message, "measured"))
    if any(map(graph.readers, node.outputs[1:])):
        refusals.append(finding("operand-count", "fails", node, "TIDL makes only its first output", "source"))
    findings.add(*refusals)
    return bool(refusals)


def _padded_by_a_merge(network: Network) -> set[Node]:
    """The model's nodes that have taken over the padding of a Pad."""
    padded = set()
    for layer in network:
        amounts = None if layer.pad is None else padding(network.context.site(layer.pad))
        if amounts is not None and any(amounts.begin + amounts.end):
            padded.add(layer.node.native)
    return padded


def _as_padded(pool: Node) -> Node:
    return msgspec.structs.replace(pool, attrs={**pool.attrs, "padding": "SAME"})
