"""Picking and placing by index: TopK, scatters, and the indices themselves."""

import math
from itertools import pairwise

from tidlcheck.importer import faults
from tidlcheck.quantization.constraints import chain_ahead_of
from tidlcheck.quantization.hazards.survey import Survey
from tidlcheck.quantization.layers import ELEMENTWISE, KEEP_THE_FORMAT, Kind, Layer
from tidlcheck.quantization.numbers import NEGLIGIBLE

_KEEP_THE_VALUES = KEEP_THE_FORMAT | {Kind.CONCAT}
_PRODUCTS = (Kind.DENSE, Kind.MATMUL)
_ALTER_INTEGERS = ELEMENTWISE | {Kind.AFFINE, Kind.CONCAT, Kind.SLICE}
_WIDE_INTEGERS = ("int32", "int64")


def check_top_values(survey: Survey) -> None:
    """TIDL clips the last layer that computes ahead of a TopK to the range of the chosen values."""
    subgraph = survey.subgraph
    for top in survey.layers(Kind.TOP_VALUES):
        chain = chain_ahead_of(subgraph, top)
        clipped = chain[-1]
        if clipped.activation is not None or clipped.kind is Kind.CONSTANT:
            continue
        message = f"TIDL clips '{clipped.output}' to the range of the chosen values"
        between = [layer.nodes[0].op for layer in chain[:-1] if layer.kind not in _KEEP_THE_VALUES and layer.nodes]
        if math.prod(top.shape[:-2]) > 1:
            # Calibration then reads the part of the output buffer that is filled with the lowest float.
            survey.report(faults.TOP_K_RANGE, top.nodes[0], f"{message}, which it takes as infinite over many planes")
        elif between:
            survey.report(faults.TOP_K_RANGE, top.nodes[0], f"{message}, though {between[0]} lies between")
        elif any(_is_read_elsewhere(survey, layer, consumer) for consumer, layer in pairwise([top, *chain])):
            survey.report(faults.TOP_K_RANGE, top.nodes[0], f"{message}, for its other consumers too")
        elif clipped.kind in _PRODUCTS:
            message += "; if these are all positive, the import can fail on a MatMul whose output is unsigned"
            survey.report(faults.TOP_K_RANGE, top.nodes[0], message, effect="warning")


def _is_read_elsewhere(survey: Survey, layer: Layer, consumer: Layer) -> bool:
    """A TopK's values and indices are two layers of one node."""
    others = [other for other in survey.subgraph.consumers[layer] if other.nodes != consumer.nodes]
    return bool(others) or layer in survey.subgraph.last_layers


def check_empty_canvases(survey: Survey) -> None:
    """A scatter takes the coarser of the scales of its data and its updates, and a constant of zeros has scale 1."""
    for layer in survey.layers(Kind.SCATTER):
        node = layer.nodes[0]
        canvas = survey.inferred.values.get(node.inputs[0])
        if node.op != "ScatterND" or node.attrs.get("reduction") == "add" or canvas is None:
            continue
        values = canvas.value()
        if max(-values.min(initial=0), values.max(initial=0)) < NEGLIGIBLE:
            message = "its data is a constant of zeros, whose scale of 1 rounds the updates to whole numbers"
            survey.report(faults.SCATTER_SCALES, node, message)


def check_index_arithmetic(survey: Survey) -> None:
    """Integers keep their 32 bits only on their way into the indices of a Gather or a scatter."""
    for layer in survey.subgraph.layers:
        if not layer.nodes or layer.is_inner:
            continue
        node = layer.nodes[0]
        if layer.kind not in _ALTER_INTEGERS and node.op != "Gather":
            continue
        result = survey.inferred.types.get(layer.output)
        if result is not None and result.dtype in _WIDE_INTEGERS and not _follows_arg_extreme(survey, layer):
            message = f"it works on {result.dtype} values, which TIDL holds in {survey.bits(layer)} bits with a scale"
            survey.report(faults.LOST_INDICES, node, message)


def check_index_outputs(survey: Survey) -> None:
    """A TopK writes its indices as int32 into a tensor that has the type and scale of its values."""
    for name, tensor in survey.subgraph.outputs.items():
        source = survey.scale_source(survey.subgraph.producers[tensor])
        node = survey.graph.producers.get(name)
        is_ranking = source.kind is Kind.INDICES and any(one.op == "TopK" for one in source.nodes)
        if not is_ranking or node is None:
            continue
        if node.op != "TopK":
            message = "it hands a TopK's indices out of the subgraph, and TIDL then reads their bits as floats"
            survey.report(faults.LOST_INDICES, node, message)
        elif survey.is_osrt:
            message = (
                f"its indices '{name}' leave the subgraph, and TI's runtime converts each of their bytes as a value"
            )
            survey.report(faults.LOST_INDICES, node, message)
        else:
            message = f"the output '{name}' is typed and scaled like the values; read its raw bytes as int32"
            survey.report(faults.LOST_INDICES, node, message, effect="warning")


def _follows_arg_extreme(survey: Survey, layer: Layer) -> bool:
    """Whether it only moves the small integers of an ArgMax, which are checked where they are made."""
    return survey.scale_source(layer).kind is Kind.ARG_EXTREME
