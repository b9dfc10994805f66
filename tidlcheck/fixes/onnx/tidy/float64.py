"""Arithmetic that is in float64 only because a constant is, as when a mean comes from NumPy.

A sum of two computed tensors, or a second offset, could cancel digits that only float64 has. Those are left alone.
"""

from functools import partial

import numpy as np

from tidlcheck.analysis.roles import MOVES
from tidlcheck.analysis.sensitivity import sensitivity
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.exactness import doubt_of_rounding
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.formats.onnx.tensors import dtype_number
from tidlcheck.graph import Array, Graph, Node, Site

_OFFSETS = ("Add", "Sub")
_FACTORS = ("Mul", "Div")
_NEVER_ROUND = MOVES | {"Slice", "Gather", "Neg", "Abs", "Relu"}
_HELD_BY_FLOAT32 = ("float32", "float16", "uint8", "int8", "uint16", "int16")
_LARGEST_OFFSET = 256.0
"""Enough for the mean of an image. In float32 it is off by less than 1e-5."""
_LARGEST_FACTOR = 1e9
"""For all factors together, and for their inverses, so that nothing leaves the range of float32."""


@step("narrow-float64")
def narrow_float64(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Compute in float32 what is cast to float64 only to meet constants, and then cast back."""
    proposals: Proposals = []
    for site in analyses.sites(graph, "Cast"):
        if chain := narrowed_chain(site):
            proposals.append((site.node, partial(_in_float32, site, chain)))
    return proposals


def narrowed_chain(cast: Site) -> list[Node]:
    """The nodes ahead of this Cast that are to compute in float32. Empty if there are none."""
    if cast.dtype() != "float64" or cast.type_of(cast.node.output).dtype != "float32":
        return []
    chain = _chain(cast)
    return chain if chain and _keeps_its_digits(cast, chain) else []


def _chain(site: Site) -> list[Node]:
    """The nodes from a Cast to float64 up to this Cast back, if each has one computed operand. Otherwise empty."""
    graph, chain = site.graph, []
    tensor = site.node.inputs[0]
    while (node := graph.producers.get(tensor)) is not None and not node.domain and len(node.outputs) == 1:
        computed = [name for name in node.inputs if name and name not in graph.constants]
        if len(computed) != 1 or ("", node.op) in graph.functions:
            break
        chain.append(node)
        if node.op == "Cast":
            return chain[::-1] if site.at(node).dtype() in _HELD_BY_FLOAT32 else []
        if node.op not in (*_OFFSETS, *_FACTORS) and (node.op not in _NEVER_ROUND or computed[0] != node.inputs[0]):
            break
        tensor = computed[0]
    return []


def _stored_operand(graph: Graph, node: Node) -> Array:
    return next(graph.constants[name].value() for name in node.inputs if name in graph.constants)


def _keeps_its_digits(site: Site, chain: list[Node]) -> bool:
    graph, result = site.graph, site.node.output
    offsets = [np.abs(_stored_operand(graph, node)) for node in chain if node.op in _OFFSETS]
    if len(offsets) > 1 or not all((offset <= _LARGEST_OFFSET).all() for offset in offsets):
        return False
    if offsets and result in sensitivity(graph).magnifiers:
        return False
    spread, is_behind_offset = 1.0, False
    for node in chain:
        is_behind_offset |= node.op in _OFFSETS
        if node.op not in _FACTORS:
            continue
        sizes = np.abs(_stored_operand(graph, node))
        is_divisor = node.op == "Div" and node.inputs[0] in graph.constants
        if not np.isfinite(sizes).all() or (is_divisor and is_behind_offset):
            return False
        sizes = sizes[sizes > 0]
        spread *= max(sizes.max(initial=1), 1 / sizes.min(initial=1))
    return spread <= (_LARGEST_OFFSET**2 if offsets else _LARGEST_FACTOR) and not doubt_of_rounding(graph, result)


def _in_float32(site: Site, chain: list[Node], b: Builder) -> None:
    constants = site.graph.constants
    widening, *nodes = chain
    x = widening.inputs[0]
    if site.type_of(x).dtype != "float32":
        x = b.op("Cast", x, to=dtype_number("float32"))
    for node in nodes:
        operands = []
        for name in node.inputs:
            if name in constants and constants[name].dtype == "float64":
                operands.append(b.constant(constants[name].value(), "float32"))
            else:
                operands.append(name if name in constants or not name else x)
        x = b.op(node.op, *operands, **node.attrs)
    b.replace(x)
