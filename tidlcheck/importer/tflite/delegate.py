"""TI's TFLite delegate: decide on each node, let the runtime group the accepted ones, and compile each group."""

from collections.abc import Sequence

from tidlcheck.checks.registry import listing
from tidlcheck.findings import Finding, finding
from tidlcheck.graph import UNKNOWN, Node, format_shape
from tidlcheck.importer.decision import denial
from tidlcheck.importer.osrt import report_surplus
from tidlcheck.importer.partition import TflitePartitioner
from tidlcheck.importer.subject import Subject
from tidlcheck.importer.tflite.judge import Judge
from tidlcheck.importer.tflite.patterns import check_dilations, check_upsampling, detection_heads, upsamplings

_DETECTING = ("CUSTOM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def run_delegate(judge: Judge) -> tuple[list[list[Node]], list[Node]]:
    subject = judge.subject
    if not subject.profile.device.accelerator:
        return [], subject.nodes
    runs = upsamplings(subject)
    heads, replaced = detection_heads(subject) or ([], [])
    if any(denial(subject.profile.options, node) for node in replaced):
        heads, replaced = [], []
    fused = frozenset(replaced).union(*runs)
    detector = None if heads else next((node for node in subject.nodes if node.op in _DETECTING), None)
    refused = set()
    for node in subject.nodes:
        if node not in fused and (reasons := _refusals(judge, node, detector)):
            refused.add(node.output)
            subject.findings += reasons
    partitioner = TflitePartitioner(subject)
    partition = partitioner.partition(refused)
    report_surplus(subject, partition, partitioner.max_subgraphs)
    for run in runs:
        check_upsampling(subject, run)
    for group in partition.subgraphs:
        _check_borders(subject, group)
        check_dilations(subject, group)
        judge.compile(group, fused)
    if heads and not any(set(group) >= {*heads, *replaced} for group in partition.subgraphs):
        message = "the heads that feed it do not all lie in its subgraph, which aborts the compilation"
        subject.report_fault("split-heads", "fails", replaced[0], message)
    offloaded = {node for group in partition.subgraphs for node in group}
    return partition.subgraphs, [node for node in subject.nodes if node not in offloaded]


def _refusals(judge: Judge, node: Node, detector: Node | None) -> list[Finding]:
    subject = judge.subject
    if denied := denial(subject.profile.options, node):
        return [finding("denied-node", "partial", node, denied, "source")]
    site = subject.as_read(node)
    if detector is not None and subject.operator(node) and any(site.rank(at) != 4 for at in site.variables):
        message = f"with {detector.domain or detector.op} in the model, TIDL takes only nodes whose inputs have 4 dims"
        return [finding("rank-limit", "partial", node, message, "measured", cause=detector.output)]
    return judge.refusals(node, "partial")


def _check_borders(subject: Subject, group: Sequence[Node]) -> None:
    graph, runtime = subject.graph, subject.profile.release.tflite_runtime
    made = {name for node in group for name in node.outputs}
    entering = {name: node for node in group for name in node.reads if name not in made and name not in graph.constants}
    for name, node in entering.items():
        tensor = subject.truth.types.get(name, UNKNOWN)
        if tensor.dtype not in runtime.input_types:
            message = f"'{name}' enters a subgraph as {tensor.dtype}; TIDL takes {listing(runtime.input_types)}"
            subject.findings.append(finding("boundary-type", "fails", node, message, "measured"))
        elif tensor.dims is not None and len(tensor.dims) not in runtime.input_ranks:
            ranks = listing(runtime.input_ranks)
            message = f"'{name}' enters a subgraph as {format_shape(tensor.dims)}; TIDL takes {ranks} dims there"
            subject.findings.append(finding("rank-limit", "fails", node, message, "measured"))
