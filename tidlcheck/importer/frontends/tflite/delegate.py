"""TI's TFLite delegate: decide on each node, let the runtime group the accepted ones, and compile each group."""

from collections.abc import Sequence

from tidlcheck.checks.registry import listing
from tidlcheck.findings import Finding, finding
from tidlcheck.graph import UNKNOWN, Node, format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.decision import denial
from tidlcheck.importer.frontends.onnx.osrt import report_surplus
from tidlcheck.importer.frontends.tflite.judge import Judge
from tidlcheck.importer.frontends.tflite.patterns import check_dilations, check_upsampling, detection_heads, upsamplings
from tidlcheck.importer.partition import TflitePartitioner

_DETECTING = ("CUSTOM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def run_delegate(judge: Judge) -> tuple[list[list[Node]], list[Node]]:
    context = judge.context
    if not context.profile.device.accelerator:
        return [], context.nodes
    runs = upsamplings(context)
    heads, replaced = detection_heads(context) or ([], [])
    if any(denial(context.profile.options, node) for node in replaced):
        heads, replaced = [], []
    fused = frozenset(replaced).union(*runs)
    detector = None if heads else next((node for node in context.nodes if node.op in _DETECTING), None)
    refused = set()
    for node in context.nodes:
        if node not in fused and (reasons := _refusals(judge, node, detector)):
            refused.add(node.output)
            context.findings += reasons
    partitioner = TflitePartitioner(context)
    partition = partitioner.partition(refused)
    report_surplus(context, partition, partitioner.max_subgraphs)
    for run in runs:
        check_upsampling(context, run)
    for group in partition.subgraphs:
        _check_borders(context, group)
        check_dilations(context, group)
        judge.compile(group, fused)
    if heads and not any(set(group) >= {*heads, *replaced} for group in partition.subgraphs):
        message = "the heads that feed it do not all lie in its subgraph, which aborts the compilation"
        context.report_fault(faults.SPLIT_HEADS, replaced[0], message)
    offloaded = {node for group in partition.subgraphs for node in group}
    return partition.subgraphs, [node for node in context.nodes if node not in offloaded]


def _refusals(judge: Judge, node: Node, detector: Node | None) -> list[Finding]:
    context = judge.context
    if denied := denial(context.profile.options, node):
        return [finding("denied-node", "partial", node, denied, "source")]
    site = context.as_read(node)
    if detector is not None and context.operator(node) and any(site.rank(at) != 4 for at in site.variables):
        message = f"with {detector.domain or detector.op} in the model, TIDL takes only nodes whose inputs have 4 dims"
        return [finding("rank-limit", "partial", node, message, "measured", cause=detector.output)]
    return judge.refusals(node, "partial")


def _check_borders(context: ImportContext, group: Sequence[Node]) -> None:
    graph, runtime = context.graph, context.profile.release.tflite_runtime
    made = {name for node in group for name in node.outputs}
    entering = {name: node for node in group for name in node.reads if name not in made and name not in graph.constants}
    for name, node in entering.items():
        tensor = context.inferred.types.get(name, UNKNOWN)
        if tensor.dtype not in runtime.input_types:
            message = f"'{name}' enters a subgraph as {tensor.dtype}; TIDL takes {listing(runtime.input_types)}"
            context.findings.append(finding("boundary-type", "fails", node, message, "measured"))
        elif tensor.dims is not None and len(tensor.dims) not in runtime.input_ranks:
            ranks = listing(runtime.input_ranks)
            message = f"'{name}' enters a subgraph as {format_shape(tensor.dims)}; TIDL takes {ranks} dims there"
            context.findings.append(finding("rank-limit", "fails", node, message, "measured"))
