"""The osrt flow: decide on each node, group the accepted ones, and compile each group."""

from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.borders import check_borders
from tidlcheck.importer.frontends.onnx.decision import Decider
from tidlcheck.importer.frontends.onnx.patterns import admitted_patterns
from tidlcheck.importer.frontends.onnx.runtime import check_cpu_kernels
from tidlcheck.importer.layers.pipeline import compile_network
from tidlcheck.importer.partition import OnnxPartitioner, report_partition
from tidlcheck.importer.prediction import Offload


def run_osrt(context: ImportContext, findings: FindingCollector) -> Offload:
    if not context.profile.device.accelerator:
        check_cpu_kernels(context, findings, context.nodes)
        return Offload(on_cpu=context.nodes)
    patterns = admitted_patterns(context, findings)
    partitioner = OnnxPartitioner(context, patterns)
    decider = Decider(context, findings)
    refused = set()
    for node in context.nodes:
        if not partitioner.in_pattern(node) and (refusals := decider.refusals(node)):
            refused.add(node.output)
            findings.add(*refusals)
    partition = partitioner.partition(refused)
    report_partition(context, findings, partition)
    check_borders(context, findings, partition.subgraphs)

    networks = [compile_network(context, findings, group) for group in partition.subgraphs]
    offloaded = {node for group in partition.subgraphs for node in group}
    on_cpu = [node for node in context.nodes if node not in offloaded]
    check_cpu_kernels(context, findings, on_cpu)
    return Offload(partition.subgraphs, on_cpu, patterns, networks)
