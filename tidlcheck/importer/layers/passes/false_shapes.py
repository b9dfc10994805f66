"""Layers that are built for a false shape.

The importer sizes all layers once before it rebuilds ReduceMean, ReduceSum and Expand, and until then takes each of
these to keep its input's shape. The shapes are put right later, but what was built for the false ones stays.
"""

import math
from typing import NamedTuple

from tidlcheck.checks.registry import SLOTS
from tidlcheck.graph import Shape, Site, format_shape
from tidlcheck.graph.views import cuts, permutation
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, PRODUCT_REDUCTIONS, ActivationType, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named, slots
from tidlcheck.importer.layers.passes.reshapes import POINTWISE

_FALSELY_SIZED = (*PRODUCT_REDUCTIONS, LayerKind.EXPAND)
_KEEP_THE_SHAPE = (*POINTWISE, LayerKind.BATCH_NORM, LayerKind.SOFTMAX, LayerKind.LAYER_NORM, LayerKind.INSTANCE_NORM)
_NEED_NO_CHANNEL_COUNT = (ActivationType.SILU, ActivationType.GELU, ActivationType.LOGIT)


class _Input(NamedTuple):
    """The two shapes of one input, in six slots."""

    assumed: Shape
    true: Shape

    def error(self, axis: int) -> int:
        return self.assumed[axis] - self.true[axis]


def check_false_shapes(network: Network) -> None:
    """Follow each false shape through the network, and report its origin if any layer is harmed by it."""
    false_shapes: dict[str, Shape] = {}
    origins: dict[str, Layer] = {}
    reported: set[Layer] = set()
    for layer in network:
        inherited = [origins[name] for name in layer.inputs if name in origins]
        if layer.kind is LayerKind.OUTPUT or not (inherited or layer.kind in _FALSELY_SIZED):
            continue
        inputs = _inputs(network, layer, false_shapes)
        if inputs is None:
            continue
        if inherited and inherited[0] not in reported and (harm := _harm(network, layer, inputs)):
            origin = inherited[0]
            reported.add(origin)
            shape = format_shape(network.site(origin).shape())
            message = f"TIDL first takes its output for {shape}, like its input, so {named(layer.node)} {harm}"
            network.report(faults.FALSE_SHAPE, origin.node, message)
        for name in layer.outputs:
            true = network.shape(name)
            if true is None:
                continue
            assumed = _assumed_output(network, layer, inputs, true)
            if assumed != true:
                false_shapes[name] = assumed
                origins[name] = layer if layer.kind in _FALSELY_SIZED else inherited[0]


def _inputs(network: Network, layer: Layer, false_shapes: dict[str, Shape]) -> list[_Input] | None:
    inputs = []
    for name in layer.inputs:
        true = network.shape(name)
        if true is None:
            return None
        inputs.append(_Input(false_shapes.get(name, true), true))
    return inputs


def _harm(network: Network, layer: Layer, inputs: list[_Input]) -> str | None:
    """What a false shape of its inputs does to the layer, as the rest of a sentence."""
    site = network.site(layer)
    op = layer.node.op
    if layer.kind in PRODUCT_REDUCTIONS:
        return "is built for the wrong size"
    if op == "BatchNormalization":
        return None if site.rank() == 4 else "gets the wrong size"
    if inputs[0].error(CHANNELS):
        if layer.kind in CONVOLUTIONS:
            return "gets random weights"
        if layer.kind is LayerKind.BATCH_NORM and layer.activation not in _NEED_NO_CHANNEL_COUNT:
            return "is lost"
        if op == "PRelu" and site.scalar(1) is None:
            return "uses its first slope for all channels"
    multiplies_by_variable = layer.kind is LayerKind.MATMUL and layer.node.input(1) in layer.inputs
    if multiplies_by_variable and any(input.error(WIDTH) for input in inputs):
        return "multiplies the wrong number of columns"
    if op == "Slice" and _slices_other_elements(site, inputs[0]):
        return "takes other elements"
    return None


def _slices_other_elements(site: Site, input: _Input) -> bool:
    slices = cuts(site)
    if not slices:
        return False
    rank = site.rank() or 1
    axis = slices[0].axis % rank - rank
    taken = slices[0].indices(input.assumed[axis])
    meant = slices[0].indices(input.true[axis])
    taken_count = min(len(taken), input.true[axis])
    return taken.start != meant.start or taken_count != len(meant)


def _assumed_output(network: Network, layer: Layer, inputs: list[_Input], true: Shape) -> Shape:
    """The shape that the importer gives an output at first."""
    site = network.site(layer)
    first = inputs[0].assumed
    if layer.kind in _KEEP_THE_SHAPE or layer.kind in _FALSELY_SIZED:
        return first
    if layer.kind is LayerKind.RESHAPE:
        return true
    if layer.kind is LayerKind.ELEMENT_WISE:
        constants = network.context.graph.constants
        operands = [input.assumed for input in inputs]
        operands += [slots(constants[name].shape) for name in layer.node.inputs if name in constants]
        return tuple(max(dims) for dims in zip(*operands, strict=True))
    if layer.kind is LayerKind.TRANSPOSE:
        order = permutation(site) or ()
        unused = SLOTS - len(order)
        return first[:unused] + tuple(first[unused + axis] for axis in order)
    if layer.kind is LayerKind.FLATTEN:
        axis = site.attr("axis", 1)
        if axis >= 0:
            axis -= site.rank() or 0
        split = SLOTS + axis
        return slots((math.prod(first[:split]), math.prod(first[split:])))

    # The other layers work out some dims themselves, and hand the error on in the rest.
    dims = list(true)
    for axis in range(-SLOTS, 0):
        if axis not in _own_axes(layer):
            dims[axis] = max(true[axis] + _error_handed_on(network, layer, inputs, axis), 1)
    return tuple(dims)


def _own_axes(layer: Layer) -> tuple[int, ...]:
    """The axes whose length does not come from the input."""
    if layer.node.op == "GlobalAveragePool":
        return (HEIGHT, WIDTH)
    if layer.kind in CONVOLUTIONS:
        return (CHANNELS,)
    if layer.kind in (LayerKind.GEMM, LayerKind.MATMUL):
        return (WIDTH,)
    return ()


def _error_handed_on(network: Network, layer: Layer, inputs: list[_Input], axis: int) -> int:
    errors = [input.error(axis) for input in inputs]
    if layer.kind is not LayerKind.CONCAT:
        return next((error for error in errors if error), 0)
    if axis == network.as_read(layer).from_end(layer.node.attrs["axis"]):
        return sum(errors)
    return errors[0]
