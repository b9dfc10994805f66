"""Each layer's sign and width. Both follow from the graph and the options, and need no data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization.layers import ELEMENTWISE, KEEP_THE_FORMAT, Kind, Layer, Subgraph
from tidlcheck.quantization.prequantized import is_made_unsigned
from tidlcheck.quantization.scheme import Scheme

_FOLLOW_THEIR_INPUTS = ELEMENTWISE | {Kind.CONCAT, Kind.AVERAGE_POOL, Kind.GLOBAL_POOL, Kind.NORMALIZATION}
_ONE_WIDTH_TABLES = frozenset({"Sigmoid", "Tanh", "HardSigmoid", "Elu", "SiLU", "Logit"})


def output_is_signed(layer: Layer, activation: Activation | None, inputs_signed: Sequence[bool]) -> bool:
    """`activation` is the layer's own, or the Clip that calibration has given it."""
    if layer.kind in KEEP_THE_FORMAT:
        return inputs_signed[0]
    if layer.kind in (Kind.SOFTMAX, Kind.ARG_EXTREME):
        return False
    if layer.kind is Kind.SCATTER:
        return inputs_signed[1]
    if layer.kind is Kind.NORMALIZATION:
        return inputs_signed[0]
    if is_made_unsigned(layer) or (activation is not None and activation.low >= 0):
        return False
    if layer.kind in _FOLLOW_THEIR_INPUTS:
        return any(inputs_signed)
    if layer.kind is Kind.CONSTANT and layer.parameters is not None:
        return bool((layer.parameters.weights < 0).any())
    if layer.function is not None:
        return layer.function.name != "Sigmoid"
    return layer.dtype != "uint8"


def signs(subgraph: Subgraph) -> dict[Layer, bool]:
    """Whether each output is signed. Calibration can still make one unsigned that only Slices read."""
    signed: dict[Layer, bool] = {}
    for layer in subgraph.layers:
        signed[layer] = output_is_signed(
            layer, layer.activation, [signed[source] for source in subgraph.sources(layer)]
        )
    return signed


@dataclass(frozen=True)
class Width:
    """The bits of a layer's output, and those of its weights, at which it computes."""

    output: int
    weights: int
    converted_sources: frozenset[Layer] = frozenset()
    """The layers that it reads through a conversion to 16 bits, which keeps their scale."""


def can_change_width(layer: Layer) -> bool:
    """Whether it can read 8 bits and write 16. All of these but a global pool can also do the reverse."""
    if layer.function is not None:
        return layer.function.name not in _ONE_WIDTH_TABLES
    if layer.kind is Kind.AFFINE:
        return layer.slope is None
    return layer.kind in ELEMENTWISE or layer.kind in (Kind.CONVOLUTION, Kind.AVERAGE_POOL, Kind.GLOBAL_POOL)


def widths(subgraph: Subgraph, scheme: Scheme) -> dict[Layer, Width]:
    """The lists of 16-bit layers, after they have spread. A name that is no layer's output is ignored, as in TIDL."""
    if scheme.bits == 16:
        return dict.fromkeys(subgraph.layers, Width(16, 16))
    # In placing conversions, TIDL overlooks the last name of the list.
    converted = _converted_inputs(subgraph, set(named_layers(subgraph, scheme.outputs_16bit[:-1])))
    spread = _Spread(subgraph, converted)
    for layer in named_layers(subgraph, scheme.outputs_16bit):
        spread.widen_output(layer)
    for layer in named_layers(subgraph, scheme.params_16bit):
        spread.widen_weights(layer)
    spread.settle()
    return {
        layer: Width(
            output=16 if layer in spread.outputs else 8,
            weights=16 if layer in spread.weights else 8,
            converted_sources=frozenset(converted[layer] if layer in spread.weights else ()),
        )
        for layer in subgraph.layers
    }


def _converted_inputs(subgraph: Subgraph, named: set[Layer]) -> dict[Layer, set[Layer]]:
    """For each layer, the sources behind which TIDL puts a conversion, so that 16 bits do not spread back into them.

    It settles these in one walk before the spreading (tidl_addDataConvertLayerForMPConstraining).
    """
    converted: dict[Layer, set[Layer]] = {layer: set() for layer in subgraph.layers}
    wide: set[Layer] = set()
    for layer in subgraph.layers:
        if layer in named and can_change_width(layer):
            wide.add(layer)
            continue
        sources = [source for source in subgraph.sources(layer) if source.kind is not Kind.CONSTANT]
        if layer not in named and wide.isdisjoint(sources):
            continue
        if not can_change_width(layer):
            wide.add(layer)
        for source in (source for source in sources if source not in wide):
            has_one_consumer = len(subgraph.consumers[source]) == 1 and source not in subgraph.last_layers
            if has_one_consumer and (can_change_width(source) or source.kind is Kind.INPUT):
                wide.add(source)
            else:
                converted[layer].add(source)
    return converted


def named_layers(subgraph: Subgraph, names: Sequence[str]) -> list[Layer]:
    layers = (subgraph.producers.get(subgraph.outputs.get(name, name)) for name in names)
    return [layer for layer in layers if layer is not None and keeps_its_name(subgraph, layer)]


def keeps_its_name(subgraph: Subgraph, layer: Layer) -> bool:
    """Whether TIDL's 16-bit lists can name the layer.

    Ahead of a Softmax over many rows, TIDL joins the leading dims with a Reshape of its own. Where that changes
    nothing, or follows another Reshape, it is merged away and the layer gets its name (tidl_optimizeSoftmaxAxis).
    """
    if layer.is_inner:
        return False
    shape = layer.shape
    if sum(size > 1 for size in shape) < 2 or (layer.kind is not Kind.RESHAPE and math.prod(shape[:-2]) > 1):
        return True
    consumers = subgraph.consumers[layer]
    return not any(one.kind is Kind.SOFTMAX and one.axes == (len(shape) - 1,) for one in consumers)


def skipped_tables(subgraph: Subgraph, width: Mapping[Layer, Width]) -> list[Layer]:
    """The tables that read one width and write another. TIDL leaves their function out."""
    tables = (layer for layer in subgraph.layers if layer.kind is Kind.TABLE)
    return [layer for layer in tables if width[layer].output != input_bits(width, layer, subgraph.sources(layer)[0])]


def unrunnable_pools(width: Mapping[Layer, Width]) -> list[Layer]:
    """The 16-bit MaxPools that should read 8 bits through a conversion. TIDL loses it, and the network does not run."""
    pools = (layer for layer in width if layer.kind is Kind.MAX_POOL)
    return [pool for pool in pools if any(width[source].output == 8 for source in width[pool].converted_sources)]


def input_bits(width: Mapping[Layer, Width], layer: Layer, source: Layer) -> int:
    return 16 if source in width[layer].converted_sources else width[source].output


def share_16bit(width: Mapping[Layer, Width]) -> float:
    """Of the multiply-accumulates of these layers."""
    total = sum(layer.multiply_accumulates for layer in width)
    wide = sum(layer.multiply_accumulates for layer in width if width[layer].weights == 16)
    if total:
        return wide / total
    return float(any(bits.weights == 16 for bits in width.values()))


class _Spread:
    """Every consumer of a 16-bit tensor computes at 16 bits, and takes all its inputs at that width."""

    def __init__(self, subgraph: Subgraph, converted: Mapping[Layer, set[Layer]]) -> None:
        self._converted = converted
        self.outputs: set[Layer] = set()
        self.weights: set[Layer] = set()
        self._subgraph = subgraph
        self._pending: list[Layer] = []

    def widen_output(self, layer: Layer) -> None:
        if layer not in self.outputs and layer.kind is not Kind.INDICES:
            self.outputs.add(layer)
            self.weights.add(layer)
            self._pending.append(layer)

    def widen_weights(self, layer: Layer) -> None:
        self.weights.add(layer)
        if not can_change_width(layer) or (layer.kind is Kind.GLOBAL_POOL and layer not in self.outputs):
            self.widen_output(layer)
            self._widen_inputs(layer)

    def settle(self) -> None:
        while self._pending:
            layer = self._pending.pop()
            if not can_change_width(layer):
                self._widen_inputs(layer)
            for consumer in self._subgraph.consumers[layer]:
                self.widen_weights(consumer)
                self._widen_inputs(consumer)

    def _widen_inputs(self, layer: Layer) -> None:
        for source in self._subgraph.sources(layer):
            if source not in self._converted[layer]:
                self.widen_output(source)
