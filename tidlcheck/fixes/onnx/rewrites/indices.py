"""Indices computed from a table of coordinates, such as `y * width + x`.

The accelerator cannot hold them, and the nodes that it takes of such a sum would each make a subgraph. As one
Einsum, which TIDL does not have, the sum runs on the CPU ahead of the network.
"""

import math

import msgspec
import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import RESHAPES, fixed_shape
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Declined, Match, known, require
from tidlcheck.formats.onnx.tensors import dtype_number
from tidlcheck.graph import Array, Node
from tidlcheck.graph.views import cuts

_INTEGERS = ("int32", "int64")
_ARITHMETIC = ("Add", "Sub", "Mul")
_ON_THE_WAY = RESHAPES | {*_ARITHMETIC, "Cast"}
_MAX_DEPTH = 12
_EINSUM_OPSET = 12
_NOT_A_SUM = "it is not part of a weighted sum of the columns of one integer tensor"


class _Sum(msgspec.Struct, frozen=True):
    """The columns of `table`, along its last axis, each times its weight."""

    table: str
    weights: Array


@rewrite("index-as-product", cures=["constant-type"], ops=[*_ARITHMETIC, "Gather", "Slice"], priority=5)
def index_as_product(match: Match) -> Build:
    """Compute an index such as y * width + x by one product of integers, which stays on the CPU with all its bits."""
    require(match.type_of(match.node.output).dtype in _INTEGERS, "it does not compute indices")
    last = match.node
    while (consumer := match.graph.sole_reader(last.output)) is not None and _is_on_the_way(match, consumer):
        last = consumer
    # A valid index fits in 32 bits, so the type in which it is summed makes no difference.
    require(_is_only_an_index(match, last.output), "its result is more than the indices of a Gather or a scatter")
    require(match.graph.opset >= _EINSUM_OPSET, f"Einsum needs opset {_EINSUM_OPSET}")
    total = _sum(match, last.output)
    require(np.count_nonzero(total.weights) > 1, _NOT_A_SUM)
    shape, rows = fixed_shape(match, last.output), fixed_shape(match, total.table)[:-1]
    dtype = known(match.type_of(last.output).dtype)
    table_dtype = known(match.type_of(total.table).dtype)
    require(np.abs(total.weights).max() < 2**24, "its factors are too large for an index")

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        # The usual shapes come out of the product itself, with no Reshape for TIDL to take.
        if shape == (*rows, 1):
            weights, equation = total.weights[:, None], "...k,kn->...n"
        else:
            weights, equation = total.weights, "...k,k->..."
        index = b.reshape(b.op("Einsum", total.table, b.constant(weights, table_dtype), equation=equation), shape)
        b.replace(index if dtype == table_dtype else b.op("Cast", index, to=dtype_number(dtype)), node=last)

    return build


def _is_only_an_index(match: Match, tensor: str) -> bool:
    consumers = match.graph.readers(tensor)
    are_indexed = all(node.op.startswith(("Gather", "Scatter")) and node.input(1) == tensor for node in consumers)
    return are_indexed and tensor not in match.graph.output_set


def _is_on_the_way(match: Match, node: Node) -> bool:
    return node.op in _ON_THE_WAY and not node.domain and match.type_of(node.output).dtype in _INTEGERS


def _sum(match: Match, tensor: str, depth: int = 0) -> _Sum:
    """The sum that a tensor holds, with one element for each row of the table and in their order."""
    node = match.graph.producers.get(tensor)
    if node is None or node.domain or depth > _MAX_DEPTH or match.type_of(tensor).dtype not in _INTEGERS:
        raise Declined(_NOT_A_SUM)
    site = match.at(node)
    if node.op in ("Gather", "Slice"):
        return _column(match, node)
    if node.op in RESHAPES or node.op == "Cast":
        require(site.dtype() == "int32" or match.type_of(tensor).dtype == "int64", "a Cast narrows its integers")
        return _sum(match, node.inputs[0], depth + 1)
    require(node.op in _ARITHMETIC, _NOT_A_SUM)
    if node.op == "Mul":
        at = 0 if site.constant(0) is None else 1
        factor = int(known(site.scalar(1 - at), _NOT_A_SUM))
        term = _sum(match, node.inputs[at], depth + 1)
        return _Sum(term.table, term.weights * factor)
    first, second = (_sum(match, name, depth + 1) for name in node.inputs)
    require(first.table == second.table and site.shape(0) == site.shape(1), _NOT_A_SUM)
    return _Sum(first.table, first.weights + (second.weights if node.op == "Add" else -second.weights))


def _column(match: Match, node: Node) -> _Sum:
    site = match.at(node)
    shape = fixed_shape(match, node.inputs[0])
    require(len(shape) > 1 and math.prod(fixed_shape(match, node.output)) == math.prod(shape[:-1]), _NOT_A_SUM)
    if node.op == "Gather":
        require(site.attr("axis", 0) % len(shape) == len(shape) - 1, _NOT_A_SUM)
        column = int(known(site.scalar(1), _NOT_A_SUM))
    else:
        kept = [range(size) for size in shape]
        for cut in known(cuts(site), _NOT_A_SUM):
            kept[cut.axis] = cut.indices(shape[cut.axis])
        require(kept[:-1] == [range(size) for size in shape[:-1]], _NOT_A_SUM)
        column = kept[-1][0]
    require(-shape[-1] <= column < shape[-1], "an index is out of range")
    weights = np.zeros(shape[-1], np.int64)
    weights[column] = 1
    return _Sum(node.inputs[0], weights)
