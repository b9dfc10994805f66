"""AffineGrid, which holds a model at opset 20, and whose body in ONNX is a nest of Ifs."""

import math
from functools import partial

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.formats.onnx.tensors import dtype_number
from tidlcheck.graph import Array, Graph, Shape, Site

_MOST_POSITIONS = 2**24


@step("expand-affine-grid")
def expand_affine_grid(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Write AffineGrid as the product of its matrices with a grid."""
    proposals: Proposals = []
    for site in analyses.sites(graph, "AffineGrid"):
        size = site.ints(1)
        matrices = site.shape()
        if matrices is None or matrices[1:] not in ((2, 3), (3, 4)):
            continue
        if size is None or site.dtype() != "float32" or not 0 < math.prod(size[2:]) <= _MOST_POSITIONS:
            proposals.append((site.node, partial(_as_sum, site)))
        elif matrices[:2] == (size[0], len(size) - 2):
            proposals.append((site.node, partial(_as_product, site, size[2:])))
    return proposals


def _as_product(site: Site, sides: Shape, b: Builder) -> None:
    theta = site.node.inputs[0]
    positions = b.op("MatMul", theta, _plain_grid(sides, bool(site.attr("align_corners", 0))))
    b.replace(b.reshape(b.transpose(positions, (0, 2, 1)), (b.shape(theta)[0], *sides, len(sides))))


def _plain_grid(sides: Shape, align_corners: bool) -> Array:
    """One column for each position: its coordinates from -1 to 1, x first, and then a 1."""
    lines = []
    for side in sides:
        edge = 1.0 if align_corners else 1 - 1 / side
        lines.append(np.linspace(-edge, edge, side))
    coordinates = np.meshgrid(*lines, indexing="ij")
    return np.stack([*reversed(coordinates), np.ones(sides)]).reshape(len(sides) + 1, -1)


def _as_sum(site: Site, b: Builder) -> None:
    """For a grid that cannot be stored: each axis's coordinates times their column of the matrices, added up."""
    theta, size = site.node.inputs
    batch, rank, _ = b.shape(theta)
    columns = [b.reshape(column, (batch, *[1] * rank, rank)) for column in b.split(theta, 2, [1] * (rank + 1))]
    grid = columns[-1]
    for axis in range(rank):
        side = b.op("Gather", size, b.constant(2 + axis, "int64"), axis=0)
        line = _coordinates(b, side, site.dtype(), bool(site.attr("align_corners", 0)))
        along_the_axis = [1] * (rank + 2)
        along_the_axis[1 + axis] = -1
        # The columns are in the order x, y, z, and the axes in the order z, y, x.
        term = b.op("Mul", b.op("Reshape", line, b.ints(along_the_axis)), columns[rank - 1 - axis])
        grid = b.op("Add", grid, term)
    b.replace(grid)


def _coordinates(b: Builder, side: str, dtype: str | None, align_corners: bool) -> str:
    """From -1 to 1, of the centres of `side` pixels."""
    to = dtype_number(dtype)
    indices = b.op("Cast", b.op("Range", b.constant(0, "int64"), side, b.constant(1, "int64")), to=to)
    count = b.op("Cast", side, to=to)
    if align_corners:
        shares = b.op("Div", indices, b.op("Max", b.op("Sub", count, 1.0), 1.0))
    else:
        shares = b.op("Div", b.op("Add", indices, 0.5), count)
    return b.op("Sub", b.op("Mul", shares, 2.0), 1.0)
