"""The one comparator: whether two arrays hold the same result at a given precision, and how far apart they are."""

from tidlcheck.compare.comparator import compare, is_dead
from tidlcheck.compare.measure import MAX_SNR, TOLERANCES, Channels, Measure, Precision, Tolerance, closeness

__all__ = ["MAX_SNR", "TOLERANCES", "Channels", "Measure", "Precision", "Tolerance", "closeness", "compare", "is_dead"]
