"""What a frame is."""

from typing import TypeAlias

from tidlcheck.graph import Array

Frame: TypeAlias = dict[str, Array]
"""The values for one run of a model: an array for each of its inputs, by name."""
