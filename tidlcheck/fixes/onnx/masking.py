"""Conditions as arithmetic, since TIDL has no booleans."""

from tidlcheck.edit.builder import Builder


def ceiling(b: Builder, x: str) -> str:
    return b.op("Neg", b.op("Floor", b.op("Neg", x)))


def is_positive(b: Builder, x: str) -> str:
    """1 where `x` is above zero, and 0 elsewhere."""
    return ceiling(b, b.clip(x, 0.0, 1.0))
