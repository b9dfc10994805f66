"""Nodes that change nothing, and runs of nodes that only change a shape."""

from functools import partial

from tidlcheck.analysis.tensorflow.affines import affine
from tidlcheck.edit.tensorflow import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import AnyBuild
from tidlcheck.fixes.step import step
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.tensorflow import IDENTITIES, permutation

_RESHAPES = ("Reshape", "Squeeze", "ExpandDims")
_IDLE_AT_SAME_TYPE = (*_RESHAPES, "Cast", "Pad", "Slice", "BroadcastTo")


def handed_on(site: Site) -> str | None:
    """The input that the node's output equals."""
    node = site.node
    if len(node.outputs) > 1 or (node.output in site.graph.output_set and node.op == "Identity"):
        return None
    if node.op in IDENTITIES or (node.op == "ConcatV2" and len(node.inputs) == 2):
        return node.inputs[0]
    if node.op == "IdentityN":
        return None if node.output in site.graph.output_set else node.inputs[0]
    if node.op == "Split":
        return node.inputs[1] if site.attr("num_split") == 1 else None
    if node.op in _IDLE_AT_SAME_TYPE:
        is_same = site.shape() is not None and site.type_of(node.inputs[0]) == site.type_of(node.output)
        return node.inputs[0] if is_same else None
    if (order := permutation(site)) is not None:
        return node.inputs[0] if list(order) == sorted(order) else None
    terms = affine(site)
    return terms.source if terms is not None and terms.changes_nothing else None


@step("remove-no-ops")
def remove_no_ops(graph: Graph, analyses: AnalysisCache) -> list[tuple[Node, AnyBuild]]:
    """Remove nodes that hand their input on unchanged."""
    sources = ((node, handed_on(Site(graph, node, analyses.types(graph)))) for node in graph.nodes)
    return [(node, partial(_bypass, source)) for node, source in sources if source is not None]


def _bypass(source: str, builder: Builder) -> None:
    builder.replace(source)


def only_reshapes(site: Site) -> bool:
    order, shape = permutation(site), site.shape()
    if order is None or shape is None:
        return site.node.op in _RESHAPES
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


@step("merge-reshapes")
def merge_reshapes(graph: Graph, analyses: AnalysisCache) -> list[tuple[Node, AnyBuild]]:
    """Make one Reshape of a run of Reshape, Squeeze, ExpandDims and Transposes that move only axes of 1."""
    proposals: list[tuple[Node, AnyBuild]] = []
    for site in analyses.sites(graph, *_RESHAPES):
        before = graph.producers.get(site.node.inputs[0])
        if before is not None and only_reshapes(site.at(before)) and site.out_shape():
            proposals.append((site.node, partial(reshape_from, before.inputs[0])))
    return proposals


def reshape_from(source: str, builder: Builder) -> None:
    shape = builder.ints(builder.shape(builder.edit.anchor.output))
    builder.replace(builder.op("Reshape", source, shape, Tshape="int32"))
