"""What the stand-alone importer misreads when a shape is missing from the file, or is symbolic there."""

import math

from tidlcheck.checks import CheckSite
from tidlcheck.checks.registry import ASSUMED_RANK, SLOTS
from tidlcheck.graph import Shape, Site, format_shape
from tidlcheck.graph.views import cuts, resize_operands, window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.network import CHANNELS, Network, slots
from tidlcheck.importer.layers.passes import final_check


@final_check("onnx")
def check_unrecorded_shapes(network: Network) -> None:
    context = network.context
    if not faults.UNRECORDED_SHAPE.affects(context.profile):
        return
    for node in network.nodes:
        stored = context.as_read(node)
        true_shape = stored.true.shape(stored.first_variable)
        if node in network.fused or true_shape is None:
            continue
        if node.op == "Reshape":
            if message := _misresolved_reshape(stored, true_shape):
                network.report(faults.UNRECORDED_SHAPE, node, message)
        elif _lacks_shape(stored) and (harm := _harm(stored, true_shape)):
            network.report(faults.UNRECORDED_SHAPE, node, f"the file has no shape for its input, so {harm}")


def _lacks_shape(stored: CheckSite) -> bool:
    if stored.rank(stored.first_variable) is None:
        return True
    return stored.node.op == "BatchNormalization" and not stored.dims_of(stored.node.output)


def _harm(stored: CheckSite, true_shape: Shape) -> str | None:
    op = stored.node.op
    rank = len(true_shape)
    if op in ("Add", "Sub", "Mul", "Div", "Sum") and _has_scalar_operand(stored) and slots(true_shape)[CHANNELS] > 1:
        return "TIDL sizes the scalar for one channel, and the operation is lost"
    if op == "BatchNormalization" and rank != ASSUMED_RANK:
        return f"TIDL takes axis -3 of {format_shape(true_shape)} for the channels"
    if op == "Resize" and _is_given_sizes(stored) and stored.true.out_shape() != true_shape:
        return "TIDL finds no scale, and drops the Resize"
    if op in ("Conv", "MaxPool", "AveragePool") and window(stored) != window(stored.true):
        return "TIDL pads both sides equally for auto_pad"
    if op == "Softmax" and _misreads_softmax_axis(stored, true_shape):
        return "TIDL normalises the last axis but one"
    if op == "Unsqueeze" and _unsqueezes_rightly(stored, true_shape):
        return None
    if rank != ASSUMED_RANK and any(axis >= 0 for axis in _axes(stored)):
        return f"TIDL counts its axis as for {ASSUMED_RANK} dims, and it has {rank}"
    return None


def _has_scalar_operand(site: CheckSite) -> bool:
    return bool(site.constants) and site.scalar(site.constants[0]) is not None


def _is_given_sizes(resize: Site) -> bool:
    _, sizes_index = resize_operands(resize)
    return sizes_index is not None and bool(resize.ints(sizes_index))


def _misreads_softmax_axis(site: Site, true_shape: Shape) -> bool:
    axis: int = site.attr("axis", -1)
    long_dims = [dim for dim in true_shape if dim > 1]
    return axis >= 0 and len(long_dims) > 1 and axis != len(true_shape) - 2


def _unsqueezes_rightly(stored: CheckSite, true_shape: Shape) -> bool:
    """Whether the new dims, put in as for the assumed rank, give the same six slots all the same."""
    axes = _axes(stored)
    output_rank = ASSUMED_RANK + len(axes)
    dims = list(slots(true_shape)[-ASSUMED_RANK:])
    for axis in sorted(axis % output_rank for axis in axes):
        dims.insert(axis, 1)
    return slots(tuple(dims)) == slots(stored.true.out_shape() or ())


def _axes(site: Site) -> tuple[int, ...]:
    op = site.node.op
    if op == "Slice":
        return tuple(cut.axis for cut in cuts(site) or ())
    if op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "Squeeze", "Unsqueeze"):
        return site.ints(1, "axes") or ()
    if op in ("Concat", "Split", "Flatten", "ArgMax", "ArgMin", "Gather"):
        return (site.attr("axis", 0),)
    return ()


def _misresolved_reshape(stored: CheckSite, true_shape: Shape) -> str | None:
    """An entry that the importer cannot resolve copies the input's dim at the same place, counted from the right."""
    entries = stored.ints(1)
    stored_dims = stored.dims(0)
    meant = stored.true.out_shape()
    is_fully_stored = bool(stored_dims) and 0 not in stored_dims
    if is_fully_stored or not entries or len(entries) > SLOTS or meant is None or math.prod(meant) == 0:
        return None

    dims = list(meant)
    for at, entry in enumerate(entries):
        copies_unknown_dim = entry == 0 and (at >= len(stored_dims) or stored_dims[at] == 0)
        divides_unknown_size = entry == -1 and bool(stored_dims)
        if copies_unknown_dim or divides_unknown_size:
            dims[at] = slots(true_shape)[at - len(entries)]
    if tuple(dims) == meant:
        return None
    in_file = format_shape(stored.type_of(stored.node.input(0)).dims)
    return (
        f"the file stores its input as {in_file}, so TIDL gives {format_shape(tuple(dims))} for {format_shape(meant)}"
    )
