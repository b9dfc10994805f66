"""Whether TI's ONNX Runtime can run the nodes that TIDL leaves to the CPU."""

from collections.abc import Hashable, Iterator, Sequence

from tidlcheck.checks.registry import listing
from tidlcheck.formats.onnx.nodes import has_nested_graphs, nested_graphs, standard_domain
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.target.onnx_runtimes import runtime_table


def check_cpu_kernels(context: ImportContext, findings: FindingCollector, on_cpu: Sequence[Node]) -> None:
    """The runtime refuses the whole file if a node that TIDL leaves to the CPU has no kernel there."""
    versions = context.profile.release.versions
    if context.graph.opset > versions.max_opset:
        # The file is refused for its opset already.
        return
    # Nodes of one operator and the same types of inputs have the same answer, and a model has few such kinds.
    lacking_by_kind: dict[Hashable, str | None] = {}
    for node in on_cpu:
        kind: Hashable = node
        if not has_nested_graphs(node):
            site = context.site(node)
            kind = (node.domain, node.op, *map(site.dtype, range(len(node.inputs))))
        if kind not in lacking_by_kind:
            lacking_by_kind[kind] = _lacking_kernel(context, node)
        if lacking := lacking_by_kind[kind]:
            message = f"it stays on the CPU, where TI's ONNX Runtime {versions.runtime} has no kernel for {lacking}"
            findings.report_fault(faults.NO_CPU_KERNEL, node, message)


def _lacking_kernel(context: ImportContext, node: Node) -> str | None:
    graph, kernels = context.graph, runtime_table().cpu_kernels
    runtime = context.profile.release.versions.runtime
    for domain, op in _operators_run_by(graph, node):
        if domain not in kernels.domains:
            return f"{op} of the domain '{domain}'"
        if not domain and any(gap.applies(runtime, graph.opset) and not gap.takes for gap in kernels.gaps.get(op, ())):
            return f"{op} at opset {graph.opset}"
    if node.domain or ("", node.op) in graph.functions:
        return None
    for gap in kernels.gaps.get(node.op, ()):
        dtype = context.site(node).dtype(gap.input)
        if gap.applies(runtime, graph.opset) and dtype in kernels.tried_types and dtype not in gap.takes:
            return f"{node.op} on {dtype}; it takes {listing(gap.takes)}"
    return None


def _operators_run_by(graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
    """The domain and type of a node, and of all nodes in its nested graphs and in the local functions that it calls."""
    if not has_nested_graphs(node) and (node.domain, node.op) not in graph.functions:
        yield node.domain, node.op
        return
    pending, called = [node.native], set()
    while pending:
        proto = pending.pop()
        inner = [inner for body in nested_graphs(proto) for inner in body.node]
        for each in (proto, *inner):
            key = standard_domain(each.domain), each.op_type
            if key not in graph.functions:
                yield key
            elif key not in called:
                called.add(key)
                pending.extend(graph.functions[key].node)
