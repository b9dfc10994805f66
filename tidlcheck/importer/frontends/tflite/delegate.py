"""TI's TFLite delegate: decide on each node, let the runtime group the accepted ones, and compile each group."""

from collections.abc import Sequence

from tidlcheck.checks.registry import listing
from tidlcheck.findings import Finding, finding
from tidlcheck.graph import UNKNOWN, Node, format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.deny_lists import denial
from tidlcheck.importer.frontends.tflite.parser import TfliteParser
from tidlcheck.importer.frontends.tflite.patterns import check_dilations, check_upsampling, detection_heads, upsamplings
from tidlcheck.importer.partition import TflitePartitioner, report_partition
from tidlcheck.importer.prediction import Offload

_DETECTING = ("CUSTOM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def run_delegate(context: ImportContext, findings: FindingCollector) -> Offload:
    if not context.profile.device.accelerator:
        return Offload(on_cpu=context.nodes)
    parser = TfliteParser(context, findings)
    resizes = upsamplings(context)
    heads, post_processing = detection_heads(context) or ([], [])
    if any(denial(context.profile.options, node) for node in post_processing):
        heads, post_processing = [], []
    fused = frozenset(post_processing).union(*resizes)
    detector = None
    if not heads:
        detector = next((node for node in context.nodes if node.op in _DETECTING), None)

    refused = set()
    for node in context.nodes:
        if node not in fused and (refusals := _refusals(context, parser, node, detector)):
            refused.add(node.output)
            findings.add(*refusals)
    partition = TflitePartitioner(context).partition(refused)
    report_partition(context, findings, partition)

    for run in resizes:
        check_upsampling(context, findings, run)
    for group in partition.subgraphs:
        _check_borders(context, findings, group)
        check_dilations(context, findings, group)
        parser.compile(group, fused)
    if heads and not any(set(group) >= {*heads, *post_processing} for group in partition.subgraphs):
        message = "the heads that feed it do not all lie in its subgraph, which aborts the compilation"
        findings.report_fault(faults.SPLIT_HEADS, post_processing[0], message)
    offloaded = {node for group in partition.subgraphs for node in group}
    return Offload(partition.subgraphs, [node for node in context.nodes if node not in offloaded])


def _refusals(context: ImportContext, parser: TfliteParser, node: Node, detector: Node | None) -> list[Finding]:
    """`detector` is a node of post-processing that TIDL does not replace by its own layer."""
    if denied := denial(context.profile.options, node):
        return [denied]
    site = context.as_read(node)
    if detector is not None and context.operator(node) and any(site.rank(index) != 4 for index in site.variables):
        message = f"with {detector.domain or detector.op} in the model, TIDL takes only nodes whose inputs have 4 dims"
        return [finding("rank-limit", "partial", node, message, "measured", cause=detector.output)]
    return parser.refusals(node)


def _check_borders(context: ImportContext, findings: FindingCollector, group: Sequence[Node]) -> None:
    """Report the tensors that enter a subgraph in a type or rank that the delegate does not take."""
    runtime = context.profile.release.tflite_runtime
    produced = {name for node in group for name in node.outputs}
    entering: dict[str, Node] = {}
    for node in group:
        for name in node.reads:
            if name not in produced and name not in context.graph.constants:
                entering[name] = node
    for name, node in entering.items():
        tensor = context.inferred.types.get(name, UNKNOWN)
        if tensor.dtype not in runtime.input_types:
            message = f"'{name}' enters a subgraph as {tensor.dtype}; TIDL takes {listing(runtime.input_types)}"
            findings.report("boundary-type", "fails", node, message, "measured")
        elif tensor.dims is not None and len(tensor.dims) not in runtime.input_ranks:
            ranks = listing(runtime.input_ranks)
            message = f"'{name}' enters a subgraph as {format_shape(tensor.dims)}; TIDL takes {ranks} dims there"
            findings.report("rank-limit", "fails", node, message, "measured")
