"""Converters from NHWC frameworks wrap each Conv in Transposes, which cancel across the nodes in between."""

from functools import partial

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.graph import Graph, Node, Shape, Site
from tidlcheck.graph.operators import BROADCASTING, POINTWISE
from tidlcheck.graph.views import permutation

_ANY_LAYOUT = POINTWISE | BROADCASTING | {"Concat"}


@step("cancel-transposes")
def cancel_transposes(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Remove Transposes that undo each other, with nothing but element-wise nodes and Concats between them."""
    types, position = analyses.types(graph), {node: index for index, node in enumerate(graph.nodes)}
    seen: set[Node] = set()
    proposals: Proposals = []
    for node in graph.nodes:
        site = Site(graph, node, types)
        perm = permutation(site) if node.op == "Transpose" and not node.domain and node not in seen else None
        if perm is not None and (region := _region(site, perm, seen)) is not None:
            proposals.append((node, partial(_turn, graph, sorted(region, key=position.__getitem__), perm)))
    return proposals


def _operands(node: Node) -> tuple[str, ...]:
    return node.inputs[:1] if node.op in POINTWISE else node.inputs


def _transposes(site: Site, node: Node, perm: Shape) -> bool:
    return node.op == "Transpose" and not node.domain and permutation(site.at(node)) == perm


def _region(site: Site, perm: Shape, seen: set[Node]) -> set[Node] | None:
    """The nodes that work in the other layout, and the Transposes that lead out of it, if nothing else does."""
    graph, inverse = site.graph, tuple(np.argsort(perm).tolist())
    region, pending = {site.node}, [site.node.inputs[0]]
    while pending:
        tensor = pending.pop()
        producer, dims = graph.producers.get(tensor), site.type_of(tensor).dims
        if tensor in graph.constants and len(dims or ()) <= len(perm):
            continue
        if producer is not None and _transposes(site, producer, inverse):
            continue
        if producer is None or producer.domain or producer.op not in _ANY_LAYOUT or len(dims or ()) != len(perm):
            return None
        if producer in region:
            continue
        region.add(producer)
        pending += _operands(producer)
        for reader in graph.readers(tensor):
            if _transposes(site, reader, perm):
                region.add(reader)
                seen.add(reader)
            elif reader.op in _ANY_LAYOUT and tensor in _operands(reader):
                pending.append(reader.output)
            else:
                return None
        if tensor in graph.output_set:
            return None
    return region


def _turn(graph: Graph, region: list[Node], perm: Shape, b: Builder) -> None:
    turned: dict[str, str] = {}

    def operand(name: str) -> str:
        if (values := b.values(name)) is None:
            return turned.get(name) or graph.producers[name].inputs[0]
        whole = values.reshape((1,) * (len(perm) - values.ndim) + values.shape)
        return name if values.size == 1 else b.constant(whole.transpose(perm), values.dtype.name)

    for node in region:
        given = [operand(name) for name in _operands(node)]
        if node.op == "Transpose":
            b.replace(given[0], node=node)
        else:
            attrs = {"axis": perm.index(node.attrs["axis"] % len(perm))} if node.op == "Concat" else node.attrs
            turned[node.output] = b.op(node.op, *given, *node.inputs[len(given) :], **attrs)
