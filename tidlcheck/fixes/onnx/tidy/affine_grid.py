"""AffineGrid, which holds a model at opset 20, and whose body in ONNX is a nest of Ifs."""

import math
from functools import partial

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.graph import Array, Graph, Shape, Site

_MOST_POSITIONS = 2**24


@step("expand-affine-grid")
def expand_affine_grid(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Write AffineGrid as the product of its matrices with a stored grid."""
    proposals: Proposals = []
    for site in analyses.sites(graph, "AffineGrid"):
        size = site.ints(1)
        if size is None or site.dtype() != "float32" or not 0 < math.prod(size[2:]) <= _MOST_POSITIONS:
            continue
        sides = size[2:]
        if site.shape() == (size[0], len(sides), len(sides) + 1):
            proposals.append((site.node, partial(_as_product, site, sides)))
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
