"""The osrt flow: decide on each node, group the accepted ones, and compile each group."""

from tidlcheck.findings import finding
from tidlcheck.graph import Node
from tidlcheck.importer.compilation import compile_network
from tidlcheck.importer.decision import Decider
from tidlcheck.importer.onnx_runtime import check_cpu_kernels
from tidlcheck.importer.partition import Partition, Partitioner
from tidlcheck.importer.patterns import admitted_patterns
from tidlcheck.importer.subject import Subject


def run_osrt(subject: Subject) -> tuple[list[list[Node]], list[Node]]:
    """The subgraphs, and the nodes on the CPU."""
    if not subject.profile.device.accelerator:
        check_cpu_kernels(subject, subject.nodes)
        return [], subject.nodes
    subject.patterns = admitted_patterns(subject)
    partitioner = Partitioner(subject)
    decider = Decider(subject)
    refused = set()
    for node in subject.nodes:
        if not partitioner.in_pattern(node) and (reasons := decider.refusals(node)):
            refused.add(node.output)
            subject.findings += reasons
    partition = partitioner.partition(refused)
    _report_partition(subject, partitioner, partition)
    for group in partition.subgraphs:
        compile_network(subject, group)
    offloaded = {node for group in partition.subgraphs for node in group}
    on_cpu = [node for node in subject.nodes if node not in offloaded]
    check_cpu_kernels(subject, on_cpu)
    return partition.subgraphs, on_cpu


def report_surplus(subject: Subject, partition: Partition, most: int) -> None:
    count, evidence = len(partition.subgraphs) + len(partition.surplus), subject.profile.release.partition.evidence
    for node in (node for group in partition.surplus for node in group):
        message = f"it is accepted, but the graph falls into {count} subgraphs and TIDL keeps {most}"
        subject.findings.append(finding("too-many-subgraphs", "partial", node, message, evidence))


def _report_partition(subject: Subject, partitioner: Partitioner, partition: Partition) -> None:
    evidence = subject.profile.release.partition.evidence
    for node in partition.without_compute:
        message = "it is accepted, but lies in a run of nodes that compute nothing"
        subject.findings.append(finding("no-compute-run", "partial", node, message, evidence))
    report_surplus(subject, partition, partitioner.max_subgraphs)
    for group in partition.split:
        message = f"a subgraph of {len(group)} nodes is cut into pieces; the limit is {partitioner.max_nodes}"
        subject.findings.append(finding("subgraph-split", "warning", None, message, evidence))
