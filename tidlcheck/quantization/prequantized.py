"""What TIDL takes from the quantisers of a Q/DQ model, and when it calibrates all the same."""

from tidlcheck.importer.layers.passes.quantizers import LEAST_SIGNED_ZERO_POINT
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.scheme import Scheme

_ONLY_MOVE = frozenset({Kind.RESHAPE, Kind.SLICE, Kind.TRANSPOSE})
_TAKEN_ON_TRUST = frozenset({Kind.INPUT, Kind.AFFINE, Kind.TABLE})
"""They need a range, but TIDL does not look whether they have one."""


def skips_calibration(subgraph: Subgraph, scheme: Scheme) -> bool:
    """Whether TIDL finds a range for each layer at which it looks (TIDL_isAllFeatureRangeAvailable)."""
    return scheme.prequantized and all(_has_range(layer) or _is_passed_over(layer) for layer in subgraph.layers)


def layers_without_range(subgraph: Subgraph, scheme: Scheme) -> list[Layer]:
    """Those that get a range neither from the file nor from calibration."""
    if not skips_calibration(subgraph, scheme):
        return []
    trusted = (layer for layer in subgraph.layers if layer.kind in _TAKEN_ON_TRUST)
    return [layer for layer in trusted if not _has_range(layer) and layer.dtype == "float32"]


def is_made_unsigned(layer: Layer) -> bool:
    """TIDL takes an int8 zero point near the lowest code to mean that no value is negative."""
    return layer.quantizer is not None and layer.quantizer.zero_point < LEAST_SIGNED_ZERO_POINT


def _has_range(layer: Layer) -> bool:
    return layer.quantizer is not None or (layer.activation is not None and layer.activation.is_clip)


def _is_passed_over(layer: Layer) -> bool:
    if layer.kind is Kind.MOVE:
        return layer.nodes[0].op == "Pad"
    return layer.kind in _TAKEN_ON_TRUST or layer.kind in _ONLY_MOVE or layer.kind is Kind.CONSTANT
