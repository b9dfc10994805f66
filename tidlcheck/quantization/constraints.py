"""Ranges that TIDL takes from a layer's consumers (TIDL_updateAsymRangeConstraints).

Each becomes a Clip on the layer. That Clip stays for all later passes, and can only narrow.
"""

from tidlcheck.importer.layers.parameters import Activation
from tidlcheck.quantization.layers import ELEMENTWISE, Kind, Layer, Subgraph
from tidlcheck.quantization.numbers import FLOAT_MIN, Range, single

_COMPUTING = ELEMENTWISE | {Kind.CONVOLUTION, Kind.DECONVOLUTION, Kind.DENSE, Kind.MATMUL, Kind.INPUT, Kind.CONSTANT}
_TOP_K_MARGIN = 1.025


def constrain(subgraph: Subgraph, ranges: dict[Layer, Range], activations: dict[Layer, Activation | None]) -> None:
    """Updates both mappings."""
    for layer in subgraph.layers:
        if layer.kind is Kind.TOP_VALUES:
            _clip_to_top_values(subgraph, layer, ranges, activations)
    for layer in subgraph.layers:
        slices = only_slices(subgraph, layer)
        if not slices or layer.kind in (Kind.TOP_VALUES, Kind.INDICES, Kind.SCATTER):
            continue
        span = Range(min(ranges[cut].low for cut in slices), max(FLOAT_MIN, *(ranges[cut].high for cut in slices)))
        ranges[layer] = span
        activation = activations[layer]
        if activation is not None and activation.is_clip:
            low, high = (min(max(bound, span.low), span.high) for bound in (activation.low, activation.high))
            activations[layer] = Activation(low, high, is_clip=True)
        elif activation is None and layer.function is None and layer.slope is None:
            activations[layer] = Activation(span.low, span.high, is_clip=True)


def only_slices(subgraph: Subgraph, layer: Layer) -> list[Layer]:
    """The Slices that read a layer, directly or through Reshapes and Transposes. Empty if anything else reads it."""
    slices, pending = [], [layer]
    while pending:
        producer = pending.pop()
        if producer in subgraph.last_layers:
            return []
        for consumer in subgraph.consumers[producer]:
            if consumer.kind is Kind.SLICE:
                slices.append(consumer)
            elif consumer.kind in (Kind.RESHAPE, Kind.TRANSPOSE):
                pending.append(consumer)
            else:
                return []
    return slices


def chain_ahead_of(subgraph: Subgraph, top: Layer) -> list[Layer]:
    """The layers from a TopK's input back to the first that TIDL counts as computing, which a table is not."""
    chain = [subgraph.sources(top)[0]]
    while chain[-1].kind not in _COMPUTING and chain[-1].inputs:
        chain.append(subgraph.sources(chain[-1])[0])
    return chain


def _clip_to_top_values(
    subgraph: Subgraph, top: Layer, ranges: dict[Layer, Range], activations: dict[Layer, Activation | None]
) -> None:
    chain = chain_ahead_of(subgraph, top)
    if activations[chain[-1]] is not None:
        return
    low, high = ranges[top].low, ranges[top].high
    low = single(low / _TOP_K_MARGIN if low > 0 else low * _TOP_K_MARGIN)
    high = single(high * _TOP_K_MARGIN if high > 0 else high / _TOP_K_MARGIN)
    activations[chain[-1]] = Activation(low, high, is_clip=True)
    ranges.update(dict.fromkeys(chain, Range(low, high)))
