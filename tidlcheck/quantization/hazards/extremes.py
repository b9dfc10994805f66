"""Networks that TIDL's default ranges clip badly, and that lose little by taking the true extremes instead.

By default a layer's range is the mean of each frame's extremes. That is 0.6 standard deviations for a tensor of 2
normal values, 1.8 for 16 and 2.8 for 256, so clipping alone can leave 4, 16 and 30 dB.
"""

import math

from tidlcheck.analysis.ranges import value_ranges
from tidlcheck.errors import ModelError
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.quantization.hazards.subgraphs import networks_of
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.lowering import lower

_FEW_VALUES = 256
_HISTOGRAM_CLIPPED = 20_000
"""From this size on, accuracy level 1 cuts a tensor's outliers off. Level 2 would give that up for all layers."""
_STEEP_FUNCTIONS = frozenset({"Exp", "Sinh", "Cosh"})
_NO_RANGE = frozenset({Kind.CONSTANT, Kind.INDICES, Kind.ARG_EXTREME})


def gains_from_true_extremes(prediction: Prediction) -> bool:
    """Whether the network is small, and has a layer whose extremes vary widely from frame to frame."""
    has_unsteady_layer = False
    for network, _ in networks_of(prediction):
        try:
            layers = [layer for layer in lower(network, False).layers if layer.kind not in _NO_RANGE]
        except (ModelError, LookupError, ValueError):
            # TIDL misreads one of its nodes, which has a finding.
            return False
        if any(math.prod(layer.shape) >= _HISTOGRAM_CLIPPED for layer in layers):
            return False
        has_unsteady_layer = has_unsteady_layer or any(_is_unsteady(network.graph, layer) for layer in layers)
    return has_unsteady_layer


def _is_unsteady(graph: Graph, layer: Layer) -> bool:
    if math.prod(layer.shape) < _FEW_VALUES:
        return True
    function = layer.function
    if function is None:
        return False
    is_steep = function.name in _STEEP_FUNCTIONS or (function.name == "Pow" and function.alpha > 1)
    return is_steep and math.isinf(value_ranges(graph)[layer.nodes[-1].output].magnitude)
