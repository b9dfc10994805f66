"""Flattens, Reshapes and Transposes that the importer drops, changes or joins."""

import math

from tidlcheck.graph import format_shape
from tidlcheck.graph.views import permutation
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import PRODUCT_REDUCTIONS, ActivationType, LayerKind
from tidlcheck.importer.layers.network import WIDTH, Layer, Network, named
from tidlcheck.importer.layers.passes import final_check
from tidlcheck.importer.layers.passes.identities import report_renamed_input

POINTWISE = (
    LayerKind.ACTIVATION,
    LayerKind.RELU,
    LayerKind.CLIP,
    LayerKind.SIGMOID,
    LayerKind.ERF,
    LayerKind.SQRT,
    LayerKind.LOG,
    LayerKind.POW,
    LayerKind.IDENTITY,
    LayerKind.QUANTIZE,
)
_END_IN_A_RESHAPE = (LayerKind.RESHAPE, *PRODUCT_REDUCTIONS)
_WANT_A_ROW = (LayerKind.SOFTMAX, LayerKind.GEMM, LayerKind.MATMUL)
"""A Reshape before one of these moves a lone long dim to W (TIDL_tfOutReshapeReshapeLayer)."""


def shape_consumers(network: Network, tensor: str) -> list[Layer]:
    """The layers whose values depend on a tensor's shape, looking through activations that work on any shape."""
    dependent = []
    pending = [tensor]
    while pending:
        for consumer in network.consumers(pending.pop()):
            if _works_on_any_shape(consumer):
                pending.append(consumer.output)
            elif consumer.kind not in (LayerKind.RESHAPE, LayerKind.FLATTEN, LayerKind.OUTPUT):
                dependent.append(consumer)
    return dependent


def _works_on_any_shape(layer: Layer) -> bool:
    if layer.node.op == "PRelu":
        return False
    return layer.kind in POINTWISE or layer.activation in (ActivationType.SILU, ActivationType.LOGIT)


def check_flattens(network: Network) -> None:
    """The importer removes a Flatten of a row, and one behind a Reshape (tidl_mergeFlattenLayer)."""
    for layer in network.of_kind(LayerKind.FLATTEN):
        input_shape = network.shape(layer.inputs[0])
        output_shape = network.shape(layer.output)
        if input_shape is None or output_shape is None:
            continue
        others = network.other_consumers(layer.inputs[0], layer)
        if input_shape == output_shape:
            if others and math.prod(input_shape) == input_shape[WIDTH]:
                report_renamed_input(network, layer, others[0])
            continue

        producer = network.source(layer)
        if others or producer.kind not in _END_IN_A_RESHAPE:
            continue
        turns_column_into_row = max(input_shape) == output_shape[WIDTH] == math.prod(output_shape)
        if turns_column_into_row and network.first_consumer(layer, *_WANT_A_ROW) is not None:
            continue
        misled = shape_consumers(network, layer.output)
        if misled:
            unflattened = format_shape(network.site(layer).shape())
            message = f"TIDL drops it after {named(producer.node)}, so {named(misled[0].entry)} sees {unflattened}"
            network.report(faults.DROPPED_FLATTEN, layer.node, message, network.edge_into(layer.node))


@final_check("onnx")
def check_moved_columns(network: Network) -> None:
    """Before a Softmax or a product with a constant, a Reshape makes a row of a column."""
    for layer in network.of_kind(*_END_IN_A_RESHAPE):
        shape = network.shape(layer.output)
        consumer = network.first_consumer(layer, *_WANT_A_ROW)
        if shape is None or consumer is None or len(consumer.inputs) > 1:
            continue
        has_one_long_dim = 1 < max(shape) == math.prod(shape)
        if has_one_long_dim and shape[WIDTH] == 1:
            column = format_shape(network.site(layer).out_shape())
            message = f"TIDL turns the column {column} that it reads into a row"
            network.report(faults.COLUMN_AS_ROW, consumer.node, message, network.edge_into(consumer.entry, layer.nodes))


@final_check("onnx")
def check_joined_transposes(network: Network) -> None:
    """Of two Transposes in a row, the first takes on the order of both (tidl_fuseTransposeLayers)."""
    for first in network.of_kind(LayerKind.TRANSPOSE):
        second = network.first_consumer(first, LayerKind.TRANSPOSE)
        if second is None or len(network.consumers(second.output)) > 1:
            continue
        first_order = permutation(network.site(first)) or ()
        second_order = list(permutation(network.site(second)) or ())
        joined_order = [first_order[axis] for axis in second_order if axis < len(first_order)]
        unchanged_order = sorted(second_order)

        others = network.other_consumers(first.output, second)
        edge = network.edge_into(second.node)
        if others and second_order != unchanged_order:
            message = f"TIDL joins it into {named(first.node)}, so {named(others[0].entry)} gets the joined order too"
            network.report(faults.SHARED_TRANSPOSE, second.node, message, edge)
        elif network.makes_output(second) and joined_order == unchanged_order:
            message = f"it cancels {named(first.node)}; TIDL removes both, and '{second.output}' comes back empty"
            network.report(faults.LOST_OUTPUT, second.node, message, edge)
