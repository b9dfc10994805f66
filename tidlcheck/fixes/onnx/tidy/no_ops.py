"""Nodes that hand on an input unchanged. LeakyRelu(alpha=1) is one too, but it is there to stop a faulty merge."""

from collections.abc import Callable
from functools import partial

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.graph.views import cuts, padding, permutation, reduced_axes, sampling

_FALSELY_SIZED = frozenset({"ReduceMean", "ReduceSum", "Expand"})
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_MAX_SCANNED = 2**16


@step("remove-no-ops")
def remove_no_ops(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Remove nodes that change nothing."""
    return [(node, partial(_bypass, source)) for node, source in no_ops(graph, analyses.types(graph)).items()]


def _bypass(source: str, builder: Builder) -> None:
    builder.replace(source)


def no_ops(graph: Graph, types: Types) -> dict[Node, str]:
    """The nodes that can go, each with the input that it hands on."""
    fixed = {*graph.inputs, *graph.outputs, *graph.constants, *(name for node in graph.nodes for name in node.captures)}
    roots: dict[str, str] = {}
    falsely_sized: set[str] = set()
    found = {}
    for node in graph.nodes:
        if node.op in _FALSELY_SIZED or not falsely_sized.isdisjoint(node.inputs):
            # The first Reshape behind these nodes is what gives TIDL their true shape.
            if node.op == "Reshape":
                continue
            falsely_sized.update(filter(None, node.outputs))
        if (source := _handed_on(Site(graph, node, types))) is None:
            continue
        root = roots.get(source, source)
        if node.output in fixed:
            if root in fixed:  # One tensor cannot have two names.
                continue
            fixed.add(root)
        roots[node.output] = root
        found[node] = source
    return found


def _handed_on(site: Site) -> str | None:
    node, graph = site.node, site.graph
    if node.domain or ("", node.op) in graph.functions or not node.input(0) or node.output != node.outputs[0]:
        return None
    if any(graph.readers(name) or name in graph.output_set for name in node.outputs[1:] if name):
        return None
    if node.op in _NEUTRAL:
        return _beside_neutral(site)
    test = _TESTS.get(node.op)
    return node.inputs[0] if test is not None and test(site) else None


def _beside_neutral(site: Site) -> str | None:
    for index in (0, 1) if site.node.op in ("Add", "Mul") else (0,):
        other = site.constant(1 - index)
        fits = other is not None and other.size <= _MAX_SCANNED and (not other.shape or _keeps_shape(site, index))
        if other is not None and fits and (other.value() == _NEUTRAL[site.node.op]).all():
            return site.node.inputs[index]
    return None


def _keeps_shape(site: Site, index: int = 0) -> bool:
    return site.shape(index) is not None and site.shape(index) == site.out_shape()


def _keeps_type(site: Site) -> bool:
    return site.dtype() is not None and site.dtype() == site.type_of(site.node.output).dtype


def _is_inference(site: Site) -> bool:
    return not site.node.input(2) or site.scalar(2) == 0


def _pads_nothing(site: Site) -> bool:
    pad = padding(site)
    return pad is not None and not any(pad.begin + pad.end)


def _takes_all(site: Site) -> bool:
    taken = cuts(site)
    return taken is not None and _keeps_shape(site) and all(cut.step > 0 for cut in taken)


def _keeps_order(site: Site) -> bool:
    order = permutation(site)
    return order is not None and list(order) == sorted(order)


def _samples_every_cell(site: Site) -> bool:
    how = sampling(site)
    plain = how is not None and set(how.scales) == {1} and not how.coordinates.startswith("tf_")
    return plain and _keeps_shape(site)


_TESTS: dict[str, Callable[[Site], bool]] = {
    **dict.fromkeys(("Concat", "Sum", "Mean", "Max", "Min"), lambda site: len(site.node.inputs) == 1),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Expand", "Tile", "Split"), _keeps_shape),
    **dict.fromkeys(("Cast", "CastLike"), _keeps_type),
    **dict.fromkeys(("Resize", "Upsample"), _samples_every_cell),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), lambda site: reduced_axes(site) == ()),
    "Identity": lambda site: True,
    "Dropout": _is_inference,
    "Pad": _pads_nothing,
    "Slice": _takes_all,
    "Transpose": _keeps_order,
}
