"""What TI's ONNX Runtime does with a model, apart from TIDL: which nodes it can run, and how it hands weights over."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

from tidlcheck.checks.registry import listing
from tidlcheck.formats.onnx.nodes import has_nested_graphs, nested_graphs, standard_domain
from tidlcheck.graph import Graph, Node
from tidlcheck.importer.context import ImportContext
from tidlcheck.target import Profile
from tidlcheck.target.documents import shipped_table
from tidlcheck.target.schema import Table


class KernelGap(Table, frozen=True, kw_only=True):
    """Opsets of one operator at which the CPU has no kernel, or has one only for some types of an input."""

    first: int
    last: int | None = None
    input: int = 0
    takes: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()

    def applies(self, runtime: str, opset: int) -> bool:
        if self.runtimes and runtime not in self.runtimes:
            return False
        return self.first <= opset and (self.last is None or opset <= self.last)


class CpuKernels(Table, frozen=True, kw_only=True):
    domains: frozenset[str]
    tried_types: frozenset[str]
    gaps: dict[str, tuple[KernelGap, ...]]


class RuntimeTable(Table, frozen=True, kw_only=True):
    """The form of rules/onnx_runtimes.toml."""

    external_data: dict[str, Literal["wrong", "unknown"]]
    cpu_kernels: CpuKernels


@cache
def runtime_table() -> RuntimeTable:
    return shipped_table("onnx_runtimes.toml", RuntimeTable)


def external_data_effect(profile: Profile) -> Literal["wrong", "unknown"]:
    """What becomes of an offloaded node whose weights lie outside the file."""
    if not profile.is_osrt:
        return "wrong"
    return runtime_table().external_data.get(profile.release.versions.runtime, "unknown")


def check_cpu_kernels(context: ImportContext, on_cpu: Sequence[Node]) -> None:
    """The runtime refuses the whole file if a node that TIDL leaves to the CPU has no kernel there."""
    versions = context.profile.release.versions
    if context.graph.opset > versions.max_opset:
        # The file is refused for its opset already.
        return
    for node in on_cpu:
        if lacking := _lacking_kernel(context, node):
            message = f"it stays on the CPU, where TI's ONNX Runtime {versions.runtime} has no kernel for {lacking}"
            context.report_fault("no-cpu-kernel", "fails", node, message)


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
