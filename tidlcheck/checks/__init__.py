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
)
from tidlcheck.checks.registry import (
    BoundRule,
    CheckSite,
    Rulebook,
    lowest_limit,
    rulebook,
    rules_with_check,
)

FAMILIES = (arithmetic, broadcasts, convolution, layout, operands, pooling, reduction, sampling, slicing)
"""Importing a family registers its checks."""

__all__ = [
    "BoundRule",
    "CheckSite",
    "Rulebook",
    "lowest_limit",
    "rulebook",
    "rules_with_check",
]
