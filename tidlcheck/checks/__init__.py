"""Named conditions on one node, by operator family. Their limits come from the tables."""

from tidlcheck.checks import (
    arithmetic,
    broadcasts,
    convolution,
    layout,
    operands,
    pooling,
    reduction,
    sampling,
    slicing,
    tflite,
)
from tidlcheck.checks.registry import BoundRule, CheckSite, Rulebook, has_rule, limits_of, rulebook

FAMILIES = (arithmetic, broadcasts, convolution, layout, operands, pooling, reduction, sampling, slicing, tflite)
"""Importing a family registers its checks."""

__all__ = ["BoundRule", "CheckSite", "Rulebook", "has_rule", "limits_of", "rulebook"]
