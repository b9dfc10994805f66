"""What the stand-alone importer gets wrong when it moves a batch above 1 into its own batch dim."""

import math

from tidlcheck.checks.registry import SLOTS
from tidlcheck.graph import format_shape
from tidlcheck.importer.layers import CHANNELS, Layer, Network, named

_SPATIAL = frozenset({"Convolution", "Deconv2D", "Pooling", "Resize", "Reduce", "GridSample"})


def check_batch_slot(network: Network) -> None:
    inputs = network.subject.graph.inputs
    batch = (network.shape(inputs[0]) or (1,))[0] if inputs else 1
    for layer in network.of_kind("Reshape") if batch > 1 else ():
        before, after = network.shape(layer.inputs[0]), network.site(layer).out_shape()
        if before is not None and after and before[0] == batch and len(after) < SLOTS:
            message = f"TIDL keeps the batch of {batch} in place of the first dim of {format_shape(after)}"
            network.report("batch-slot-reshape", "wrong", layer.node, message)


def check_batch_groups(network: Network) -> None:
    """A group starts at a spatial layer, and takes in the layers around it that keep the batch."""
    grouped: dict[Layer, Layer] = {}
    for layer in network:
        shape = network.shape(layer.inputs[0]) if layer.inputs else None
        if shape is None or math.prod(shape[:CHANNELS]) == 1:
            continue
        source = network.source(layer)
        keeps_batch = source in grouped and shape[:CHANNELS] == (network.shape(source.inputs[0]) or ())[:CHANNELS]
        if layer.kind in _SPATIAL or keeps_batch:
            grouped[layer] = layer if layer.kind in _SPATIAL else grouped[source]
        if layer.kind == "Blocks" and keeps_batch:
            message = f"TIDL mixes up the images of its batch, behind {named(grouped[source].node)}"
            network.report("batched-blocks", "wrong", layer.node, message)
