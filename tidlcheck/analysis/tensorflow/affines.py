"""Nodes that scale and shift each channel, however they are spelled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tidlcheck.graph import Array, Site
from tidlcheck.graph.tensorflow import BATCH_NORMS, is_channels_first

OPERATORS = ("BiasAdd", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", *BATCH_NORMS)
_MAX_CHANNELS = 2**16
DEFAULT_EPSILON = 1e-4


@dataclass(frozen=True)
class Affine:
    """`source * scale + shift`, with one float64 for each entry of the last axis."""

    source: str
    scale: Array
    shift: Array

    def after(self, earlier: "Affine") -> "Affine":
        return Affine(earlier.source, earlier.scale * self.scale, earlier.shift * self.scale + self.shift)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def changes_nothing(self) -> bool:
        return not self.scales and not self.shift.any()


def affine(site: Site) -> Affine | None:
    node, constants = site.node, site.graph.constants
    variables = [name for name in node.inputs if name not in constants]
    if node.op not in OPERATORS or len(variables) != 1 or len(node.outputs) > 1 or is_channels_first(site):
        return None
    given, shape = site.type_of(variables[0]), site.out_shape()
    if not shape or given.shape != shape or given.dtype != "float32" or shape[-1] > _MAX_CHANNELS:
        return None
    stored = [constants[name] for name in node.inputs if name in constants]
    if any(
        c.file or c.dtype != "float32" or c.size not in (1, shape[-1]) or c.size != (c.shape or (1,))[-1]
        for c in stored
    ):
        return None
    with np.errstate(all="ignore"):
        terms = _terms(site, [c.value().astype(np.float64).ravel() for c in stored], node.inputs[0] == variables[0])
    if terms is None or not all((np.abs(term) <= np.finfo(np.float32).max).all() for term in terms):
        return None
    return Affine(variables[0], *(np.broadcast_to(term, shape[-1:]) for term in terms))


def _terms(site: Site, values: list[Array], variable_first: bool) -> tuple[Any, Any] | None:
    op = site.node.op
    if op == "Neg":
        return -1.0, 0.0
    if op in ("Add", "AddV2", "BiasAdd"):
        return 1.0, values[0]
    if op == "Mul":
        return values[0], 0.0
    if op == "Sub":
        return (1.0, -values[0]) if variable_first else (-1.0, values[0])
    if not variable_first or (op in BATCH_NORMS and site.attr("is_training", True)):
        return None
    if op == "RealDiv":
        return 1 / values[0], 0.0
    gamma, beta, mean, variance = values
    scale = gamma / np.sqrt(variance + site.attr("epsilon", DEFAULT_EPSILON))
    return scale, beta - mean * scale
