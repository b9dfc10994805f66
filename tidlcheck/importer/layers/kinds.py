"""What a layer can be, and what can be merged into it."""

from enum import Enum

from tidlcheck.target.kinds import LayerKind

__all__ = ["CONVOLUTIONS", "PRODUCT_REDUCTIONS", "RESHAPES", "ActivationType", "LayerKind"]

CONVOLUTIONS = (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION)
PRODUCT_REDUCTIONS = (LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM)
"""The importer rebuilds these as a matrix product between reshapes."""
RESHAPES = (LayerKind.RESHAPE, LayerKind.FLATTEN, LayerKind.SQUEEZE)


class ActivationType(Enum):
    """The function that a layer applies to its result. A layer has room for one."""

    RELU = "Relu"
    CLIP = "Clip"
    RANGE = "range"
    """A clip to what a QuantizeLinear can hold."""
    GELU = "GELU"
    SILU = "SiLU"
    SWISH = "Swish"
    LOGIT = "inverse sigmoid"

    @property
    def is_fused(self) -> bool:
        """Whether it stands for a chain of nodes. The others only clamp."""
        return self not in (ActivationType.RELU, ActivationType.CLIP, ActivationType.RANGE)
