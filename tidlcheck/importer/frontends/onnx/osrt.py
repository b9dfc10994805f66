"""The osrt flow: decide on each node, group the accepted ones, and compile each group."""

from tidlcheck.findings import finding
from tidlcheck.graph import Node
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.decision import Decider
from tidlcheck.importer.frontends.onnx.patterns import admitted_patterns
from tidlcheck.importer.frontends.onnx.runtime import check_cpu_kernels
from tidlcheck.importer.layers.pipeline import compile_network
from tidlcheck.importer.partition import Partition, Partitioner


def run_osrt(context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
    """The subgraphs, and the nodes on the CPU."""
    if not context.profile.device.accelerator:
        check_cpu_kernels(context, context.nodes)
        return [], context.nodes
    context.patterns = admitted_patterns(context)
    partitioner = Partitioner(context)
    decider = Decider(context)
    refused = set()
    for node in context.nodes:
        if not partitioner.in_pattern(node) and (reasons := decider.refusals(node)):
            refused.add(node.output)
            context.findings += reasons
    partition = partitioner.partition(refused)
    _report_partition(context, partitioner, partition)
    for group in partition.subgraphs:
        compile_network(context, group)
    offloaded = {node for group in partition.subgraphs for node in group}
    on_cpu = [node for node in context.nodes if node not in offloaded]
    check_cpu_kernels(context, on_cpu)
    return partition.subgraphs, on_cpu


def report_surplus(context: ImportContext, partition: Partition, most: int) -> None:
    count, evidence = len(partition.subgraphs) + len(partition.surplus), context.profile.release.partition.evidence
    for node in (node for group in partition.surplus for node in group):
        message = f"it is accepted, but the graph falls into {count} subgraphs and TIDL keeps {most}"
        context.findings.append(finding("too-many-subgraphs", "partial", node, message, evidence))


def _report_partition(context: ImportContext, partitioner: Partitioner, partition: Partition) -> None:
    evidence = context.profile.release.partition.evidence
    for node in partition.without_compute:
        message = "it is accepted, but lies in a run of nodes that compute nothing"
        context.findings.append(finding("no-compute-run", "partial", node, message, evidence))
    report_surplus(context, partition, partitioner.max_subgraphs)
    for group in partition.split:
        message = f"a subgraph of {len(group)} nodes is cut into pieces; the limit is {partitioner.max_nodes}"
        context.findings.append(finding("subgraph-split", "warning", None, message, evidence))
